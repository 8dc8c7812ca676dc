"""What FSDP and DeepSpeed need beyond DTensors."""

import sys
import warnings
from collections.abc import Iterable, Sequence

from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from .._compat import composed_modules, is_flattened_by_fsdp

_whole_vectors = WeakTensorKeyDictionary()


def _is_plain_vector(param: Tensor) -> bool:
    return type(param) is Tensor and param.dim() == 1


def note_as_whole(params: Iterable[Tensor]) -> None:
    """For the tensors that an optimizer is given, to tell them from partitions that are put in their place later."""
    _whole_vectors.update(dict.fromkeys(filter(_is_plain_vector, params)))


def refuse_flat_shards(groups: Sequence[Sequence[Tensor]], feature: str) -> None:
    """FSDP1 flattens a whole group or none of it, and ZeRO leaves one vector, so only a group's first is checked."""
    for params in filter(None, groups):
        if is_flattened_by_fsdp(params[0]):
            raise RuntimeError(
                f"{feature} cannot be used with FullyShardedDataParallel, whose shards look like whole tensors: "
                "use fully_shard"
            )
        if len(params) == 1 and _is_plain_vector(params[0]) and params[0] not in _whole_vectors:
            problem = f"a group's parameters were replaced by one flat tensor, which is all that {feature} would see"
            if "deepspeed" in sys.modules:
                raise RuntimeError(f"{problem}: under DeepSpeed, use its gradient_clipping and its own Lamb")
            warnings.warn(f"{problem}: the result is wrong if that is a partition, or several tensors", stacklevel=2)


def drop_gathered_parameters() -> None:
    """After a forward pass without a backward one, FSDP2 computes with what it gathered, whatever the shards hold."""
    fsdp = sys.modules.get("torch.distributed.fsdp")
    if fsdp is None:
        return
    for module in composed_modules():
        if isinstance(module, fsdp.FSDPModule):
            module.reshard()
