"""`fuse_step`: other people's optimizers, run as they are.

The optimizer's own code runs, but on a `shadow` that has one `proxy` for each of its `cohorts` of like parameters, and
in a `sandbox`. The `recorder` notes what that does on a `tape`, and writes nothing. One parameter's `program` is cut
out of the tape, and its `schedule` runs it over the whole cohort, through the tracer and the engine wherever those can.
Each new path is first held against a run over all parameters, in `check`; a known one needs only a `replay` of its
arithmetic. In any doubt the `stepper` takes the plain step.
"""

from .switch import fuse_step

__all__ = ["fuse_step"]
