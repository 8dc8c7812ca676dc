"""What a traced function receives in place of a tensor."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from .. import _compat
from . import catalog, composites, views
from .outside import call_outside
from .per_item import agreed, one_or_each, shape_or_shapes, tensors_in
from .questions import per_item
from .record import Operation, Variable
from .refusal import Untraceable, refuse, refuse_function, refuse_impure
from .trace import Trace
from .watcher import Watcher

_ABSENT = object()


class _StandInType(type(Tensor)):  # type: ignore[misc]
    """`type(x) == Tensor` knows no more of x than this class, so it is answered if all arguments are plain tensors."""

    def __eq__(cls, other: object) -> bool:
        if other is cls or not (isinstance(other, type) and issubclass(other, Tensor)):
            return other is cls
        traces = [mode.trace for mode in _compat.dispatch_modes() if type(mode) is Watcher]
        if any(set(map(type, tensors_in(given))) - {Tensor} for trace in traces for given in trace.inputs):
            refuse("a comparison of `type(x)` among parameters or subclasses", "write isinstance(x, ...)")
        return bool(traces) and other is Tensor

    __hash__ = type.__hash__


class StandIn(Tensor, metaclass=_StandInType):
    """A real tensor without data, which stands for one tensor of each item. The binding makes them."""

    __slots__ = ("_trace", "_variable")
    _trace: Trace
    _variable: Variable
    __array_ufunc__ = None  # so that a NumPy scalar on the left leaves the operator to this class
    # `isinstance` asks for this where the stand-in's own class does not answer, as for Parameter.
    __class__ = property(lambda self: agreed(list(map(type, self._own_tensors())) or [Tensor]))

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if not kwargs and type(args[0]) is StandIn and function in catalog.entries():
            return args[0]._trace.record(function, args, None)
        name = getattr(function.__self__ if function.__name__ in ("__get__", "__set__") else function, "__name__")  # type: ignore[attr-defined]  # noqa: B009
        first = next((arg for arg in (*args, *(kwargs or {}).values()) if type(arg) is StandIn), None)
        if function in _REWRITTEN:
            return _REWRITTEN[function](*args, **(kwargs or {}))
        if function not in catalog.entries() and function is not Tensor.__setitem__:
            trace = next(each for each in _compat.tree_flatten((args, kwargs))[0] if type(each) is StandIn)._trace
            if trace.outside is not None:
                return call_outside(trace, function, args, kwargs or {})
        if first is None:
            refuse(f"`{name}`", "it takes a list, and is not elementwise; call it outside the function")
        if function is Tensor.__setitem__:
            return StandIn.__setitem__(first._trace._target(args[0]), *args[1:])
        if function not in catalog.entries():
            refuse_function(name)
        if kwargs and kwargs.get("inplace"):
            return args[0].copy_(first._call(function, args, {**kwargs, "inplace": False}))
        return first._trace.record(function, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, function: Any, *_: Any, **__: Any) -> NoReturn:  # type: ignore[override]
        refuse_function(function.overloadpacket.__name__)

    def _call(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any] | None = None) -> Any:
        return self._trace.record(function, args, kwargs)

    def _own_tensors(self) -> Sequence[Tensor]:
        facts = self._trace.facts
        return () if self._variable in facts.placeholders else facts.argument(facts.unwidened(self._variable))

    def _attribute(self, name: str) -> Any:
        """Such as `grad`, or one that the user has set. Tensors among these become inputs."""
        trace = self._trace
        variable = self._variable if name == "grad" else trace.facts.unwidened(self._variable)
        tensors = trace.facts.argument(variable)
        if not tensors and hasattr(Tensor, name):
            refuse(f"`{name}` of an intermediate result", "take it from an argument")
        if (variable, name) in trace.attributes:
            return trace.attributes[variable, name]
        values: list[Any] = [getattr(tensor, name, _ABSENT) for tensor in tensors] or [_ABSENT]
        kind = agreed(list(map(type, values)))
        if trace.is_pure and tensors:
            refuse_impure(f"a tensor's attribute `{name}`")
        if values[0] is _ABSENT:
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        if issubclass(kind, Tensor):
            label = f"{trace.names[trace.facts.slot(variable)]}.{name}"
            found = trace.stand_in(tuple(values) if len(values) == trace.items else values[0], label)
            trace.check_tensor_count()
            return trace.attributes.setdefault((variable, name), found)
        if kind is float:
            return per_item(values)
        agreed(values if issubclass(kind, Hashable) else list(map(id, values)))
        return values[0]

    def _layout(self, name: str) -> Any:
        """An elementwise result of dense tensors is dense."""
        found, dense = self._trace.facts.of_sources(self._variable, name), torch.strided if name == "layout" else False
        return dense if all(each == dense for each in found) else self._attribute(name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in StandIn.__slots__:
            raise AttributeError(name)
        return self._attribute(name)

    def __setattr__(self, name: str, value: Any) -> None:
        """`p.data -= update` and `p.grad *= 2` end by assigning what they have just written to."""
        step = self._trace.steps[value._variable] if type(value) is StandIn else None
        if name == "data":
            if not (
                isinstance(step, Operation) and step.entry.function is catalog.data and step.args[0] == self._variable
            ):
                refuse("assigning to `data`", "write `data.copy_(value)`")
        elif step is None or value is not getattr(self, name, None):
            refuse(f"assigning to `{name}`", "write to it in place, or assign it after the call")

    def __hash__(self) -> int:
        """An argument finds its own entry in a dict, for which the call is split into its items."""
        tensors = self._own_tensors()
        if tensors and self._trace.is_pure:
            refuse_impure("an argument as a key")
        if tensors and not self._trace.facts.argument(self._variable):
            refuse("an argument as a key", "it stands for many tensors; set an attribute on each, and read that")
        return agreed(list(map(id, tensors))) if tensors else id(self)

    def __eq__(self, other: object) -> Any:
        return NotImplemented if other is None or type(other) is str else self._call(Tensor.eq, (self, other))

    def __ne__(self, other: object) -> Any:
        return NotImplemented if other is None or type(other) is str else self._call(Tensor.ne, (self, other))

    def __bool__(self) -> bool:
        step, facts = self._trace.steps[self._variable], self._trace.facts
        if isinstance(step, Operation) and step.entry.function is Tensor.eq and len(step.variables()) == 2:
            key, found = map(facts.argument, step.variables())
            if len(found) == 1 and set(map(id, key)) == {id(found[0])}:
                return True  # as a dict compares the key that it was given with the one that it holds
        way_out = "write torch.where(condition, a, b), torch.maximum or clamp"
        refuse("a branch on a tensor's value", way_out + self._trace.note_on_values)

    def __repr__(self, **_: Any) -> str:  # type: ignore[override]
        return "<a stand-in for each item's tensor>"

    def _shapes(self) -> list[torch.Size]:
        return self._trace.facts.shapes(self._variable)

    def size(self, dim: int | None = None) -> Any:
        trace, shapes = self._trace, self._shapes()
        trace.gave_shape = True
        if not trace.ragged and shapes.count(shapes[0]) != len(shapes):
            trace.ragged = shapes
        if dim is None:
            return shape_or_shapes(shapes)
        if not -min(map(len, shapes)) <= dim < min(map(len, shapes)):
            row = next(row for row, shape in enumerate(shapes) if not -len(shape) <= dim < len(shape))
            place = f"item {trace.facts.positions[row]}"
            raise IndexError(f"{place}: dimension {dim} is out of range for the shape {tuple(shapes[row])}")
        return one_or_each([shape[dim] for shape in shapes])

    def clone(self, *, memory_format: Any = torch.preserve_format) -> Any:
        copy = self._call(Tensor.clone, (self,))
        return copy if memory_format is torch.preserve_format else copy.contiguous(memory_format)

    def is_contiguous(self, **kwargs: Any) -> Any:  # type: ignore[override]
        if not (tensors := self._own_tensors()):
            refuse("`is_contiguous` of an intermediate result", "call `contiguous`, which costs nothing here")
        self._trace.facts.gave_sizes = True
        return agreed([each.is_contiguous(**kwargs) for each in tensors])

    def dim(self) -> Any:
        return self._trace.facts.measure(self._variable, Tensor.dim, len)

    def numel(self) -> Any:
        return self._trace.facts.measure(self._variable, Tensor.numel, torch.Size.numel)

    def to(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.pop("copy", False):
            return self._call(Tensor.clone, (self,)).to(*args, **kwargs)
        if args and type(args[0]) in (str, torch.device, int):
            args, kwargs["device"] = args[1:], args[0]
        if (named := kwargs.pop("device", None)) is not None:
            wanted, device = torch.device(named), self.device
            if wanted.type == device.type == "cuda" and wanted.index is None:
                wanted = torch.device("cuda", torch.cuda.current_device())
            if wanted != device:
                refuse("a move to a device", "move the tensor before the call")
        return self._call(Tensor.to, (self, *args), kwargs) if args or kwargs.get("dtype") else self

    def conj(self) -> Any:
        return refuse_function("conj") if self.is_complex() else self

    def item(self) -> NoReturn:
        refuse(
            "reading a tensor's value in Python",
            "keep it a tensor, or return it and read it after the call" + self._trace.note_on_values,
        )

    def __getitem__(self, index: Any) -> Any:
        if self._trace.outside is not None and not views.is_basic(index):
            return call_outside(self._trace, Tensor.__getitem__, (self, index), {})
        found = views.getitem(self, index)
        self._trace.indexed = self._variable, index, found._variable
        return found

    def __setitem__(self, index: Any, value: Any) -> None:
        trace, is_tensor = self._trace, isinstance(value, Tensor)
        if type(index) is StandIn and not is_tensor and trace.facts.have_one_shape(self._variable, index._variable):
            self._call(Tensor.masked_fill_, (self, index, value))
            return
        if trace.outside is not None and not views.is_basic(index):
            call_outside(trace, Tensor.__setitem__, (self, index, value), {})
            return
        # `x[i] += y` ends by assigning the view that it has written to.
        last = trace.indexed
        if not (
            last
            and type(value) is StandIn
            and last[1] is index
            and (last[0], last[2]) == (self._variable, value._variable)
        ):
            self._call(Tensor.copy_ if is_tensor else Tensor.fill_, (views.getitem(self, index), value))


def _unknown_number(self: StandIn) -> NoReturn:
    """Python, NumPy and PyTorch all try these to see what an object is, so the refusal may be caught."""
    raise Untraceable("a tensor as an index or a sequence", "call `size`, `unbind` or `select`")


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: args[0]._trace.record(function, args, kwargs)


_REWRITTEN: dict[Callable[..., Any], Callable[..., Any]] = {
    **composites.FUNCTIONS,
    **views.FUNCTIONS,
    **{
        getattr(torch, name): each
        for name, each in (composites.METHODS | views.METHODS).items()
        if hasattr(torch, name)
    },
    Tensor.__getitem__: views.getitem,
    Tensor.__rsub__: torch.rsub,
    Tensor.__rdiv__: lambda self, other: other / self,
    Tensor.__rpow__: lambda self, other: other**self,
    Tensor.__rmod__: lambda self, other: other % self,
    torch.conj: StandIn.conj,
    torch.numel: StandIn.numel,
    torch.is_floating_point: lambda input: input.dtype.is_floating_point,
    torch.is_complex: lambda input: input.dtype.is_complex,
}

_REFLECTED = {
    "pow": "pow",
    "mod": "remainder",
    "floordiv": "floor_divide",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}

_MEMBERS: dict[str, Any] = {
    "dtype": property(lambda self: self._trace.facts.dtype(self._variable)),
    "device": property(lambda self: self._trace.facts.device(self._variable)),
    "shape": property(StandIn.size),
    "ndim": property(StandIn.dim),
    "data": property(_method(catalog.data)),
    "ndimension": StandIn.dim,
    "nelement": StandIn.numel,
    "get_device": lambda self: -1 if self.device.index is None else self.device.index,
    "element_size": lambda self: self.dtype.itemsize,
    **composites.METHODS,
    **views.METHODS,
    **{name: property(each) for name, each in views.PROPERTIES.items()},
    **{name: _REWRITTEN[getattr(torch, name)] for name in ("is_floating_point", "is_complex")},
    **{f"is_{name}": property(lambda self, name=name: self.device.type == name) for name in ("cpu", "cuda", "meta")},  # type: ignore[misc]
    **{name: functools.partialmethod(StandIn.to, name) for name in ("cpu", "cuda")},
    **{
        name: property(functools.partial(StandIn._layout, name=name))
        for name in ("layout", "is_sparse", "is_sparse_csr", "is_nested", "is_quantized")
    },
    **{
        name: property(functools.partial(StandIn._attribute, name=name))
        for name in ("grad", "requires_grad", "is_leaf")
    },
    **dict.fromkeys(["__float__", "__int__", "__complex__", "tolist"], StandIn.item),
    **dict.fromkeys(["__index__", "__iter__", "__len__"], _unknown_number),
    "where": lambda self, condition, other: torch.where(condition, self, other),
    "__format__": lambda self, specification: self.item() if specification else repr(self),
    "__pos__": lambda self: self,
    **{
        f"__r{spelling}__": lambda self, other, name=name: self._call(getattr(torch, name), (other, self))
        for spelling, name in _REFLECTED.items()
    },
    "__rsub__": _method(torch.rsub),
    "__rtruediv__": _method(catalog.rdiv),
}


@functools.cache
def stand_in_class() -> type[StandIn]:
    """With its methods, which come from the table. They save the way through `__torch_function__`."""
    traced = [name for name in dir(Tensor) if name[0] != "_" and callable(getattr(Tensor, name))]
    methods = {name: _method(getattr(Tensor, name)) for name in traced if getattr(Tensor, name) in catalog.entries()}
    arithmetic = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", **_REFLECTED}
    logic = {name: f"bitwise_{name}" for name in ("and", "or", "xor")}
    operators = {
        **{f"__{spelling}__": name for spelling, name in (arithmetic | logic).items()},
        **{f"__i{spelling}__": f"{name}_" for spelling, name in (arithmetic | logic).items()},
        **{f"__r{spelling}__": name for spelling, name in {"add": "add", "mul": "mul", **logic}.items()},
        **{f"__{name}__": name for name in ("lt", "le", "gt", "ge", "neg", "abs")},
        "__invert__": "bitwise_not",
    }
    for name, member in (
        methods | {spelling: methods[name] for spelling, name in operators.items()} | _MEMBERS
    ).items():
        if name not in vars(StandIn):
            setattr(StandIn, name, member)
    return StandIn
