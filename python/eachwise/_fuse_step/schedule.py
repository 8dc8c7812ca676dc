"""Cuts a program into stages: as much as the engine takes at a time, and PyTorch for what is between."""

import bisect
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._distributed import is_dtensor
from .cohorts import PARAM
from .contents import Contents
from .functions import CAPTURE, INPUT, TOTALS
from .program import Program
from .refusal import Refusal
from .stages import OneByOne, Passes, Products, Stage, Total, is_batchable


class Unit(NamedTuple):
    """A step, after those that make the views which it uses. A view is made again wherever it is needed, so that only
    whole tensors pass between stages."""

    positions: list[int]
    kind: type[Stage] = Passes


class Schedule:
    def __init__(self, name: str, program: Program, contents: Contents, captured: Callable[[int], Any]) -> None:
        """`captured` gives the tensor for one of the program's numbers."""
        self._name, self._program, self._forms = name, program, contents.forms
        steps = program.steps
        self.inputs = {step.results[0]: step.arguments[0].value for step in steps if step.function is INPUT}
        self.captures = {step.results[0]: step.numbers[0] for step in steps if step.function is CAPTURE}
        self.draws = [step for step in steps if step.is_draw]
        self._makers = {name: position for position, step in enumerate(steps) for name in step.results}

        firsts = [contents.cohort.form_of.index(form) for form in range(contents.forms)]

        @functools.cache
        def samples(name: int) -> Any:
            if name in self.captures:
                return captured(self.captures[name])
            if name in self.inputs:
                return tuple(map(tuple(contents.column(self.inputs[name])).__getitem__, firsts))
            return tuple(spec.empty() for spec in program.specs[name])

        self._samples = samples
        units = [
            Unit([*self._views(step.operands()), position], Total if step.function in TOTALS.values() else Passes)
            for position, step in enumerate(steps)
            if step.function not in (INPUT, CAPTURE) and not step.is_view and not step.is_draw
        ]
        if views := self._views(list(program.results.values())):
            units.append(Unit(views, OneByOne))
        if units and is_dtensor(contents.column(PARAM)[0]):
            whole = self._passes(units, []) if all(unit.kind is Passes for unit in units) else None
            if whole is None or not whole.is_sharded() or program.results or self.draws:
                raise Refusal("on DTensors, only a step that the engine takes whole is fused")
            self.stages: list[Stage] = [whole]
        else:
            self.stages = self._stages(units)
        last_uses = {value: stage for stage in self.stages for value in stage.inputs}
        for value in last_uses.keys() - {*self.inputs, *program.results.values()}:
            last_uses[value].dead.append(value)
        del self._samples

    def _views(self, names: Sequence[int]) -> list[int]:
        found: list[int] = []
        for name in names:
            if (step := self._program.steps[self._makers[name]]).is_view:
                found += [*self._views(step.operands()), self._makers[name]]
        return found

    def _stage(self, kind: type[Stage], units: Sequence[Unit], later: Sequence[Unit]) -> Any:
        program = self._program
        wanted = {name for unit in later for name in Stage(program, unit.positions, set()).inputs}
        wanted |= {name for name in program.results.values() if not later or program.bases[name] == name}
        return kind(program, [position for unit in units for position in unit.positions], wanted)

    def _passes(self, units: Sequence[Unit], later: Sequence[Unit]) -> Passes | None:
        stage: Passes = self._stage(Passes, units, later)
        return stage if stage.trace(self._name, self._samples, self._forms) else None

    def _sorted(self, unit: Unit) -> list[Unit]:
        """With the kind of stage that can take it."""
        program = self._program
        if unit.kind is not Passes:
            return [unit]
        *views, main = unit.positions
        temporaries = {name for name, base in enumerate(program.bases) if name == base} - self.inputs.keys()
        if all(is_batchable(program, program.steps[position], temporaries) for position in unit.positions):
            return [Unit(unit.positions, Products)]
        for steps, before in ((unit.positions, []), ([main], [Unit(views, OneByOne)]))[: 2 if views else 1]:
            if Passes(program, steps, set(program.steps[main].results)).trace(self._name, self._samples, self._forms):
                return [*before, Unit(steps)]
        return [Unit(unit.positions, OneByOne)]

    def _stages(self, units: list[Unit]) -> list[Stage]:
        if units and all(unit.kind is Passes for unit in units) and (whole := self._passes(units, [])):
            return [whole]
        units = [each for unit in units for each in self._sorted(unit)]
        stages: list[Stage] = []
        while units:
            kind = units[0].kind
            end = 1 if kind is Total else len(list(itertools.takewhile(lambda unit: unit.kind is kind, units)))  # noqa: B023
            if kind is Passes:
                stage, end = self._longest(units, end)
            else:
                stage = self._stage(kind, units[:end], units[end:])
            stages.append(stage)
            units = units[end:]
        return stages

    def _longest(self, units: list[Unit], most: int) -> tuple[Stage, int]:
        """Steps that the engine takes one by one may not go together, if their shapes do not."""
        attempt = functools.cache(lambda end: self._passes(units[:end], units[end:]))
        end = most if attempt(most) else bisect.bisect(range(1, most), False, key=lambda end: attempt(end) is None)
        if end and (stage := attempt(end)):
            return stage, end
        return self._stage(OneByOne, units[:1], units[1:]), 1

    @functools.cached_property
    def left_to_pytorch(self) -> list[str]:
        """Each operation with its line. Views cost no time on the device, and are left out."""
        program = self._program
        positions = [at for stage in self.stages if type(stage) in (OneByOne, Products) for at in stage.positions]
        positions += map(program.steps.index, self.draws)
        steps = ((program.places[at], program.steps[at]) for at in positions)
        return list(
            dict.fromkeys(
                f"{place}: `{step.function.name}` runs in PyTorch" for place, step in steps if not step.is_view
            )
        )
