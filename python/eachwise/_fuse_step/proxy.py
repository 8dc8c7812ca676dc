"""What an optimizer's step gets in place of a tensor. Each hands what is done to it to the recorder that is running."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch
from torch import Tensor

from .. import _compat
from .._trace.per_item import Numbers
from .counts import Count, across_lanes
from .deferred import Deferred
from .functions import FIRST_TERM, REVERSED_DIVISION, function, method
from .inference import resolved
from .refusal import Refusal, for_all_forms
from .tape import Spec, Value


class Running:
    """Steps are recorded one at a time, under a lock."""

    recorder: Any = None


class Shape(tuple[Any, ...]):
    """With sizes that differ between a cohort's parameters."""

    def numel(self) -> Any:
        return math.prod(self)


class _ProxyType(type(Tensor)):  # type: ignore[misc]
    """Optimizers take their list form if `type(p) in [Tensor, Parameter]`."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is Tensor

    __hash__ = type.__hash__


class Proxy(Tensor, metaclass=_ProxyType):
    """It has a true dtype and device for PyTorch's C++ to look at, and raises if that asks for its memory."""

    __slots__ = ("_value", "device", "dtype", "grad", "is_cpu", "is_cuda", "requires_grad")
    _value: Value
    is_deferrable = True
    layout = torch.strided
    is_sparse = is_sparse_csr = is_nested = is_quantized = is_meta = is_mps = is_xpu = is_xla = False
    __array_ufunc__ = None
    __hash__ = object.__hash__
    __class__ = property(lambda self: Running.recorder.class_of(self) if Running.recorder else Tensor)

    @classmethod
    def made(cls, spec: Spec, **slots: Any) -> Any:
        proxy = _compat.tensor_without_memory(cls, spec.shape, spec.dtype, spec.device)
        slots |= {"is_cpu": spec.device.type == "cpu", "is_cuda": spec.device.type == "cuda"}
        for name, value in (slots | {name: getattr(spec, name) for name in Spec._fields[2:]}).items():
            object.__setattr__(proxy, name, value)
        return proxy

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> NoReturn:
        raise Refusal("it uses a tensor where the recorder cannot see it")

    __torch_dispatch__ = __torch_function__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or Running.recorder is None:
            raise AttributeError(name)
        return Running.recorder.attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        """`p.data -= update` and `p.grad *= 2` end by assigning what they have just written to."""
        maker = value._value.maker if type(value) is Proxy else None
        is_own_data = maker is not None and maker.function is method("data") and maker.arguments[0].proxy is self
        if not ((name == "data" and (is_own_data or value is self)) or (name == "grad" and value is self.grad)):
            raise Refusal(f"it assigns to a tensor's `{name}`")

    def __repr__(self, **_: Any) -> str:  # type: ignore[override]
        if Running.recorder is None:
            return "<a proxy>"
        raise Refusal("it prints a tensor")

    def _measure(self, name: str, of_shape: Callable[[torch.Size], Any]) -> Any:
        return Running.recorder.scope.measure(self._value, name, of_shape)

    def size(self, dim: Any = None) -> Any:
        if dim is not None:
            return self._measure(f"size {dim:d}", lambda shape: shape[dim])
        specs = self._value.specs
        if len(specs) == 1:
            return specs[0].shape
        sizes = Shape(map(self.size, range(for_all_forms([len(spec.shape) for spec in specs]))))
        return sizes if Numbers in map(type, sizes) else specs[0].shape

    def dim(self) -> Any:
        return self._measure("dim", len)

    def numel(self) -> Any:
        return self._measure("numel", torch.Size.numel)

    def stride(self, dim: int | None = None) -> Any:
        return for_all_forms([spec.strides if dim is None else spec.strides[dim] for spec in self._value.specs])

    def is_contiguous(self, **options: Any) -> Any:  # type: ignore[override]
        with _compat.unobserved():
            return for_all_forms([spec.empty("meta").is_contiguous(**options) for spec in self._value.specs])

    def is_complex(self) -> bool:
        return self.dtype.is_complex

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def _is_in_check(self) -> bool:
        return bool(Running.recorder.scope.is_check)

    def _read(self) -> Any:
        return Running.recorder.read(self)

    def item(self) -> Any:
        stays = self.dtype.is_floating_point and self._value.maker.owner is not None and not self._value.specs[0].shape
        return Deferred(self.double()) if stays else self._read()

    def _moved(self, device: torch.device) -> Any:
        raise Refusal("it moves a tensor to another device")

    def to(self, *args: Any, **kwargs: Any) -> Any:
        dtype, device, layout = kwargs.get("dtype"), kwargs.get("device"), kwargs.get("memory_format")
        for arg in args:
            if isinstance(arg, Tensor):
                dtype, device = arg.dtype, arg.device
            elif type(arg) is bool:
                raise Refusal("`to` has flags by position")
            elif arg is not None:
                dtype, device = (arg, device) if type(arg) is torch.dtype else (dtype, arg)
        found = (
            self if device is None or device == self.device or resolved(device) == self.device else self._moved(device)
        )
        if layout is not None and layout is not torch.preserve_format:
            options = {"memory_format": layout, "copy": kwargs.get("copy", False)}
            return Running.recorder.record(method("to"), (found, dtype or self.dtype), options)
        if dtype is not None and dtype is not self.dtype:
            return Running.recorder.record(method("to"), (found, dtype), None)
        return found.clone() if kwargs.get("copy") else found

    def clone(self, *, memory_format: Any = torch.preserve_format) -> Any:
        options = None if memory_format is torch.preserve_format else {"memory_format": memory_format}
        return Running.recorder.record(method("clone"), (self,), options)

    def norm(self, p: Any = "fro", dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
        """In one spelling, since a real tensor's reaches a function mode with all its defaults."""
        options = {"dim": dim, "keepdim": keepdim or None, "dtype": dtype}
        given = {key: value for key, value in options.items() if value is not None}
        return Running.recorder.record(method("norm"), (self, p), given)

    def _detached(self, name: str) -> Any:
        """A write through `data` leaves the version counter of an input alone, so that stays on the tape."""
        is_temporary = not self.requires_grad and self._value.maker.operands
        return self if is_temporary else Running.recorder.record(method(name), (self,), None)

    def __radd__(self, other: Any) -> Any:
        if isinstance(other, Tensor):
            return Running.recorder.record(method("add"), (other, self), None)
        if type(other) in (int, float) and other == 0 and self.is_floating_point():
            return Running.recorder.record(FIRST_TERM, (self,), None)
        return self.add(other)

    def __setitem__(self, index: Any, value: Any) -> None:
        is_tensor = isinstance(value, Tensor)
        if type(index) is Proxy and index.dtype is torch.bool and not is_tensor and index._shapes() == self._shapes():
            self.masked_fill_(index, value)
        else:
            view = self if index is Ellipsis else self[index]
            if view is not self and view._value.base is not self._value.base:  # type: ignore[attr-defined]
                raise Refusal("it assigns through an index that is a tensor or a list")
            view.copy_(value) if is_tensor else view.fill_(value)

    def _shapes(self) -> list[torch.Size]:
        return [spec.shape for spec in self._value.specs]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.unbind(0))


class CountProxy(Proxy):  # type: ignore[metaclass]
    """For a 0-d tensor on the CPU."""

    __slots__ = ("_count",)
    _count: Count
    is_deferrable = False
    shape = torch.Size()

    def _measure(self, name: str, of_shape: Callable[[torch.Size], Any]) -> Any:
        return of_shape(self.shape)

    def size(self, dim: Any = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def _read(self) -> Any:
        return self._count.number if self._count.moved is None else self._count.moved._read()

    def item(self) -> Any:
        return self._count.number if self._count.moved is None else self._count.moved.item()

    def _moved(self, device: torch.device) -> Any:
        if self._count.moved is not None or resolved(device) != Running.recorder.scope.device:
            return super()._moved(device)
        return Running.recorder.on_device(self._count.number, self.dtype)

    def _detached(self, name: str) -> Any:
        return self

    def __radd__(self, other: Any) -> Any:
        return Running.recorder.record(
            method("add"), (other, self) if isinstance(other, Tensor) else (self, other), None
        )


def _recorded(name: str) -> Callable[..., Any]:
    found = functools.cache(lambda: method(name))
    return lambda *args, **kwargs: Running.recorder.record(found(), args, kwargs)


def _reflected(name: str, with_number: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Python asks a subclass first, also if a real tensor is on the left."""
    forward = _recorded(name)
    return lambda self, other: forward(other, self) if isinstance(other, Tensor) else with_number(self, other)


def _comparison(name: str, mirror: str | None) -> Callable[[Any, Any], Any]:
    """One spelling for `a > b` and `b < a`, for the same reason."""
    forward, mirrored = _recorded(name), mirror and _recorded(mirror)

    def compare(self: Any, other: Any) -> Any:
        if other is None or type(other) is str:
            return NotImplemented
        return mirrored(other, self) if mirrored and isinstance(other, Tensor) else forward(self, other)

    return compare


def _extreme(name: str) -> Callable[..., Any]:
    of_all, of_two = _recorded(name), _recorded(f"{name}imum")

    def extreme(*args: Any, **kwargs: Any) -> Any:
        return (of_two if len(args) == 2 and isinstance(args[1], Tensor) else of_all)(*args, **kwargs)

    return extreme


def _drawn(name: str) -> Callable[..., Any]:
    draw = _recorded(name)
    return lambda self, *args, **kwargs: self.copy_(draw(self, *args, **kwargs))


def _unknown(name: str) -> Callable[..., Any]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise Refusal(f"it uses a tensor's `{name}`")

    return refuse


def _converted(kind: type) -> Callable[[Any], Any]:
    return lambda self: kind(across_lanes(kind, self._read()))


_CASTS = "float double half bfloat16 bool int long short".split()
_OPERATORS = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "pow": "pow", "mod": "remainder"} | {
    "floordiv": "floor_divide",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor")},
}
DRAWS_IN_PLACE = "uniform_ normal_ random_ bernoulli_ exponential_".split()
_SIDE_EFFECTS = """backward data_ptr detach_ numpy pin_memory record_stream register_hook requires_grad_ set_ storage
    storage_offset share_memory_ tolist untyped_storage as_strided as_strided_ __array__ __dlpack__ __deepcopy__
    __reduce_ex__ __format__ __contains__""".split()

_MEMBERS: dict[str, Any] = {
    "shape": property(lambda self: self.size()),
    "ndim": property(lambda self: self.dim()),
    "ndimension": lambda self: self.dim(),
    "nelement": lambda self: self.numel(),
    "element_size": lambda self: self.dtype.itemsize,
    "data": property(lambda self: self._detached("data")),
    "detach": lambda self: self._detached("detach"),
    "type": lambda self, dtype=None: self.to(dtype) if type(dtype) is torch.dtype else _unknown("type")(),
    "type_as": lambda self, other: self.to(other),
    **{name: functools.partialmethod(Proxy.to, getattr(torch, name)) for name in _CASTS},
    **{name: functools.partialmethod(Proxy.to, name) for name in ("cpu", "cuda")},
    **{name: property(_recorded(name)) for name in ("T", "mT", "H", "mH", "real", "imag")},
    **{name: _drawn(name) for name in DRAWS_IN_PLACE},
    **{name: _extreme(name) for name in ("max", "min")},
    **{name: _unknown(name) for name in _SIDE_EFFECTS},
    **{f"__{kind.__name__}__": _converted(kind) for kind in (bool, float, int)},
    **{f"__{spelling}__": _recorded(name) for spelling, name in _OPERATORS.items()},
    **{f"__i{spelling}__": _recorded(f"{name}_") for spelling, name in _OPERATORS.items()},
    **{f"__{name}__": _comparison(name, None) for name in ("eq", "ne", "lt", "le")},
    **{f"__{name}__": _recorded(name) for name in ("neg", "abs", "matmul")},
    "__gt__": _comparison("gt", "lt"),
    "__ge__": _comparison("ge", "le"),
    "__invert__": _recorded("bitwise_not"),
    "__getitem__": _recorded("__getitem__"),
    "__pos__": lambda self: self,
    "__len__": lambda self: self.size(0),
    "__index__": _converted(int),
    "__rmul__": _reflected("mul", _recorded("mul")),
    "__rsub__": _reflected("sub", lambda *args: Running.recorder.record(function(torch.rsub), args, None)),
    "__rtruediv__": _reflected("div", lambda *args: Running.recorder.record(REVERSED_DIVISION, args, None)),
    "__rpow__": _reflected("pow", lambda self, base: Running.recorder.record(function(torch.pow), (base, self), None)),
    "__rmatmul__": _reflected("matmul", _unknown("__rmatmul__")),
}


@functools.cache
def member_names() -> dict[Any, str]:
    """Gives proxies their methods. The result names what a function mode sees when a real tensor's are called."""
    names = {}
    for name in dir(Tensor):
        member, is_public = getattr(Tensor, name), not name.startswith("_")
        if name not in vars(Proxy) and (is_public or name in _MEMBERS):
            otherwise = _recorded(name) if callable(member) else property(_unknown(name))
            setattr(Proxy, name, _MEMBERS.get(name, otherwise))
        if callable(member) and name in vars(Proxy):
            names[member] = name
    return names
