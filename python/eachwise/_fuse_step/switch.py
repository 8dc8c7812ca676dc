"""Puts a switch into the `step` of optimizers' classes, and keeps track of the instances for which it is on.

PyTorch wraps a class's `step` to run hooks, and a scheduler holds on to that wrapper. The switch goes inside it, so
all of those go on working, whether they came before or after, and the optimizer itself is not touched.
"""

import functools
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import torch
from torch.optim import Optimizer

from .. import _binding, _compat
from ..optim import Optimizer as OwnOptimizer
from .stepper import Stepper, is_pytorch_s

Given = TypeVar("Given", bound=Optimizer)

_chosen: weakref.WeakSet[Any] = weakref.WeakSet()
_steppers: weakref.WeakKeyDictionary[Any, dict[Any, Stepper | None]] = weakref.WeakKeyDictionary()
_shadows: weakref.WeakSet[Any] = weakref.WeakSet()


class Enabled:
    """What `enable()` has asked for."""

    is_on = for_all = on_cpu = False


def inner_optimizers(optimizer: Any) -> list[Optimizer]:
    """Of a wrapper such as Lookahead, whose own step is left as it is."""
    values = (
        each for value in vars(optimizer).values() for each in (value if type(value) in (list, tuple) else [value])
    )
    return [each for each in values if isinstance(each, Optimizer) and each is not optimizer]


def is_switched_on(optimizer: Any) -> bool:
    if not issubclass(type(optimizer), Hashable):
        return False
    if optimizer in _chosen:
        return True
    if not _is_wanted(type(optimizer)) or optimizer in _shadows:
        return False
    first = next((param for group in optimizer.param_groups for param in group["params"]), None)
    return Enabled.on_cpu or bool(getattr(first, "is_cuda", False))


def stepper_for(optimizer: Any, plain: Callable[..., Any]) -> Stepper | None:
    steppers = _steppers.get(optimizer) or _steppers.setdefault(optimizer, {})
    if plain not in steppers:
        kind, steppers[plain] = type(optimizer), None
        if not isinstance(optimizer, OwnOptimizer) and not inner_optimizers(optimizer) and not hasattr(kind, "__del__"):
            steppers[plain] = stepper = Stepper(kind, plain)
            _shadows.add(stepper.shadow)
    return steppers[plain]


def _step(plain: Callable[..., Any], optimizer: Any, args: Any, kwargs: Any) -> Any:
    stepper = stepper_for(optimizer, plain) if is_switched_on(optimizer) else None
    return plain(optimizer, *args, **kwargs) if stepper is None else stepper.step(optimizer, args, kwargs)


def _switch(plain: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(plain)
    def step(self: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or _compat.dynamo_callback():
            return plain(self, *args, **kwargs)
        return _step(plain, self, args, kwargs)

    _plain_steps[step] = weakref.ref(plain)
    return step


_plain_steps: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def plain_step_of(kind: type, installs_anywhere: bool = True) -> Callable[..., Any] | None:
    """Puts the switch in if it is not there yet."""
    step: Any = kind.step  # type: ignore[attr-defined]
    cell = _compat.cell_of_hooked_step(step)
    if cell is not None:
        if cell.cell_contents not in _plain_steps:
            cell.cell_contents = _switch(cell.cell_contents)
        step = cell.cell_contents
    elif step not in _plain_steps:
        if not installs_anywhere:
            return None
        kind.step = step = _switch(step)  # type: ignore[attr-defined]
    plain: Callable[..., Any] = _plain_steps[step]()
    return plain


def _classes(base: type[Optimizer]) -> Iterator[type]:
    for each in base.__subclasses__():
        yield each
        yield from _classes(each)


def _is_wanted(kind: type) -> bool:
    return Enabled.is_on and (not issubclass(kind, OwnOptimizer) if Enabled.for_all else is_pytorch_s(kind))


def _install(kind: type) -> None:
    if _is_wanted(kind):
        plain_step_of(kind, installs_anywhere=False)


def widen(all_optimizers: bool) -> None:
    """Sets which classes `enable()` is for, and sees to those that have had an instance."""
    Enabled.for_all = all_optimizers
    for kind in _classes(Optimizer):
        _install(kind)


def switch_on(all_optimizers: bool, on_cpu: bool) -> Callable[[], None]:
    """Gives the way back, after which the switches stay where they are, and pass every call on."""
    Enabled.is_on, Enabled.on_cpu = True, on_cpu
    widen(all_optimizers)
    stop_watching = _compat.after_hooking_steps(_install)

    def switch_off() -> None:
        stop_watching()
        Enabled.is_on = Enabled.for_all = False
        for optimizer in [each for each in _steppers if each not in _chosen]:
            del _steppers[optimizer]

    return switch_off


def fuse_step(optimizer: Given) -> Given:
    """Makes the optimizer's own `step()` run on eachwise, and returns the optimizer.

    Its class, state and checkpoints stay what they were. A step that cannot be shown to fuse correctly runs as it
    always did, and `explain(optimizer.step)` and `stats()` say why.
    """
    if not isinstance(optimizer, Optimizer):
        given = f"the class {optimizer.__name__}" if isinstance(optimizer, type) else type(optimizer).__name__
        raise TypeError(f"fuse_step: optimizer must be an instance of torch.optim.Optimizer, not {given}")
    if isinstance(optimizer, OwnOptimizer) or not isinstance(optimizer, Hashable) or optimizer in _chosen:
        return optimizer
    _binding.load()
    _chosen.add(optimizer)
    inner = inner_optimizers(optimizer)
    for each in inner:
        fuse_step(each)
    if not inner:
        for kind in type(optimizer).__mro__:
            if issubclass(kind, Optimizer) and kind is not Optimizer:
                plain_step_of(kind, installs_anywhere=kind is type(optimizer))
    return optimizer
