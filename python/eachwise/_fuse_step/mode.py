"""The function mode under which a step is recorded: it takes PyTorch's calls apart for the recorder."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _compat
from .._trace.per_item import Numbers
from . import fused_kernels
from .counts import across_lanes, conversion_to, to_float32
from .deferred import Deferred
from .functions import Function, function, method
from .inference import resolved
from .proxy import Running, member_names
from .recorder import Recorder
from .refusal import Refusal
from .stacks import stacked
from .tracked import Tracked

Handler = Callable[..., Any]
"""Takes the recorder, and the call's own arguments."""

_HARMLESS = ("_set_grad_enabled", "device", "_record_function_enter_new", "_record_function_exit", "promote_types")
_QUESTIONS = "is_complex is_floating_point numel clone detach max min".split()
_FACTORIES = "arange empty eye full linspace ones rand randint randn zeros".split()
_LIST_NAMES = {"maximum": "clamp_min", "minimum": "clamp_max", "maximum_": "clamp_min_", "minimum_": "clamp_max_"}
_LIST_KEYWORDS = {"scalar": "other", "scalars": "other", "weights": "weight", "tensors1": "end"}
_NUMBERS = (float, int, bool, Numbers, Tracked, Deferred)


def _list_operation(name: str) -> Handler:
    name = _LIST_NAMES.get(name, name)
    in_place, has_value = name.endswith("_"), name.startswith("addc")
    special: dict[str, Any] = {"norm": torch.linalg.vector_norm, "pow": torch.pow}
    if name not in special and not hasattr(Tensor, name):
        raise Refusal(f"`_foreach_{name}` cannot be recorded")
    called: Function = function(special[name]) if name in special else method(name)

    def record(recorder: Recorder, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            kwargs = {
                "value" if has_value and key == "scalars" else _LIST_KEYWORDS.get(key, key): kwargs[key]
                for key in kwargs
            }
        if has_value and len(args) == 4:
            args, kwargs = args[:-1], {"value": args[-1]}
        values = (*args, *kwargs.values())
        lengths = {len(each) for each in values if type(each) is list or type(each) is tuple}
        if len(lengths) != 1 or 0 in lengths:
            raise Refusal(f"`_foreach_{name}` has lists that are empty or of several lengths")
        results = []
        for at in range(lengths.pop()):
            row = [each[at] if type(each) is list or type(each) is tuple else each for each in values]
            keywords = dict(zip(kwargs, row[len(args) :], strict=True)) if kwargs else None
            results.append(recorder.record(called, row[: len(args)] if kwargs else row, keywords))
        return args[0] if in_place else tuple(results)

    return record


def _number_as_tensor(recorder: Recorder, number: Any, dtype: Any, device: Any) -> Any:
    """None if it is not for the CPU, or the parameters' device."""
    if dtype is None:
        kind = float if type(number) is Deferred else number.__class__
        dtype = torch.get_default_dtype() if kind is float else torch.int64 if kind is int else torch.bool
    device = _compat.default_device() if device is None else device
    is_for_cpu = device == "cpu" or (device := resolved(device)).type == "cpu"
    if type(number) is Deferred and device == recorder.scope.device:
        return number.proxy.to(dtype, copy=True)
    number = number.now() if type(number) is Deferred else number
    if not is_for_cpu:
        return recorder.on_device(number, dtype) if device == recorder.scope.device else None
    if dtype is torch.float32:
        return recorder.count(to_float32(number), dtype, None)
    return recorder.count(across_lanes(conversion_to(dtype), number), dtype, None)


def _tensor(copies: bool) -> Handler:
    def record(recorder: Recorder, data: Any, dtype: Any = None, device: Any = None) -> Any:
        if issubclass(type(data), Tensor):
            return recorder.proxy_for(data).detach().to(dtype=dtype, device=device, copy=copies)
        if type(data) in _NUMBERS and (found := _number_as_tensor(recorder, data, dtype, device)) is not None:
            return found
        raise Refusal("it makes a tensor from a list or an array, or on another device")

    return record


def _factory(given: Callable[..., Any]) -> Handler:
    value = {"zeros": 0.0, "ones": 1.0}.get(given.__name__)

    def record(recorder: Recorder, *args: Any, **kwargs: Any) -> Any:
        kwargs["device"] = resolved(kwargs.get("device") or _compat.default_device())
        if kwargs.get("requires_grad") or kwargs.get("pin_memory"):
            raise Refusal(f"`{given.__name__}` has options that cannot be recorded")
        is_single = value is not None and len(args) == 1 and isinstance(args[0], (tuple, list)) and not args[0]
        found = _number_as_tensor(recorder, value, kwargs.get("dtype"), kwargs["device"]) if is_single else None
        return recorder.record(function(given), args, kwargs) if found is None else found

    return record


def _stack(recorder: Recorder, tensors: Sequence[Any], dim: int = 0) -> Any:
    found = stacked(recorder, tensors) if dim == 0 else None
    return recorder.record(function(torch.stack), (tensors, dim), None) if found is None else found


def _member(name: str) -> Handler:
    return lambda recorder, tensor, *args, **kwargs: getattr(recorder.proxy_for(tensor), name)(*args, **kwargs)


def _recorded(given: Callable[..., Any]) -> Handler:
    called = function(given)

    def record(recorder: Recorder, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("memory_format") is torch.preserve_format:
            del kwargs["memory_format"]
        if kwargs.get("requires_grad"):
            raise Refusal("it makes a tensor that requires gradients")
        return recorder.record(called, args, kwargs)

    return record


def _extreme(given: Callable[..., Any]) -> Handler:
    member, of_two = _member(given.__name__), _recorded(getattr(torch, f"{given.__name__}imum"))
    return lambda recorder, *args, **kwargs: (of_two if "out" in kwargs else member)(recorder, *args, **kwargs)


@functools.cache
def _handler(given: Any) -> Handler:
    name = given.__name__
    if name == "__get__":
        return lambda recorder, tensor: getattr(recorder.proxy_for(tensor), given.__self__.__name__)
    if name == "__set__":
        return lambda recorder, tensor, value: setattr(recorder.proxy_for(tensor), given.__self__.__name__, value)
    if name == "__hash__":
        return lambda _, tensor: id(tensor)
    if given in member_names():
        return _member(member_names()[given])
    if name.partition(".")[0] in _HARMLESS:
        return lambda _, *args, **kwargs: given(*args, **kwargs)
    if id(given) != id(getattr(torch, name, None)):
        return _recorded(given)
    if name.startswith("_foreach_"):
        return _list_operation(name.removeprefix("_foreach_"))
    if name in ("max", "min"):
        return _extreme(given)
    if name in _QUESTIONS:
        return _member(name)
    if name in _FACTORIES:
        return _factory(given)
    others = {"tensor": _tensor(copies=True), "as_tensor": _tensor(copies=False), "stack": _stack}
    return (others | fused_kernels.CALLS).get(name) or _recorded(given)


class Recording:
    """It is no `TorchFunctionMode`, which takes longer to enter."""

    def __torch_function__(self, given: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        handler = _handler(given)
        return handler(Running.recorder, *args, **kwargs) if kwargs else handler(Running.recorder, *args)


_MODE = Recording()


def run_step(recorder: Recorder, step: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A refusal's line is looked for among the frames below this one."""
    member_names()
    has_grad_mode, Running.recorder = torch.is_grad_enabled(), recorder
    _compat.push_function_mode(_MODE)
    try:
        return step(*args, **kwargs)
    finally:
        _compat.pop_function_mode()
        Running.recorder = None
        if torch.is_grad_enabled() != has_grad_mode:
            torch.set_grad_enabled(has_grad_mode)
