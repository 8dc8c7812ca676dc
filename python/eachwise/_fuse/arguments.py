"""Sorts a call's arguments into lists, which have an entry for each item, and the values that all items share."""

import contextlib
import enum
import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from .._binding import MOST_ITEMS
from .._keyed import is_keyed
from .._trace.parts import Arguments
from .._trace.per_item import holds_tensors, plain_number

_AS_THEY_ARE = (float, int, bool, type(None), str)
_NEVER_LISTS = (Tensor, Mapping, str, bytes, enum.Enum)


def is_list(value: Any) -> bool:
    if isinstance(value, torch.nn.Module):
        return isinstance(value, torch.nn.ParameterList)
    return isinstance(value, Iterable) and not isinstance(value, _NEVER_LISTS) and getattr(value, "ndim", 1) > 0


class _Names(dict[int | str, str]):
    """Of arguments, by position or keyword."""

    def __missing__(self, key: int | str) -> str:
        return key if isinstance(key, str) else f"args[{key}]"


class Signature:
    """A function's names, for messages."""

    def __init__(self, function: Callable[..., Any]) -> None:
        named = getattr(function, "func", function)  # through functools.partial
        self.name = ascii(str(getattr(named, "__name__", type(named).__name__)))[1:-1]
        self.names = _Names()
        with contextlib.suppress(ValueError):  # PyTorch's built-in functions have no signature
            parameters = inspect.signature(function).parameters.values()
            self.names.update(enumerate(each.name for each in parameters if each.kind < each.VAR_POSITIONAL))

    def sort(self, arguments: Arguments) -> tuple[Arguments, int | None, bool]:
        """Makes a tuple of each list. Also gives the number of items or None, and whether a dict has tensors."""
        lists: dict[int, tuple[Any, ...]] = {}  # by the given object's id, since an iterator may be given twice
        leader, has_dicts = None, False
        for key, value in arguments.items():
            if type(value) in _AS_THEY_ARE:
                continue
            if type(value) is Tensor or (type(value) is not list and not is_list(value)):
                arguments[key] = plain_number(value) if type(value).__module__ == "numpy" else value
                has_dicts = has_dicts or (type(value) is not Tensor and is_keyed(value))
                continue
            if id(value) not in lists:
                lists[id(value)] = self._listed(key, value)
            arguments[key] = listed = lists[id(value)]
            leader = key if leader is None else leader
            if len(listed) != len(arguments[leader]):
                raise RuntimeError(
                    f"{self.name}: {self.names[key]} has {len(listed)} items, but {self.names[leader]} has "
                    f"{len(arguments[leader])}; a list or tuple holds one tensor or one number for each item"
                )
        return arguments, None if leader is None else len(arguments[leader]), has_dicts

    def check_tensors(self, arguments: Arguments) -> None:
        """The binding does this faster, but only after the function has run."""
        for key, value in arguments.items():
            for position, each in enumerate(value if holds_tensors(value) else ()):
                if not isinstance(each, Tensor):
                    place = f"{self.names[key]}[{position}]"
                    raise TypeError(f"{self.name}: {place} must be a tensor, not {type(each).__name__}") from None

    def _listed(self, key: int | str, given: Iterable[Any]) -> tuple[Any, ...]:
        listed = tuple(given if type(given) is list else itertools.islice(given, MOST_ITEMS + 1))
        if not 0 < len(listed) <= MOST_ITEMS:
            raise RuntimeError(f"{self.name}: {self.names[key]} must have from 1 to {MOST_ITEMS:,} items")
        if isinstance(listed[0], Tensor) or {float, int}.issuperset(map(type, listed)):
            return listed  # the binding checks the rest of the tensors
        numbers = tuple(map(plain_number, listed))
        for position, value in enumerate(numbers):
            if not isinstance(value, (int, float, complex)):
                culprit = 0 if isinstance(value, Tensor) else position
                raise TypeError(
                    f"{self.name}: {self.names[key]}[{culprit}] is {type(listed[culprit]).__name__}, "
                    "but a list must hold only tensors or only numbers"
                )
        return numbers
