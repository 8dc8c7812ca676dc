"""`fuse_step`: other people's optimizers, run as they are.

In every step the optimizer's own code runs, but on a `shadow` that has one proxy for each of its `cohorts` of like
parameters. The `recorder` notes what that does on a `tape`, and writes nothing. One parameter's `program` is cut out of
the tape, and its `schedule` runs it over the whole cohort, through the tracer and the engine wherever those can.
Each new path is first held against a run over all parameters, in `check`. In any doubt the plain step runs.
"""

from .switch import fuse_step

__all__ = ["fuse_step"]
