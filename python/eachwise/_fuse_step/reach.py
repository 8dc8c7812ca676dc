"""What a step's code can reach besides its parameters, groups and state: globals, closures, classes and other code.

It is found from the names in the bytecode, so it errs on the side of too much.
"""

import builtins
import contextlib
import dis
import functools
import io
import logging
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import torch

from .cohorts import PLAIN
from .deferred import LIFTED
from .refusal import Refusal, place_of

ABSENT = object()
_CACHED = type(functools.cache(print))
_LIBRARIES = frozenset({"torch", "numpy", "eachwise", *sys.stdlib_module_names})
# Calls of these have effects that cannot be taken back.
_WITH_EFFECTS = (
    "logging",
    "subprocess",
    "torch.serialization",
    "random",
    "numpy.random",
    "torch.random",
    "torch.cuda.random",
    "torch.distributed.distributed_c10d",
)
_STEADY = frozenset(
    """builtins collections contextlib copy dataclasses enum functools _functools itertools logging math numbers numpy
    operator _operator torch types typing warnings _warnings eachwise abc""".split()
)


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


def is_unsteady(value: Any) -> bool:
    """Whether it is a library's, and may tell something that changes by itself, such as the time."""
    module = _module_of(value)
    return _is_library(module) and (module.partition(".")[0] not in _STEADY or module == "torch.cuda.memory")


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

    def __init__(self, functions: Iterable[Any], owner: Any = None, names: Iterable[str] = ()) -> None:
        """Of the class or module `owner`, the members count that have one of the names, or that some code names."""
        self.names = set(names)
        self.code: list[tuple[Any, str, Any]] = []  # where its functions, classes and modules were found
        self.globals: list[tuple[dict[str, Any], str]] = []  # those that hold data, or may come to
        self.cells: list[types.CellType] = []
        self.classes: list[type] = []
        self.replaced: list[tuple[dict[str, Any], str, Any, Any]] = []  # with the original, and what replaces it
        self.compiles = False
        self.is_volatile = False  # it names something that `is_unsteady`
        self.refusal: Refusal | None = None
        self._seen: dict[Any, Any] = {}
        self._spaces: list[Any] = []  # classes and modules, whose members count once they are named
        for each in (*functions, owner):
            self._add(each, frozenset(), None)
        size = -1
        while size != (size := len(self._seen)):
            for space in list(self._spaces):
                for name in sorted(self.names.intersection(vars(space))):
                    if not isinstance(space, type):
                        self._add_global(vars(space), name, frozenset(), None)
                    elif self._is_new((id(space), name), space) and self._add(vars(space)[name], frozenset(), None):
                        self.code.append((vars(space), name, vars(space)[name]))
        del self._seen, self._spaces

    def _is_new(self, key: Any, value: Any) -> bool:
        is_new, self._seen[key] = key not in self._seen, value
        return is_new

    def _refuse(self, reason: str, code: types.CodeType | None) -> None:
        self.refusal = self.refusal or Refusal(reason, place_of(code) if code else "")

    def _add_global(self, space: dict[str, Any], name: str, named: frozenset[str], code: Any) -> None:
        value: Any = space.get(name, vars(builtins).get(name))
        is_cached = type(value) is _CACHED  # its cache must not keep a proxy
        is_output = value is builtins.print or value is logging or isinstance(value, logging.Logger)
        is_code = is_output or self._add(value.__wrapped__ if is_cached else value, named, code)
        if not self._is_new((id(space), name), space):
            return
        if is_cached or is_output or id(value) in LIFTED:
            replacement = value.__wrapped__ if is_cached else _Tripwire() if is_output else LIFTED[id(value)]
            self.replaced.append((space, name, space.get(name, ABSENT), replacement))
        elif value is builtins.open:
            self._refuse("it opens a file", code)
        elif is_code:
            self.code += [(space, name, value)] if name in space else []
        elif not str(space.get("__name__")).startswith("torch."):
            self.globals.append((space, name))

    def _add(self, value: Any, named: frozenset[str], code: types.CodeType | None) -> bool:
        """Says whether it is code, and not data. `named` has the names in `code`, which has led here."""
        module = _module_of(value)
        self.is_volatile |= code is not None and is_unsteady(value)
        if isinstance(value, types.ModuleType) and _is_library(module):
            for name in named.intersection(vars(value)):
                if self._is_new((id(value), name, code), value):
                    self._add(vars(value)[name], named, code)
            return True
        is_callable = isinstance(value, (types.FunctionType, types.BuiltinFunctionType, types.MethodType))
        if is_callable and module.startswith(_WITH_EFFECTS) and not value.__name__.startswith(("get_", "is_", "_")):
            self._refuse(f"it calls `{value.__name__}`, which has effects of its own", code)
        if isinstance(value, io.IOBase):
            self._refuse("it writes to a file", code)
        if isinstance(value, (staticmethod, classmethod, property, functools.cached_property)):
            held = [getattr(value, name, None) for name in ("__func__", "fget", "fset", "func")]
            return any([self._add(each, named, code) for each in held])
        if type(value) is _CACHED and not _is_library(_module_of(value.__wrapped__)):
            self._refuse("it calls a method with a cache", code)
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
            self._add(content(cell), named, code)
            if not _module_of(function).startswith("torch."):
                self.cells.append(cell)

    @contextlib.contextmanager
    def replacing(self) -> Iterator[None]:
        """The replacements do for other threads what the originals do."""
        replaced = [each for each in self.replaced if each[0].get(each[1], ABSENT) is each[2]]
        try:
            for space, name, _, replacement in replaced:
                space[name] = replacement
            with torch.compiler.set_stance("force_eager") if self.compiles else contextlib.nullcontext():
                yield
        finally:
            for space, name, original, _ in replaced:
                assign(space, name, original)


def content(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def assign(space: dict[str, Any], name: str, value: Any) -> None:
    if value is ABSENT:
        space.pop(name, None)
    else:
        space[name] = value
