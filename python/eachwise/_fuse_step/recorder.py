"""Records one run of a step. As a function mode it also sees what is done to real tensors, so nothing is written."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from .. import _compat
from .._trace.per_item import Numbers, plain_number
from . import counts
from .counts import Count, is_count
from .deferred import Deferred
from .functions import CAPTURE, INPUT, READ, Function, function, method
from .inference import infer
from .ownership import settle_owner
from .proxy import DRAWS_IN_PLACE, CountProxy, Proxy, Shape
from .refusal import Refusal, here
from .tape import Constant, Nested, Operation, Spec, Specs, Value, leaves, rewritten, spec_of
from .tracked import Tracked, apply, ask

_CONSTANTS = (bool, type(None), str, type(Ellipsis), torch.dtype, torch.device, torch.layout, torch.memory_format)
_NUMBERS = frozenset({int, Numbers, Tracked})
_ARITHMETIC = frozenset(name + suffix for name in ("add", "sub", "mul", "div", "pow") for suffix in ("", "_"))
# A draw that depends on no tensor's values can be made before the rest of the step.
_DRAWS_BY_SHAPE = ["rand_like", "randn_like", "randint_like", *DRAWS_IN_PLACE]
_NO_SHAPE, _CPU = torch.Size(), torch.device("cpu")

_is_grad_enabled = torch.is_grad_enabled
_count_proxies: dict[tuple[int, torch.dtype], Any] = {}  # used again by each run


class Scope(Protocol):
    """The parameters that a run's proxies stand for."""

    is_check: bool
    forms: int
    device: torch.device

    def measure(self, value: Value, name: str, of_shape: Callable[[torch.Size], Any]) -> Any: ...
    def tensors_of(self, owner: int, name: Any) -> Sequence[Tensor]: ...
    def of_items(self, values: list[Any]) -> Any: ...


@functools.cache
def _anchor(device: torch.device) -> Tensor:
    with _compat.unobserved():
        return torch.zeros((), device=device)


def _is_input(called: Function) -> bool:
    """Whether a float is. The order of a norm selects its formula; and an integer is mostly a size or a dimension."""
    return "norm" not in called.name.split("_")


def _operand(number: Any) -> Any:
    """One number if the lanes agree, and else a tuple."""
    values = number.values if type(number) is Numbers else [number]
    if values.count(values[0]) == len(values):
        return plain_number(values[0]) if type(values[0]) not in (float, int) else values[0]
    kinds = set(map(type, values))
    is_mixed = kinds not in ({int}, {float}) and all(kind is int or issubclass(kind, float) for kind in kinds)
    return tuple(map(float, values) if is_mixed else values)


def _floats(number: Any) -> Any:
    if type(number) is not Numbers:
        return float(number)
    values = tuple(map(float, number.values))
    return values[0] if values.count(values[0]) == len(values) else values


def _kind_of(operand: Any) -> type | None:
    kind = type(operand[0] if type(operand) is tuple else operand)
    return kind if kind is float or kind is int else None


def _matmul_precision() -> Any:
    return torch.backends.cuda.matmul.fp32_precision


class Recorder:
    grown = 0
    """The operations that all tapes have gained."""

    def __init__(self, root: Operation, scope: Scope, read: Callable[["Recorder", Operation, int], Any]) -> None:
        """`read` gives the value for a parameter's so-manyth read."""
        self.last, self.scope, self._read = root, scope, read
        self.has_looked_outside = False  # at the value of a real tensor, or at an attribute of one
        self.numbers: list[Any] = []  # each one for all lanes, or a tuple with one for each
        self.captured: dict[int, Tensor] = {}  # among the numbers, these are their ids
        self.known: dict[int, Any] = {}  # the proxy for a real tensor, by its id
        self.counts: list[Count] = []
        self._reads: dict[int, int] = {}
        self._writers: tuple[Operation, dict[Value, Operation]] = root, {}
        self._precision = _matmul_precision()

    def record(self, called: Function, args: Sequence[Any], kwargs: dict[str, Any] | None) -> Any:
        numbers = self.numbers
        first = len(numbers)
        key = [called, tuple(kwargs) if kwargs else (), _is_grad_enabled(), _compat.is_any_autocast_enabled()]
        for arg in (*args, *kwargs.values()) if kwargs else args:
            kind = type(arg)
            if kind is Proxy:
                key.append(arg._value)
            elif kind is float and called.is_elementwise:
                key.append(float)
                numbers.append(arg)
            elif (
                kind in _NUMBERS and called.takes_floats and type(args[0]) is Proxy and args[0].dtype.is_floating_point
            ):
                # A weight decay of 0 is then like one of 0.1.
                key.append(float)
                numbers.append(apply(_floats, arg))
            elif issubclass(kind, Tensor) or kind is Deferred:
                del numbers[first:]
                return self._with_others(called, args, kwargs or {})
            else:
                key.append(self._encoded(arg, called))
        if not called.is_elementwise and _matmul_precision() != self._precision:
            raise Refusal("it changes the precision of matrix products")
        path = tuple(key)
        self.last = last = self.last.next.get(path) or self._extend(path, first)
        return last.returned

    def _encoded(self, arg: Any, called: Function) -> Any:
        kind = type(arg)
        if (kind is Numbers or kind is Tracked) and (called.is_elementwise or (kind is Tracked and _is_input(called))):
            number = apply(_operand, arg)
            found = ask(_kind_of, number)
            if found is not None and (called.is_elementwise or (found is float and ask(type, number) is float)):
                self.numbers.append(number)
                return found
        if kind is Numbers or kind is Tracked:
            kind = type(arg := arg.one())
        if (kind is float and _is_input(called)) or (kind is int and called.is_elementwise):
            self.numbers.append(arg)
            return kind
        if kind in _CONSTANTS or kind is int or kind is float or kind is torch.Generator:
            return Constant(kind, arg)
        if kind in (list, tuple, torch.Size, Shape, slice):
            parts = (arg.start, arg.stop, arg.step) if kind is slice else arg
            return Nested(kind if kind in (list, slice) else tuple, tuple(self._encoded(x, called) for x in parts))
        if kind is Proxy or (issubclass(kind, Tensor) and type(arg := self.proxy_for(arg)) is Proxy):
            return arg._value
        if kind is not CountProxy and type(number := plain_number(arg)) in (float, int) and number is not arg:
            return self._encoded(number, called)
        raise Refusal(f"`{called.name}` has an operand of type {kind.__name__}")

    def _with_others(self, called: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """With real tensors, counts or deferred numbers among the operands."""
        values = [self.proxy_for(x) if issubclass(type(x), Tensor) else x for x in (*args, *kwargs.values())]
        kinds = list(map(type, values))
        if not {Proxy, CountProxy, Deferred}.issuperset(kind for kind in kinds if issubclass(kind, Tensor)):
            from .stacks import on_stacks

            return on_stacks(self, called, values, list(kwargs))
        if called.is_elementwise and not any(kind is Proxy or kind is Deferred for kind in kinds):
            return self._on_counts(called, values, list(kwargs))

        in_place = called.name.endswith("_") and not called.name.endswith("__")
        keywords = [*[None] * len(args), *kwargs]
        leader = values[0] if kinds[0] is Proxy and values[0].is_floating_point() and called.is_elementwise else None
        has_elements = leader is not None and all(spec.shape for spec in leader._value.specs)
        for index, (value, keyword) in enumerate(zip(values, keywords, strict=True)):
            is_option = keyword in ("alpha", "value")
            if type(value) is Deferred:
                stays = leader is not None or (kinds[0] is CountProxy and in_place)
                wanted = torch.float64 if has_elements else values[0].dtype if stays else None
                values[index] = value.proxy.to(wanted) if stays else value.now()
            elif type(value) is not CountProxy:
                continue
            elif (in_place and index == 0) or keyword == "out":
                values[index] = self._move(value._count)
            elif is_option or (has_elements and index == 1 and called.name in _ARITHMETIC):
                values[index] = value._count.number
            elif self.scope.device.type == "cpu" or any(kind is Proxy or kind is Deferred for kind in kinds):
                values[index] = self.on_device(value._count.number, value.dtype)
            else:
                raise Refusal(f"`{called.name}` of a count cannot be recorded")
        return self.record(called, values[: len(args)], dict(zip(kwargs, values[len(args) :], strict=True)))

    def _on_counts(self, called: Function, values: list[Any], keywords: list[str]) -> Any:
        operands = [each._count if type(each) is CountProxy else each for each in values]
        same, number = None, None
        is_binary = len(values) == 2 or (keywords == ["alpha"] and len(values) == 3 and values[2] == 1)
        if is_binary and type(values[0]) is CountProxy:
            number, dtype = counts.quickly(called.name, *operands[:2]), operands[0].dtype
            same = operands[0] if called.name.endswith("_") else None
        if number is None:
            same, number, dtype = counts.compute(called, operands, keywords)
        if same is None:
            return self.count(number, dtype, None)
        same.number, same.is_changed = number, True
        return next(value for value, operand in zip(values, operands, strict=True) if operand is same)

    def count(self, number: Any, dtype: torch.dtype, source: Any) -> Any:
        key = len(self.counts), dtype
        proxy = _count_proxies.get(key)
        if proxy is None:
            proxy = _count_proxies[key] = CountProxy.made(Spec(_NO_SHAPE, (), dtype, _CPU, False), _count=Count(dtype))
        count = proxy._count
        count.number, count.is_changed, count.source, count.moved = number, False, source, None
        self.counts.append(count)
        return proxy

    def _move(self, count: Count) -> Any:
        """For a count that is about to get a value which only the run itself will know."""
        if self.scope.device.type != "cpu" or (count.source is not None and type(count.source) is not tuple):
            raise Refusal("it writes a computed value to a shared tensor, or to one on the CPU")
        if count.source is None:
            count.moved = self.on_device(count.number, count.dtype)
        else:
            owner, key = count.source
            count.moved = self.input(
                owner, ("state", key), (Spec(_NO_SHAPE, (), count.dtype, _CPU, False),) * self.scope.forms
            )
            if count.is_changed:
                count.moved.fill_(count.number)
        count.is_changed = False
        return count.moved

    def on_device(self, number: Any, dtype: torch.dtype) -> Any:
        """A new 0-d tensor beside the parameters."""
        tensor = _anchor(self.scope.device)
        if id(tensor) not in self.known:
            self.known[id(tensor)] = self.capture([tensor])
        anchor = self.known[id(tensor)]
        if type(number) in (int, float) and number == 0:
            return self.record(function(torch.zeros_like), (anchor,), {"dtype": dtype})
        return self.record(function(torch.full_like), (anchor, number), {"dtype": dtype})

    def input(self, owner: int, name: Any, specs: Specs) -> Any:
        key = INPUT, owner, name
        self.last = self.last.next.get(key) or self._source(key, (Constant(tuple, name),), specs, owner)
        return self.last.returned

    def capture(self, tensors: Sequence[Tensor]) -> Any:
        """For tensors from outside the parameters' state, which are only read: one, or one for each lane."""
        with _compat.unobserved():
            if not all(type(each) in (Tensor, torch.nn.Parameter) and each.layout == torch.strided for each in tensors):
                raise Refusal("it uses a sparse tensor or a subclass from outside its state")
            specs = list(map(spec_of, tensors))
        self.captured.update(zip(ids := tuple(map(id, tensors)), tensors, strict=True))
        self.numbers.append(ids if len(ids) > 1 else ids[0])
        key = CAPTURE, Numbers(specs).one()
        self.last = self.last.next.get(key) or self._source(key, (int,), (specs[0],) * self.scope.forms, None)
        return self.last.returned

    def proxy_for(self, tensor: Any) -> Any:
        if not issubclass(type(tensor), Proxy):
            if id(tensor) not in self.known:
                with _compat.unobserved():
                    count = (tensor.item(), tensor.dtype) if is_count(tensor) and not tensor.requires_grad else None
                self.known[id(tensor)] = self.count(*count, tensor) if count else self.capture([tensor])
                self.captured[id(tensor)] = tensor
                self.has_looked_outside |= count is not None
            tensor = self.known[id(tensor)]
        if type(tensor) is CountProxy and tensor._count.moved is not None:
            return tensor._count.moved
        return tensor

    def _new(self, key: Any, operation: Operation, first: int) -> Operation:
        """Appends it to the tape."""
        last = self.last
        operation.previous, operation.position, operation.place = last, last.position + 1, here()
        operation.numbers = range(first, len(self.numbers))
        writers = self._writers_now()
        operation.note_writes(writers)
        self._writers = operation, writers
        for value in operation.results:
            value.proxy = Proxy.made(value.specs[0], _value=value)
        last.next[key] = operation
        Recorder.grown += 1
        return operation

    def _writers_now(self) -> dict[Value, Operation]:
        if self._writers[0] is not self.last:
            self._writers = self.last, self.last.writers()
        return self._writers[1]

    def _source(self, key: Any, arguments: tuple[Any, ...], specs: Specs, owner: int | None) -> Operation:
        operation = Operation(key[0], arguments, owner=owner)
        operation.results = (Value(operation, specs, None),)
        self._new(key, operation, len(self.numbers) - (key[0] is CAPTURE))
        operation.returned = operation.results[0].proxy
        return operation

    def _using(self, called: Function, arguments: tuple[Any, ...], keywords: tuple[str, ...]) -> Operation:
        writers = self._writers_now()
        operands = {each: writers[each.base] for each in leaves(arguments) if type(each) is Value}
        return Operation(called, arguments, keywords, operands=operands)

    def _extend(self, key: tuple[Any, ...], first: int) -> Operation:
        called, keywords, has_grad_mode, has_autocast, arguments = *key[:4], key[4:]
        operation = self._using(called, arguments, keywords)
        values = list(operation.operands)
        if has_autocast:
            raise Refusal("it runs under autocast")
        if has_grad_mode and called.name not in ("data", "detach") and any(x.specs[0].requires_grad for x in values):
            raise Refusal("autograd would record it")
        numbered = tuple(rewritten(each, values.index) for each in arguments)
        effect, specs = infer(called, numbered, keywords, [each.specs for each in values], self.scope.forms)

        if effect.is_random:
            if values and (called.name not in _DRAWS_BY_SHAPE or len(values) > 1):
                raise Refusal(f"the random draw `{called.name}` depends on a tensor's values")
            blank = (Constant(Spec, None),) if values else ()
            operation = Operation(called, (*blank, *arguments[len(blank) :]), keywords, is_draw=True)
            effect = effect._replace(same_as=(None,), view_of=(None,), written=())
        elif called.name in ("matmul", "mm") and len(values) == 2 and not keywords and _is_outer_product(*values):
            operation.function = method("mul")
        operation.written = tuple(values[index] for index in effect.written)
        if any(each.base.maker.function is CAPTURE for each in operation.written):
            raise Refusal("it writes to a tensor that belongs to no one parameter")
        returned = [
            values[same] if same is not None else Value(operation, each, None if base is None else values[base].base)
            for each, same, base in zip(specs, effect.same_as, effect.view_of, strict=True)
        ]
        operation.results = tuple(each for each in returned if each.maker is operation)
        settle_owner(operation)
        self._new(key, operation, first)
        proxies = tuple(each.proxy for each in returned)
        operation.returned = effect.container(proxies) if effect.container else proxies[0] if proxies else None
        return operation

    def total(self, reduction: Function, terms: Sequence[Any]) -> Any:
        key = reduction, *(each._value for each in terms)
        if key not in self.last.next:
            operation = self._using(reduction, key[1:], ())
            operation.results = (Value(operation, terms[0]._value.specs, None),)
            settle_owner(operation)
            self._new(key, operation, len(self.numbers))
            operation.returned = operation.results[0].proxy
        self.last = self.last.next[key]
        return self.last.returned

    def read(self, proxy: Any) -> Any:
        """Its value, as `item()` gives it."""
        value = proxy._value
        if value.maker.function is CAPTURE and type(found := self.numbers[value.maker.numbers[0]]) is int:
            self.has_looked_outside = True
            with _compat.unobserved():
                return self.captured[found].item()
        key = READ, value
        if key not in self.last.next:
            operation = self._using(READ, (value,), ())
            settle_owner(operation)
            if operation.owner is None or any(spec.shape.numel() != 1 for spec in value.specs):
                raise Refusal("Python reads a value that is not one parameter's own")
            self._new(key, operation, len(self.numbers))
        self.last = read = self.last.next[key]
        assert read.owner is not None
        self._reads[read.owner] = ordinal = self._reads.get(read.owner, -1) + 1
        return self._read(self, read, ordinal)

    def _tensors_of(self, proxy: Any) -> Sequence[Tensor]:
        """Those that an input stands for; none for a tensor that the step has made."""
        maker = proxy._value.maker if type(proxy) is Proxy else None
        if maker is not None and maker.function is CAPTURE:
            found = self.numbers[maker.numbers[0]]
            return [self.captured[found[0] if type(found) is tuple else found]]
        if maker is None or maker.function is not INPUT or maker.owner is None:
            return ()
        return self.scope.tensors_of(maker.owner, maker.arguments[0].value)

    def class_of(self, proxy: Any) -> type:
        maker = proxy._value.maker if type(proxy) is Proxy else None
        if maker is None:
            return Tensor
        if "class" not in maker.found:  # a cohort's are of one class
            maker.found["class"] = next(map(type, self._tensors_of(proxy)), Tensor)
        found: type = maker.found["class"]
        return found

    def attribute(self, proxy: Any, name: str) -> Any:
        """One that the user has set on a tensor; or `grad`, where that is no input."""
        self.has_looked_outside = True
        with _compat.unobserved():
            tensors = self._tensors_of(proxy)
            values = [getattr(each, name, _ABSENT) for each in tensors] or [None if name == "grad" else _ABSENT]
        if not {bool, int, float, str, type(None), object}.issuperset(map(type, values)):
            raise Refusal(f"it uses a tensor's `{name}`")
        if (found := self.scope.of_items(values) if len(values) > 1 else values[0]) is _ABSENT:
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        return found


_ABSENT = object()


def _is_outer_product(left: Value, right: Value) -> bool:
    pairs = zip(left.specs, right.specs, strict=True)
    return all(len(a.shape) > 1 and len(b.shape) > 1 and a.shape[-1] == 1 for a, b in pairs)
