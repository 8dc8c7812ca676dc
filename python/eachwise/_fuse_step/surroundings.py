"""What a step's code can reach besides its parameters, groups and state: globals, closures, classes and attributes.

A step is recorded several times, and on other parameters than the real ones, so it must change none of that. What it
names is found in its bytecode, and is compared before and after.
"""

import builtins
import collections
import contextlib
import dis
import enum
import functools
import logging
import operator
import random
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import torch
from torch import Tensor

from .._trace.per_item import Numbers
from .cohorts import PLAIN
from .contents import Varied
from .deferred import LIFTED
from .refusal import Refusal, place_of

_ABSENT = object()
_FIXED = PLAIN | {Numbers, Varied}
_MOST_WATCHED = 20_000
_LIBRARIES = frozenset({"torch", "numpy", "eachwise", *sys.stdlib_module_names})
# Calls of these have effects that cannot be taken back.
_WITH_EFFECTS = ("random", "numpy.random", "torch.random", "torch.cuda.random", "torch.distributed.distributed_c10d")
_INERT = (Tensor, torch.Generator, enum.Enum, frozenset, range, float, int, str, types.ModuleType, type)
_INERT_MODULES = frozenset({"typing", "types", "re", "torch", "__future__", "abc", "_abc", "pathlib", "fractions"})


def _module_of(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, types.FunctionType):  # functools.wraps changes `__module__`
        return str(value.__globals__.get("__name__"))
    owner = getattr(value, "__self__", None) if isinstance(value, (types.BuiltinMethodType, types.MethodType)) else None
    if owner is not None:
        return _module_of(owner)
    return str(getattr(value, "__module__", "")) if isinstance(value, type) else type(value).__module__


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES and not module.startswith("torch.optim")


class _Tripwire:
    """For `print` and for loggers, which most steps name only on paths that they rarely take."""

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise Refusal("it prints or logs")

    __getattr__ = __call__


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _codes(constant) if isinstance(constant, types.CodeType) else ()


@functools.lru_cache(maxsize=1024)
def _names_in(code: types.CodeType) -> tuple[frozenset[str], frozenset[str], bool]:
    """The globals that it names; all else that may be an attribute's name; and whether it catches everything."""
    global_names, others, catches_all = set(), set(), False
    for each in _codes(code):
        others |= {*each.co_names, *(text for text in each.co_consts if type(text) is str)}
        last = ""
        for instruction in dis.get_instructions(each):
            if instruction.opname.endswith("_GLOBAL"):
                global_names.add(instruction.argval)
            catches_all |= (last, instruction.opname) == ("PUSH_EXC_INFO", "POP_TOP")
            last = instruction.opname
    return frozenset(global_names), frozenset(others), catches_all or "BaseException" in global_names


class Reach:
    """Of some functions, and all that they call."""

    def __init__(self, functions: Iterable[Any], owner: type | None = None) -> None:
        self.names: set[str] = set()
        self.globals: list[tuple[dict[str, Any], str]] = []  # those that hold data, or may come to
        self.cells: list[types.CellType] = []
        self.classes: list[type] = []
        self.replaced: list[tuple[dict[str, Any], str, Any, Any]] = []  # with the original, and what replaces it
        self.compiles = False
        self.refusal: Refusal | None = None
        self._seen: dict[Any, Any] = {}
        self._spaces: list[Any] = []  # classes and modules, whose members count once they are named
        for each in (*functions, owner):
            self._add(each, frozenset(), None)
        size = -1
        while size != (size := len(self._seen)):
            for space in list(self._spaces):
                for name in sorted(self.names.intersection(vars(space))):
                    if isinstance(space, type):
                        self._add(vars(space)[name], frozenset(), None)
                    else:
                        self._add_global(vars(space), name, frozenset(), None)
        del self._seen, self._spaces

    def _is_new(self, key: Any, value: Any) -> bool:
        is_new, self._seen[key] = key not in self._seen, value
        return is_new

    def _refuse(self, reason: str, code: types.CodeType | None) -> None:
        self.refusal = self.refusal or Refusal(reason, place_of(code) if code else "")

    def _add_global(self, space: dict[str, Any], name: str, named: frozenset[str], code: Any) -> None:
        value = space.get(name, vars(builtins).get(name))
        is_code = self._add(value, named, code)
        if not self._is_new((id(space), name), space):
            return
        is_output = value is builtins.print or isinstance(value, logging.Logger)
        if replacement := [_Tripwire()] if is_output else [LIFTED[id(value)]] if id(value) in LIFTED else []:
            self.replaced.append((space, name, space.get(name, _ABSENT), replacement[0]))
        elif value is builtins.open:
            self._refuse("it opens a file", code)
        elif not is_code and not str(space.get("__name__")).startswith("torch."):
            self.globals.append((space, name))

    def _add(self, value: Any, named: frozenset[str], code: types.CodeType | None) -> bool:
        """Says whether it is code, and not data. `named` has the names in `code`, which has led here."""
        module = _module_of(value)
        if isinstance(value, types.ModuleType) and _is_library(module):
            for name in named.intersection(vars(value)):
                if self._is_new((id(value), name, code), value):
                    self._add(vars(value)[name], named, code)
            return True
        is_callable = isinstance(value, (types.FunctionType, types.BuiltinFunctionType, types.MethodType))
        if is_callable and module.startswith(_WITH_EFFECTS) and not value.__name__.startswith(("get_", "is_", "_")):
            self._refuse(f"it calls `{value.__name__}`, which has effects of its own", code)
        if isinstance(value, (staticmethod, classmethod, property)):
            return self._add(value.fget if isinstance(value, property) else value.__func__, named, code)
        if isinstance(value, types.FunctionType):
            if self._is_new(id(value), value):
                self._add_function(value, _is_library(module))
        elif isinstance(value, (type, types.ModuleType)):
            for each in value.__mro__ if isinstance(value, type) else [value]:
                if not _is_library(_module_of(each)) and self._is_new(id(each), each):
                    self._spaces.append(each)
                    if isinstance(each, type) and not each.__module__.startswith("torch."):
                        self.classes.append(each)
                    self._add(vars(each).get("__call__"), named, code)
        else:
            return isinstance(value, types.BuiltinFunctionType) and isinstance(
                value.__self__, (types.ModuleType, type(None))
            )
        return True

    def _add_function(self, function: types.FunctionType, is_library: bool) -> None:
        self.compiles |= hasattr(function, "get_compiler_config")
        code = function.__code__
        if is_library:  # such as a decorator's wrapper
            self._add(getattr(function, "__wrapped__", None), frozenset(), None)
            return
        global_names, named, catches_all = _names_in(code)
        self.names |= named
        if catches_all:
            self._refuse("it catches every exception", code)
        for name in sorted(global_names):
            self._add_global(function.__globals__, name, named, code)
        for name in named.intersection(sys.modules) - global_names:  # imported inside the function
            if name in code.co_varnames:
                self._add(sys.modules[name], named, code)
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        own = [types.CellType(each) for each in (*defaults, vars(function) or None) if type(each) not in PLAIN]
        for cell in (*(function.__closure__ or ()), *own):
            if not self._add(_content(cell), named, code) and not _module_of(function).startswith("torch."):
                self.cells.append(cell)

    @contextlib.contextmanager
    def replacing(self) -> Iterator[None]:
        """The replacements do for other threads what the originals do."""
        replaced = [each for each in self.replaced if each[0].get(each[1], _ABSENT) is each[2]]
        try:
            for space, name, _, replacement in replaced:
                space[name] = replacement
            with torch.compiler.set_stance("force_eager") if self.compiles else contextlib.nullcontext():
                yield
        finally:
            for space, name, original, _ in replaced:
                _assign(space, name, original)


def _content(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _assign(space: dict[str, Any], name: str, value: Any) -> None:
    if value is _ABSENT:
        space.pop(name, None)
    else:
        space[name] = value


_reaches: weakref.WeakKeyDictionary[Any, Reach] = weakref.WeakKeyDictionary()


def _members(container: Any) -> list[Any]:
    if isinstance(container, type):
        container = vars(container)
    elif isinstance(container, types.CellType):
        return [_content(container)]
    return [*container, *container.values()] if isinstance(container, (dict, types.MappingProxyType)) else [*container]


def _restore(container: Any, members: list[Any]) -> None:
    pairs = list(zip(members, members[len(members) // 2 :], strict=False))
    if isinstance(container, types.CellType):
        container.cell_contents = members[0]
    elif isinstance(container, type):
        for name in vars(container).keys() - dict(pairs).keys():
            delattr(container, name)
        for name, value in pairs:
            if vars(container).get(name, _ABSENT) is not value:
                setattr(container, name, value)
    else:
        container.clear()
        if isinstance(container, dict):
            for key, value in pairs:
                container[key] = value
        else:
            (container.update if isinstance(container, set) else container.extend)(members)


class Watch:
    """A copy of all that is in reach, for the length of one step's recording."""

    def __init__(self, reach: Reach, optimizer: Any, place: str) -> None:
        # The step must reach these only through its shadow.
        self._own = {id(optimizer.state), id(optimizer.param_groups), *map(id, optimizer.param_groups)}
        self._place, self._names = place, reach.names
        self._copies: list[tuple[Any, list[Any]]] = []
        self._globals: list[tuple[dict[str, Any], str, Any]] = []
        self._seen: set[int] = set()
        self._size = 0
        self._add_reach(reach)

    def _add_reach(self, reach: Reach) -> None:
        if reach.refusal is not None:
            raise Refusal(reach.refusal.reason, reach.refusal.place or self._place)
        self._globals += (found := [(space, name, space.get(name, _ABSENT)) for space, name in reach.globals])
        self._copies += [(each, _members(each)) for each in (*reach.classes, *reach.cells)]
        self.add([value for _, _, value in found] + list(map(_content, reach.cells)))
        for each in reach.classes:
            named = map(vars(each).get, reach.names.intersection(vars(each)))
            self.add([value for value in named if not hasattr(type(value), "__get__")])

    def add_attributes(self, attributes: dict[str, Any], shadow: Any) -> None:
        """Those that the code names, unless it looks at all of them."""
        self._seen.add(id(shadow))
        is_general = not self._names.isdisjoint(("__dict__", "vars"))
        self.add(attributes.values() if is_general else map(attributes.get, self._names.intersection(attributes)))

    def add_options(self, values: Iterable[Any]) -> None:
        """Of a cohort's groups."""
        for value in values:
            if type(value) is tuple:
                self.add_options(value)
            elif type(value) not in _FIXED:
                self.add([value])

    def add(self, values: Iterable[Any]) -> None:
        for value in values:
            if type(value) not in PLAIN and id(value) not in self._seen:
                self._seen.add(id(value))
                self._add_object(value)

    def _add_object(self, value: Any) -> None:
        if isinstance(value, (tuple, list, dict, set, collections.deque)):
            members = _members(value)
            self._size += len(members)
            if not isinstance(value, tuple):
                if id(value) in self._own:
                    raise Refusal("it reaches its groups or state under a second name", self._place)
                self._copies.append((value, members))
            if self._size > _MOST_WATCHED:
                raise Refusal("it reaches too many Python objects to watch", self._place)
            if not PLAIN.issuperset(map(type, members)):
                if isinstance(value, (dict, set)) and any(isinstance(key, Tensor) for key in value):
                    raise Refusal("it has a dict or set of tensors besides its state", self._place)
                self.add(members)
        elif isinstance(value, (types.MethodType, types.BuiltinMethodType)):
            self.add([value.__self__, getattr(value, "__func__", None)])
        elif isinstance(value, functools.partial):
            self.add([value.func, value.args, value.keywords])
        elif isinstance(value, weakref.ref):
            self.add([value()])
        elif isinstance(value, types.FunctionType):
            self._add_code(value)
        elif not (isinstance(value, _INERT) or type(value) is object or _is_inert(type(value))):
            is_opaque = not hasattr(value, "__dict__") or hasattr(value, "__next__")
            if is_opaque or isinstance(value, (random.Random, torch.optim.Optimizer, torch.nn.Module, logging.Logger)):
                raise Refusal(f"it uses a {type(value).__name__}, whose changes could not be taken back", self._place)
            self._add_code(type(value))
            self.add([vars(value)])

    def _add_code(self, code: Any) -> None:
        self._add_reach(_reaches.get(code) or _reaches.setdefault(code, Reach([code])))

    def undo_changes(self) -> bool:
        """Says whether there were any."""
        has_changed = False
        for space, name, value in self._globals:
            if space.get(name, _ABSENT) is not value:
                has_changed = True
                _assign(space, name, value)
        for container, before in self._copies:
            after = _members(container)
            if len(after) != len(before) or not all(map(operator.is_, before, after)):
                has_changed = True
                _restore(container, before)
        return has_changed


def _is_inert(kind: type) -> bool:
    if kind.__module__ == "numpy":
        return kind.__name__ != "ndarray"
    return (
        kind.__module__ in _INERT_MODULES and kind is not types.SimpleNamespace or kind.__name__ == "_lru_cache_wrapper"
    )
