"""Cuts out of a tape what happens to one parameter, in a form that is equal wherever the same happens."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .cohorts import GRAD
from .functions import CAPTURE, INPUT, READ, Function, method
from .ownership import terms_of, total_of
from .refusal import Refusal
from .tape import Operation, Specs, Value, leaves, rewritten


class Step(NamedTuple):
    """An operation, with its tensors counted from 0."""

    function: Function
    arguments: tuple[Any, ...]
    keywords: tuple[str, ...]
    numbers: range
    results: tuple[int, ...]
    written: tuple[int, ...]
    is_view: bool
    is_draw: bool

    def operands(self) -> list[int]:
        return [each for each in leaves(self.arguments) if type(each) is int]


@dataclass(eq=False)
class Program:
    steps: list[Step] = field(default_factory=list)
    results: dict[Any, int] = field(default_factory=dict)  # by their keys in the state
    specs: list[Specs] = field(default_factory=list)
    bases: list[int] = field(default_factory=list)
    places: list[str] = field(default_factory=list)  # of the steps
    positions: list[int] = field(default_factory=list)  # of its numbers among the run's
    totals: list[Operation] = field(default_factory=list)
    draws: list[Operation] = field(default_factory=list)
    reads: list["Program"] = field(default_factory=list)  # for the values that Python has seen
    schedule: Any = None
    identity: int | None = None  # the same for all programs with its text

    def text(self) -> tuple[Any, ...]:
        """What two programs must have in common to be the same, given the same numbers."""
        return tuple(self.steps), tuple(self.results.items()), tuple(each.text() for each in self.reads)

    @functools.cached_property
    def writes_gradient(self) -> bool:
        written = {self.bases[name] for step in self.steps for name in step.written}
        return any(
            step.function is INPUT and step.arguments[0].value == GRAD
            for step in self.steps
            if written.intersection(step.results)
        )

    def all_positions(self) -> list[int]:
        return self.positions + [position for each in self.reads for position in each.positions]

    def all_places(self) -> list[str]:
        """For each of `all_positions`."""
        own = [place for step, place in zip(self.steps, self.places, strict=True) for _ in step.numbers]
        return own + [place for each in self.reads for place in each.all_places()]


class _Cutter:
    def __init__(self, owner: int, only_reads: bool) -> None:
        self.owner, self.only_reads, self.program = owner, only_reads, Program()
        self._names: dict[Value, int] = {}
        self._terms: dict[Operation, tuple[Value, Operation]] = {}

    def _needed(self, roots: Iterable[Operation]) -> set[Operation]:
        needed, pending = set(), list(roots)
        while pending:
            if (operation := pending.pop()) in needed:
                continue
            needed.add(operation)
            operands = operation.operands
            if operation.terms:
                if self.only_reads:
                    raise Refusal("Python reads a value that is computed from all parameters", operation.place)
                if not operation.terms >> self.owner & 1:
                    raise Refusal("it carries a value from one parameter to another", operation.place)
                if "terms" not in operation.found:
                    operation.found["terms"] = terms_of(operation)
                self._terms[operation] = term = operation.found["terms"][self.owner]
                operands = dict([term])
            pending += [*operands.values(), *(value.maker for value in operands if value.base is not value)]
        return needed

    def _add(self, function: Function, arguments: tuple[Any, ...], like: Operation, specs: Sequence[Specs]) -> int:
        """A step of the program's own, with one result."""
        program, name = self.program, len(self.program.specs)
        program.steps.append(Step(function, arguments, (), range(0), (name,), (), False, False))
        program.specs += specs
        program.bases.append(name)
        program.places.append(like.place)
        return name

    def name(self, value: Value) -> int:
        if value not in self._names:  # inputs come where they are first used
            self._copy(value.maker)
            if self.only_reads and value in self._written:
                self._names[value] = self._add(method("clone"), (self._names[value],), value.maker, [value.specs])
        return self._names[value]

    def _copy(self, operation: Operation) -> None:
        assert operation.function is not None
        program = self.program
        arguments = tuple(rewritten(each, self.name) for each in operation.arguments)
        for value in operation.results:
            self._names[value] = len(program.specs)
            program.specs.append(value.specs)
            program.bases.append(self._names[value.base])
        numbers = range(len(program.positions), len(program.positions) + len(operation.numbers))
        results, written = (tuple(map(self.name, each)) for each in (operation.results, operation.written))
        is_view = any(value.base is not value for value in operation.results)
        step = Step(
            operation.function, arguments, operation.keywords, numbers, results, written, is_view, operation.is_draw
        )
        program.steps.append(step)
        program.places.append(operation.place)
        program.positions += operation.numbers
        program.draws += [operation] if operation.is_draw else []

    def cut(self, roots: Iterable[Operation], results: dict[Any, Value]) -> Program:
        needed = self._needed([*roots, *(value.maker for value in results.values() if value.base is not value)])
        self._written = {value.base for each in needed for value in each.written}
        kept: dict[Operation, int] = {}
        for operation in sorted(needed, key=lambda each: each.position):
            if operation.terms:
                total, (value,) = total_of(operation), operation.results or operation.written
                if value.base is not value or value.maker.function is INPUT or total is None:
                    raise Refusal("it sums over the parameters into a tensor that it keeps", operation.place)
                self._names[value] = self._add(total, (kept[operation],), operation, [value.specs])
                self.program.totals.append(operation)
            elif operation.function not in (INPUT, CAPTURE):
                self._copy(operation)
            # A term is copied at once, since it may change before the total is taken.
            for total_, (value, writer) in self._terms.items():
                if writer is operation:
                    kept[total_] = self._add(method("clone"), (self.name(value),), operation, [value.specs])
        self.program.results = {key: self.name(value) for key, value in results.items()}
        if self.only_reads and self.program.draws:
            raise Refusal("Python reads a value that depends on a random draw", self.program.draws[0].place)
        return self.program


def program_to_read(read: Operation) -> Program:
    """Gives the value that Python asks for, and writes to no input."""
    if "program" not in read.found:
        ((value, writer),) = read.operands.items()
        assert read.owner is not None
        read.found["program"] = _Cutter(read.owner, only_reads=True).cut([writer], {None: value})
    program: Program = read.found["program"]
    return program


def programs_of(last: Operation, stored: Sequence[Sequence[tuple[Any, Value]]]) -> list[Program]:
    """For each parameter of a run, given the new tensors in its state."""
    path, writers = last.path(), last.writers()
    roots: list[list[Operation]] = [[] for _ in stored]
    reads: list[list[Program]] = [[] for _ in stored]
    for operation in path:
        if operation.function is INPUT and writers[operation.results[0]] is not operation:
            assert operation.owner is not None
            roots[operation.owner].append(writers[operation.results[0]])
        elif operation.function is READ and operation.owner is not None:
            reads[operation.owner].append(program_to_read(operation))

    programs, keepers = [], dict[Value, int]()
    for owner, results in enumerate(stored):
        for _, value in results:
            writer = writers[value.base]
            if keepers.setdefault(value.base, owner) != owner or writer.owner not in (owner, None):
                raise Refusal("it keeps one parameter's tensor in the state of another", writer.place)
            roots[owner].append(writer)
        programs.append(_Cutter(owner, only_reads=False).cut(roots[owner], dict(results)))
        programs[-1].reads = reads[owner]

    draws = [draw for program in programs for draw in program.draws]
    if len(set(draws)) != len(draws) or len(draws) != sum(each.is_draw for each in path):
        place = next(each.place for each in path if each.is_draw and draws.count(each) != 1)
        raise Refusal("a random draw serves several parameters, or none", place)
    return programs
