"""Finds what a function that is said to be pure takes from outside, as far as its code shows that."""

import dis
import enum
import inspect
import numbers
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

_CONSTANTS = (type(None), type(...), numbers.Number, str, bytes, range, slice, enum.Enum, torch.dtype, torch.device)
_CHANGING_MODULES = ("datetime", "numpy.random", "random", "secrets", "time")


def is_constant(value: Any) -> bool:
    """A callable counts as one. Tensors that it uses are found while it is traced."""
    if isinstance(value, (tuple, frozenset)):
        return all(map(is_constant, value))
    return isinstance(value, (*_CONSTANTS, types.ModuleType, torch.finfo, torch.iinfo)) or callable(value)


def _is_changing(value: Any) -> bool:
    owner = getattr(value, "__self__", value) if inspect.isroutine(value) else value
    module = owner.__name__ if inspect.ismodule(owner) else type(owner).__module__
    return any(module == each or module.startswith(each + ".") for each in _CHANGING_MODULES)


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _instructions(inner)


def _problems(function: types.FunctionType, seen: set[Any]) -> Iterator[str]:
    seen.add(function)
    closure, value = inspect.getclosurevars(function).nonlocals, None
    for each in _instructions(function.__code__):
        scope = function.__globals__ if each.opname.endswith("_GLOBAL") else closure if "DEREF" in each.opname else {}
        if each.opname in ("LOAD_ATTR", "LOAD_METHOD") and inspect.ismodule(value):
            value = vars(value).get(each.argval)
            if _is_changing(value):
                yield f"uses `{each.argval}`, which changes from call to call"
            continue
        value = scope.get(each.argval) if scope else None
        if each.opname == "STORE_GLOBAL" or (each.opname == "STORE_DEREF" and each.argval in closure):
            yield f"assigns to `{each.argval}`"
        elif _is_changing(value):
            yield f"uses `{each.argval}`, which changes from call to call"
        elif not is_constant(value):
            yield f"reads the {type(value).__name__} `{each.argval}`, which may change"
        # Helpers from other files are not followed: a library's own caches and loggers would count against them.
        elif inspect.isfunction(value) and value.__globals__ is function.__globals__ and value not in seen:
            yield from _problems(value, seen)


def check_pure(name: str, function: Callable[..., Any], way_out: str) -> None:
    function = inspect.unwrap(getattr(function, "func", function))
    function = getattr(function, "__func__", function)
    if inspect.isfunction(function) and (problem := next(_problems(function, set()), None)):
        raise TypeError(f"{name}: it is said to be pure, but {problem}: {way_out}")
