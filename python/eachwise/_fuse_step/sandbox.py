"""Sees to it that recording a step leaves no mark.

A step is recorded several times, and on other parameters than the real ones, so it must change nothing in its reach.
All of that is copied before, and compared after.
"""

import collections
import contextlib
import enum
import functools
import logging
import operator
import os
import random
import threading
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import torch
from torch import Tensor

from .. import _compat
from .._trace.per_item import Numbers
from .cohorts import PLAIN
from .contents import Varied
from .reach import ABSENT, Reach, assign, content, is_unsteady
from .refusal import Refusal

_FIXED = PLAIN | {Numbers, Varied}
_WITHOUT_IDS = PLAIN - {int}
_LEAST_ID = 2**40
_MOST_REACHES = 64
_MOST_WATCHED = 20_000
_INERT = (torch.Generator, enum.Enum, range, float, int, str)
_INERT_MODULES = frozenset({"typing", "types", "re", "torch", "__future__", "abc", "_abc", "pathlib", "fractions"})


class _Unnamed:
    def _refuse(self, *_: Any) -> NoReturn:
        raise Refusal("it uses an attribute by a name that it computes")

    __class__ = property(_refuse)
    __getattr__ = __bool__ = __eq__ = __len__ = __iter__ = __getitem__ = __setitem__ = __call__ = _refuse


_UNNAMED = _Unnamed()
_NO_HOOKS: Any = types.MappingProxyType({})


class Reaches:
    """Each is kept until some of its code is replaced."""

    def __init__(self) -> None:
        self._known: dict[Any, Reach] = {}

    def of(self, code: Any, owner: type | None = None) -> Reach:
        """If `code` is a class or a module, all its members count."""
        found = self._known.get(code)
        if found is None or not is_as_noted(found.code):
            if len(self._known) >= _MOST_REACHES:
                self._known.clear()
            members = () if isinstance(code, types.FunctionType) else dir(code)
            names = [name for name in members if name == "__call__" or not name.startswith("__")]
            found = self._known[code] = Reach([code], owner, names)
        return found


def _members(container: Any) -> list[Any]:
    if isinstance(container, type):
        container = vars(container)
    elif isinstance(container, types.CellType):
        return [content(container)]
    return [*container, *container.values()] if isinstance(container, (dict, types.MappingProxyType)) else [*container]


def _restore(container: Any, members: list[Any]) -> None:
    pairs = list(zip(members, members[len(members) // 2 :], strict=False))
    if isinstance(container, types.CellType):
        container.cell_contents = members[0]
    elif isinstance(container, type):
        for name in vars(container).keys() - dict(pairs).keys():
            delattr(container, name)
        for name, value in pairs:
            if vars(container).get(name, ABSENT) is not value:
                setattr(container, name, value)
    else:
        container.clear()
        if isinstance(container, dict):
            for key, value in pairs:
                container[key] = value
        else:
            (container.update if isinstance(container, set) else container.extend)(members)


def is_as_noted(entries: Iterable[tuple[Any, str, Any]]) -> bool:
    return all([space.get(name, ABSENT) is value for space, name, value in entries])


class Watch:
    """A copy of all that is in reach, for the length of one step's recording."""

    def __init__(self, reach: Reach, reaches: Reaches, optimizer: Any, place: str, is_trusted: bool) -> None:
        self._reaches, self._is_trusted = reaches, is_trusted
        # The step must reach these only through its shadow.
        self._own = {id(optimizer.state), id(optimizer.param_groups), *map(id, optimizer.param_groups)}
        self._place, self._names = place, set[str]()
        self._copies: list[tuple[Any, list[Any]]] = []
        self._globals: list[tuple[dict[str, Any], str, Any]] = []
        self._code: list[tuple[Any, str, Any]] = []
        self._seen: set[int] = set()
        self._codes: set[int] = set()
        self._size = 0
        self.is_volatile = False
        # Of the parameters in reach, and numbers that may be ids. Only a check shows what a step makes of them.
        self.identities: frozenset[int] = frozenset()
        self._add_reach(reach)

    def _add_reach(self, reach: Reach) -> None:
        if reach.refusal is not None:
            raise Refusal(reach.refusal.reason, reach.refusal.place or self._place)
        self.is_volatile |= reach.is_volatile
        self._names |= reach.names
        self._code += reach.code
        self._globals += (found := [(space, name, space.get(name, ABSENT)) for space, name in reach.globals])
        self._copies += [(each, _members(each)) for each in (*reach.classes, *reach.cells)]
        held = (each for each in map(content, reach.cells) if not isinstance(each, (types.FunctionType, type)))
        self.add([*(value for _, _, value in found), *held])
        for each in reach.classes:
            named = map(vars(each).get, reach.names.intersection(vars(each)))
            self.add([value for value in named if not hasattr(type(value), "__get__")])

    def add_attributes(self, attributes: dict[str, Any], shadow: Any) -> None:
        self._seen |= {id(shadow), id(_UNNAMED), id(_NO_HOOKS)}
        self.add(attributes.values())

    def add_options(self, group: dict[str, Any]) -> None:
        """Of a cohort's groups."""
        pending = [group[key] for key in self._names.intersection(group)] if self._is_trusted else [*group.values()]
        for value in pending:
            if type(value) is tuple:
                pending += value
            elif type(value) not in _FIXED:
                self.add([value])

    def add(self, values: Iterable[Any]) -> None:
        for value in values:
            if type(value) is int and value >= _LEAST_ID:
                self.identities |= {value}
            elif type(value) not in PLAIN and id(value) not in self._seen:
                self._seen.add(id(value))
                self._add_object(value)

    def _add_object(self, value: Any) -> None:
        if isinstance(value, (tuple, frozenset, list, dict, set, collections.deque)):
            members = _members(value)
            self._size += len(members)
            if not isinstance(value, (tuple, frozenset)):
                if id(value) in self._own:
                    raise Refusal("it reaches its groups or state under a second name", self._place)
                self._copies.append((value, members))
            if self._size > _MOST_WATCHED:
                raise Refusal("it reaches too many Python objects to watch", self._place)
            if not _WITHOUT_IDS.issuperset(map(type, members)):
                if isinstance(value, (dict, set, frozenset)) and any(isinstance(key, Tensor) for key in value):
                    raise Refusal("it has a dict or set of tensors besides its state", self._place)
                self.add(members)
        elif isinstance(value, (types.MethodType, types.BuiltinMethodType)):
            self.add([value.__self__, getattr(value, "__func__", None)])
        elif isinstance(value, Tensor):
            self.identities |= {id(value)} if value.requires_grad else set()
        elif isinstance(value, functools.partial):
            self.add([value.func, value.args, value.keywords])
        elif isinstance(value, weakref.ref):
            self.add([value()])
        elif isinstance(value, (types.FunctionType, type, types.ModuleType)):
            self._add_code(value)
        elif not (isinstance(value, _INERT) or type(value) is object or _is_inert(type(value))):
            is_opaque = not hasattr(value, "__dict__") or hasattr(value, "__next__") or hasattr(value, "cache_info")
            if is_opaque or isinstance(value, (random.Random, torch.optim.Optimizer, torch.nn.Module, logging.Logger)):
                raise Refusal(f"it uses a {type(value).__name__}, whose changes could not be taken back", self._place)
            self._add_code(type(value))
            self.add([vars(value)])

    def _add_code(self, code: Any) -> None:
        """Of a class or a module, all members count."""
        if id(code) in self._codes:
            return
        self._codes.add(id(code))
        self.is_volatile |= is_unsteady(code)
        self._add_reach(self._reaches.of(code))

    def is_current(self) -> bool:
        for container, before in self._copies:
            after = _members(container)
            if len(after) != len(before) or not all(map(operator.is_, before, after)):
                return False
        return is_as_noted(self._globals) and is_as_noted(self._code)

    def take_entries(self) -> list[tuple[Any, Any, Any]]:
        """The entries of lists and dicts that have been replaced, which get their old values back."""
        found = []
        for container, before in self._copies:
            if type(container) not in (list, dict) or len(after := _members(container)) != len(before):
                continue
            if all(map(operator.is_, before, after)):
                continue
            keys = range(len(before)) if type(container) is list else before[: len(before) // 2]
            first = len(before) - len(keys)
            if all(map(operator.is_, before[:first], after)):
                changes = zip(keys, before[first:], after[first:], strict=True)
                found += [(container, key, new) for key, old, new in changes if new is not old]
                _restore(container, before)
        return found

    def undo_changes(self) -> None:
        for space, name, value in self._globals:
            assign(space, name, value)
        for container, before in self._copies:
            after = _members(container)
            if len(after) != len(before) or not all(map(operator.is_, before, after)):
                _restore(container, before)


def _is_inert(kind: type) -> bool:
    if kind.__module__ == "numpy":
        return kind.__name__ != "ndarray"
    return kind.__module__ in _INERT_MODULES and kind is not types.SimpleNamespace


_lock = threading.RLock()


def _renew_lock() -> None:
    """A forked child lacks the thread that may have held it."""
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


class Sandbox:
    """A context that is opened when the step's code is first to run in it, which in most steps is never."""

    def __init__(self, step: Callable[..., Any], kind: type, place: str, is_trusted: bool) -> None:
        self.shadow: Any = object.__new__(kind)
        self.is_trusted = is_trusted
        self._step, self._kind, self._place = step, kind, place
        self._reaches = Reaches()
        self._names = self._reaches.of(step, kind).names
        self._open: tuple[Watch, contextlib.ExitStack] | None = None

    def attributes_of(self, optimizer: Any) -> dict[str, Any]:
        """For the shadow: without groups and state, and without the objects that the step's code does not name."""
        attributes = dict(vars(optimizer))
        for name in ("state", "param_groups", "step"):  # a scheduler sets the last
            attributes.pop(name, None)
        for name, value in attributes.items():
            if type(value) in PLAIN:
                continue
            if name in _compat.STEP_HOOKS:
                attributes[name] = _NO_HOOKS
            elif name not in self._names:
                attributes[name] = _UNNAMED
            elif type(value) is types.MethodType and value.__self__ is optimizer:
                attributes[name] = types.MethodType(value.__func__, self.shadow)
        return attributes

    def open(self, optimizer: Any, attributes: dict[str, Any]) -> Watch:
        if self._open is None:
            with contextlib.ExitStack() as stack:
                stack.enter_context(_lock)
                reach = self._reaches.of(self._step, self._kind)
                self._names = reach.names
                watch = Watch(reach, self._reaches, optimizer, self._place, self.is_trusted)
                watch.add_attributes(attributes, self.shadow)
                stack.enter_context(reach.replacing())
                self._open = watch, stack.pop_all()
        return self._open[0]

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: Any) -> None:
        if self._open is not None:
            (watch, stack), self._open = self._open, None
            with stack:
                if not watch.is_current():
                    watch.undo_changes()
                    raise Refusal("it changes a list, a global or another object besides its state", self._place)
