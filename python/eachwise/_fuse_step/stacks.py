"""A stack of one value from each parameter. It stays a list, so that each value stays with its parameter."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .functions import TOTALS, Function
from .proxy import CountProxy, Proxy
from .refusal import Refusal
from .tape import Spec

_REDUCTIONS = {"max": "amax", "min": "amin", "linalg_vector_norm": "norm", "linalg_norm": "norm"}
_ORDERS = {2: "norm", "fro": "norm", None: "norm", 1: "sum", float("inf"): "amax"}


class Stack(Proxy):  # type: ignore[metaclass]
    __slots__ = ("_terms",)
    _terms: Sequence[Any]
    is_deferrable = False

    def _measure(self, name: str, of_shape: Callable[[torch.Size], Any]) -> Any:
        return of_shape(self.size())

    def size(self, dim: Any = None) -> Any:
        shape = torch.Size([len(self._terms)])
        return shape if dim is None else shape[dim]

    def _detached(self, name: str) -> Any:
        return self

    def __iter__(self) -> Iterator[Any]:
        return iter(self._terms)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise Refusal("this use of a stack of the parameters' values cannot be recorded")


def _stack_of(terms: Sequence[Any]) -> Any:
    """Kept with its last term's operation, as the proxies of tensors are."""
    last = terms[-1]
    found, key = last._value.maker.found, tuple(each._value for each in terms)
    if key not in found:
        found[key] = Stack.made(Spec(torch.Size([len(terms)]), (1,), last.dtype, last.device, False), _terms=terms)
    return found[key]


def stacked(recorder: Any, tensors: Sequence[Any]) -> Any:
    """None unless they are single values of one dtype."""
    terms = list(map(recorder.proxy_for, tensors))
    if not all(
        type(each) is Proxy and not each._value.specs[0].shape and each.dtype is terms[0].dtype for each in terms
    ):
        return None
    return _stack_of([each.clone() for each in terms]) if terms else None


def on_stacks(recorder: Any, called: Function, values: list[Any], keywords: list[str]) -> Any:
    positional, terms = len(values) - len(keywords), next(each for each in values if type(each) is Stack)._terms
    if called.is_elementwise and all(
        len(each._terms) == len(terms)
        if type(each) is Stack
        # In the stack's own dtype, a 0-d tensor promotes a 0-d term as it would the stack.
        else type(each) not in (Proxy, CountProxy) or (not each.shape and each.dtype is terms[0].dtype)
        for each in values
    ):
        rows = ([each._terms[at] if type(each) is Stack else each for each in values] for at in range(len(terms)))
        results = [
            recorder.record(called, row[:positional], dict(zip(keywords, row[positional:], strict=True)))
            for row in rows
        ]
        return _stack_of(results)

    options = [each for each in values[1:] if each is not None and each is not False]
    name = _REDUCTIONS.get(called.name, called.name)
    if type(values[0]) is Stack and not any(isinstance(each, Tensor) for each in options):
        if name == "unbind" and options in ([], [0]):
            return tuple(terms)
        if name == "__getitem__" and type(values[1]) is int:
            return terms[values[1]]
        if name == "norm" and len(options) < 2 and set(keywords) <= {"p", "ord", "dim", "keepdim", "out", "dtype"}:
            is_order = not options or (values[1] is options[0] and (positional > 1 or keywords[0] in ("p", "ord")))
            if is_order and (reduction := _ORDERS.get(options[0] if options else None)):
                return recorder.total(TOTALS[reduction], [each.abs() for each in terms])
        elif name in TOTALS and not options and terms[0].is_floating_point():
            return recorder.total(TOTALS[name], terms)
    raise Refusal(f"`{called.name}` of a stack of the parameters' values cannot be recorded")
