"""What a fused function receives in place of a tensor."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from . import catalog
from .per_item import Numbers, agreed
from .record import INPUT, Record, replay, sample
from .tracing import Symbol, Trace, refuse


def _each_tensor(given: Any) -> Sequence[Tensor]:
    return [given] if isinstance(given, Tensor) else given


def _counts(tensors: Any, count: Callable[[Tensor], int]) -> Any:
    return count(tensors) if isinstance(tensors, Tensor) else Numbers(list(map(count, tensors)))


def _holds_tensors(given: Any) -> bool:
    return isinstance(given, Tensor) or (isinstance(given, (list, tuple)) and isinstance(given[0], Tensor))


class StandIn(Symbol):
    __slots__ = ()
    __array_ufunc__ = None  # so that a NumPy scalar on the left leaves the operator to this class

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        symbol = next((arg for arg in (*args, *(kwargs or {}).values()) if isinstance(arg, StandIn)), None)
        if symbol is None:
            refuse(f"`{function.__name__}`", "it takes a list, and is not elementwise; call it outside the function")
        if function in _REWRITTEN:
            return _REWRITTEN[function](*args, **(kwargs or {}))
        if kwargs and kwargs.get("inplace"):
            return args[0].copy_(symbol._call(function, args, {**kwargs, "inplace": False}))
        return symbol._call(function, args, kwargs)

    def _call(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any] | None = None
    ) -> "StandIn":
        return StandIn(self._trace, self._trace.record(function, args, kwargs))

    def _given(self, attribute: str) -> Any:
        steps = self._trace.steps
        if steps[self._variable][0] is not INPUT:
            refuse(f"`{attribute}` of an intermediate result", "take it from an argument")
        return self._trace.inputs[sum(step[0] is INPUT for step in steps[: self._variable])]

    @property
    def dtype(self) -> torch.dtype:
        def kind(given: Any) -> tuple[torch.dtype, bool]:
            found: tuple[torch.dtype, bool] = agreed(
                [(tensor.dtype, tensor.dim() > 0) for tensor in _each_tensor(given)]
            )
            return found

        trace = self._trace
        if trace.steps[self._variable][0] is INPUT:
            dtype: torch.dtype = agreed([tensor.dtype for tensor in _each_tensor(self._given("dtype"))])
            return dtype
        samples = [
            sample(*kind(given)) if _holds_tensors(given) else given[0] if isinstance(given, (list, tuple)) else given
            for given in trace.inputs
        ]
        return replay(Record(tuple(trace.steps), (self._variable,)), samples)[0].dtype

    @property
    def device(self) -> Any:
        return agreed([tensor.device for tensor in _each_tensor(self._given("device"))])

    @property
    def shape(self) -> Any:
        return agreed([tensor.shape for tensor in _each_tensor(self._given("shape"))])

    @property
    def ndim(self) -> Any:
        return _counts(self._given("ndim"), Tensor.dim)

    def dim(self) -> Any:
        return self.ndim

    def numel(self) -> Any:
        return _counts(self._given("numel"), Tensor.numel)

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def is_complex(self) -> bool:
        return self.dtype.is_complex

    def detach(self) -> "StandIn":
        return self._call(Tensor.detach, (self,))

    data = property(detach)

    def mean(self, *args: Any, **kwargs: Any) -> "StandIn":
        tensors = [given for given in self._trace.inputs if _holds_tensors(given)]
        leader = next((given for given in tensors if any(map(Tensor.dim, _each_tensor(given)))), tensors[0])
        return self._call(catalog.mean, (self, _counts(leader, Tensor.numel), *args), kwargs)

    def where(self, condition: Any, other: Any) -> "StandIn":
        return self._call(torch.where, (condition, self, other))

    def __rpow__(self, base: Any) -> "StandIn":
        return self._call(torch.pow, (base, self))

    def __pos__(self) -> "StandIn":
        return self

    def __bool__(self) -> NoReturn:
        refuse("a branch on a tensor's value", "write torch.where(condition, a, b)")

    def item(self) -> NoReturn:
        refuse("reading a tensor's value in Python", "keep it a tensor, or return it and read it after the call")

    __float__ = __int__ = __index__ = __complex__ = tolist = item

    def __getitem__(self, *_: Any) -> NoReturn:
        refuse("indexing", "use torch.where for a mask, and slice the tensors before the call")

    __setitem__ = __iter__ = __len__ = __getitem__

    def __matmul__(self, *_: Any) -> NoReturn:
        refuse("this operator", "only + - * / **, comparisons and & | ^ ~ are traced; apply it outside the function")

    __rmatmul__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __lshift__ = __rshift__ = __matmul__

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        refuse(
            f"`{name}`",
            "it is not among the elementwise functions and reductions that are traced; call it outside the function",
        )

    def __hash__(self) -> int:
        return id(self)


def _extreme(of_all: Callable[..., Any], of_two: Callable[..., Any]) -> Callable[..., Any]:
    def extreme(*args: Any, **kwargs: Any) -> Any:
        is_binary = "other" in kwargs or (len(args) == 2 and isinstance(args[1], (StandIn, Tensor)))
        return (of_two if is_binary else of_all)(*args, **kwargs)

    return extreme


_REWRITTEN: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.max: _extreme(torch.amax, torch.maximum),
    torch.min: _extreme(torch.amin, torch.minimum),
    torch.mean: StandIn.mean,
    torch.numel: StandIn.numel,
    torch.is_floating_point: StandIn.is_floating_point,
    torch.is_complex: StandIn.is_complex,
}


def _method(function: Callable[..., Any]) -> Callable[..., StandIn]:
    def method(*args: Any, **kwargs: Any) -> StandIn:
        trace: Trace = args[0]._trace
        return StandIn(trace, trace.record(function, args, kwargs))

    return method


def _define_methods() -> None:
    for name in dir(Tensor):
        if not name.startswith("_") and name not in vars(StandIn) and getattr(Tensor, name) in catalog.ENTRIES:
            setattr(StandIn, name, _method(getattr(Tensor, name)))
    arithmetic = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "pow": "pow"}
    logic = {name: f"bitwise_{name}" for name in ("and", "or", "xor")}
    operators = {
        **{f"__{spelling}__": name for spelling, name in (arithmetic | logic).items()},
        **{f"__i{spelling}__": f"{name}_" for spelling, name in (arithmetic | logic).items()},
        **{f"__r{spelling}__": name for spelling, name in {"add": "add", "mul": "mul", **logic}.items()},
        **{f"__{name}__": name for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs")},
        "__invert__": "bitwise_not",
    }
    methods = {spelling: getattr(StandIn, name) for spelling, name in operators.items()}
    methods |= {"__rsub__": _method(torch.rsub), "__rtruediv__": _method(catalog.rdiv)}
    methods |= {"max": _REWRITTEN[torch.max], "min": _REWRITTEN[torch.min]}
    for spelling, method in methods.items():
        setattr(StandIn, spelling, method)


_define_methods()
