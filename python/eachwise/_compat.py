"""What eachwise needs of PyTorch's private names."""

import ctypes
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor


def _distributed_call(function: str) -> Mapping[str, Any] | None:
    """The variables of that function of torch.distributed.checkpoint, if it is among the callers."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == function and frame.f_globals["__name__"].startswith("torch.distributed.checkpoint"):
            return frame.f_locals
    return None


def is_distributed_probe() -> bool:
    """Whether this is the step, with zero gradients and rate, by which torch.distributed.checkpoint creates state."""
    return _distributed_call("_init_optim_state") is not None


def is_distributed_save() -> bool:
    """Whether torch.distributed.checkpoint is asking for the state dict, to save it or to load into it."""
    return _distributed_call("_get_optim_state_dict") is not None


def distributed_load() -> Mapping[str, Any] | None:
    """Within `set_state_dict` or `set_optimizer_state_dict`, the optimizers' checkpoint as that was given it."""
    variables = _distributed_call("_load_optim_state_dict")
    return None if variables is None else variables.get("state_dict", {})


def is_flattened_by_fsdp(param: Tensor) -> bool:
    return hasattr(param, "_fsdp_flattened") or hasattr(param, "_is_flat_param")


def version_of(tensor: Tensor) -> int:
    return tensor._version


def dtensor_of(shard: Tensor, mesh: Any, placements: Sequence[Any], like: Tensor) -> Any:
    """With the shape and strides of `like`. `DTensor.from_local` would move an offloaded shard to the mesh's device."""
    from torch.distributed.tensor import DTensor
    from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

    spec = DTensorSpec(mesh, tuple(placements), TensorMeta(like.shape, like.stride(), shard.dtype))
    return DTensor(shard, spec, requires_grad=False)


def may_have_gpu() -> bool:
    """Never starts CUDA, which a later fork would not survive. `device_count()` does where NVML cannot count."""
    if torch.version.cuda is None:
        return False
    count = torch.cuda.device_count() if torch.cuda.is_initialized() else torch.cuda._device_count_nvml()
    if count < 0:
        try:
            ctypes.CDLL("libcuda.so.1")
        except OSError:
            return False
    return count != 0
