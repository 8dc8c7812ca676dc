"""`fuse`: a function for one tensor, run over lists in one pass."""

from .decorator import fuse

__all__ = ["fuse"]
