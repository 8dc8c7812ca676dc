"""All that knows DTensor or a process group. This file imports neither, since that would slow every start."""

import sys
from typing import Any

from .._compat import local_shards as shards_of

__all__ = ["dtensor_class", "is_dtensor", "shards_of"]


def dtensor_class() -> Any:
    """None while no DTensor can exist."""
    module = sys.modules.get("torch.distributed.tensor")
    return None if module is None else module.DTensor


def is_dtensor(value: Any) -> bool:
    dtensor = dtensor_class()
    return dtensor is not None and isinstance(value, dtensor)
