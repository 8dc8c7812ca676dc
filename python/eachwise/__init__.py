"""Elementwise functions and reductions over lists of tensors, at the speed of GPU memory."""

from . import foreach, optim
from ._clip import clip_grad_norm_
from ._enable import disable, enable, enabled
from ._explain import explain
from ._fuse import fuse
from ._fuse_step import fuse_step
from ._paths import get_include
from ._stats import stats

__version__ = "0.1.0"
__all__ = [
    "clip_grad_norm_",
    "disable",
    "enable",
    "enabled",
    "explain",
    "foreach",
    "fuse",
    "fuse_step",
    "get_include",
    "optim",
    "stats",
]
