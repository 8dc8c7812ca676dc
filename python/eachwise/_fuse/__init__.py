"""`fuse`: a function for one tensor, run over lists in one pass.

The function runs once in every call, on stand-ins that record what is done to them (`tracing`), so numbers, globals and
closures are always current. A record that is new is turned into a graph (`lowering`, `functions`) and compiled.
"""

from .decorator import fuse

__all__ = ["fuse"]
