"""What the binding calls when PyTorch must do the work, or must say what the result would be."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any, NoReturn

import torch
from torch.utils._python_dispatch import _disable_current_modes

from . import _binding, _enable, _per_tensor, _stats
from ._loaded import dtensor_class

# How PyTorch's CPU ops refuse what its GPU ops take.
_ONLY_ON_A_GPU = ("ComplexHalf", "\"abs_cpu\" not implemented for 'Bool'")


def raise_with_place(error: Exception, name: str, place: str) -> NoReturn:
    if type(error) not in (RuntimeError, NotImplementedError, TypeError, ValueError, IndexError):
        raise error
    raise type(error)(f"{name}: {place}: {error}") from None


def per_tensor(name: str, place: str, args: list[Any]) -> torch.Tensor:
    try:
        return _per_tensor.apply(name, *args)
    except Exception as error:
        raise_with_place(error, name, place)


@contextlib.contextmanager
def probing() -> Iterator[None]:
    """For ops on stand-ins, which neither a mode nor the user should see."""
    with torch._C.DisableTorchFunction(), _disable_current_modes(), warnings.catch_warnings(action="ignore"):
        yield


def probe(name: str, item: int, args: list[Any]) -> torch.dtype:
    """The dtype of the per-tensor op's result, for arguments where (dtype, dimensions) stands for a tensor."""
    with probing():
        stand_ins = [torch.ones([1] * a[1], dtype=a[0], device="cpu") if isinstance(a, tuple) else a for a in args]
        try:
            return _per_tensor.result_dtype(name, *stand_ins)
        except Exception as error:
            if isinstance(error, NotImplementedError) and any(words in str(error) for words in _ONLY_ON_A_GPU):
                return torch.complex32  # which the engine lacks: the item goes to PyTorch, which then decides
            dtypes = ", ".join(str(a[0]) for a in args if isinstance(a, tuple))
            raise_with_place(error, name, f"self[{item}] ({dtypes})")


def whole_call(name: str, reason: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result of a call that the binding declined; or NotImplemented, to have it hand over item by item."""
    if name.startswith("_"):
        return None  # the steps of clipping, whose caller has another way
    stock = getattr(torch, f"_foreach_{name}", None)
    if stock is None or _binding.load().is_explaining():
        return NotImplemented
    if reason == "subclass":
        if dtensor_class() is None:
            return NotImplemented
        from . import _dtensor

        return _dtensor.foreach(name, args, kwargs)
    # vmap has no rules for list ops.
    if (reason == "autograd" and not _enable.serves_dispatcher()) or torch._C._are_functorch_transforms_active():
        return NotImplemented
    try:
        result = stock(*args, **kwargs)  # through autograd or the mode; and if enabled, back to the engine
    except TypeError as error:
        if str(error).startswith(f"_foreach_{name}()"):
            return NotImplemented  # a form that PyTorch lacks, which it says before it does anything
        raise
    if not _enable.serves_dispatcher():
        _stats.count_handed_over(name, reason, next(len(v) for v in (*args, *kwargs.values()) if isinstance(v, tuple)))
    return result
