"""Runs a step on a second object of the optimizer's class, and finds what that changed in Python."""

import collections
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._trace.per_item import Numbers
from .cohorts import GRAD, PARAM, is_plain
from .contents import Contents
from .deferred import Deferred, now
from .functions import CAPTURE, INPUT
from .mode import run_step
from .program import Program, programs_of
from .proxy import CountProxy, Proxy
from .recorder import Recorder
from .refusal import Refusal, refusal_for
from .tape import Value
from .tracked import Tracked, apply

SET, FILL, NEW_COUNT, RESULT, MOVE = "set", "fill", "new count", "result", "move"
"""An entry gets a Python value; its count gets a number; or it gets a new count, a new tensor, or another input."""

_ABSENT = object()


class Lanes(tuple[Any, ...]):
    """A number for each lane."""


class Change(NamedTuple):
    key: Any
    kind: str
    value: Any
    dtype: torch.dtype | None = None


class Call(NamedTuple):
    """Of the step, with the optimizer's attributes and the entries of its state that belong to no parameter."""

    step: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    attributes: dict[str, Any]
    extras: dict[Any, Any]
    loss: Any = None
    watch: Any = None  # once the sandbox is open


def _number(value: Any) -> Any:
    if type(value) is not Numbers:
        return value
    values = value.values
    return values[0] if values.count(values[0]) == len(values) and len(set(map(type, values))) == 1 else Lanes(values)


def _change(key: Any, value: Any, stored: list[tuple[Any, Value]] | None) -> Change:
    """`stored` takes the new tensors of a parameter's state."""
    kind = type(value)
    if kind is Numbers or kind is Deferred or kind is Tracked:
        return Change(key, SET, apply(_number, now(value)))
    if kind is CountProxy and value._count.moved is not None:
        value, kind = value._count.moved, Proxy
    if kind is CountProxy and value._count.source is None:
        value._count.source = NEW_COUNT
        return Change(key, NEW_COUNT, apply(_number, value._count.number), value.dtype)
    if kind is Proxy and stored is not None:
        maker = value._value.base.maker
        if maker.function is INPUT and value._value.maker is maker:
            return Change(key, MOVE, (maker.owner, maker.arguments[0].value))
        if maker.function is not INPUT and maker.function is not CAPTURE:
            stored.append((key, value._value))
            return Change(key, RESULT, None)
    if is_plain(value):
        return Change(key, SET, value)
    what = "a tensor that is not one parameter's own" if issubclass(kind, Tensor) else f"a {kind.__name__}"
    raise Refusal(f"it stores {what} as {key!r}")


def _changes(
    before: dict[Any, Any], after: dict[Any, Any], stored: list[tuple[Any, Value]] | None = None
) -> list[Change]:
    if (
        len(before) == len(after)
        and all(map(operator.is_, before.values(), after.values()))
        and list(before) == list(after)
    ):
        return []
    if not before.keys() <= after.keys():
        raise Refusal("it removes an entry or an attribute")
    return [_change(key, value, stored) for key, value in after.items() if value is not before.get(key, _ABSENT)]


def _fills(before: dict[Any, Any], after: dict[Any, Any], keys: Any) -> list[Change]:
    return [
        Change(key, FILL, apply(_number, before[key]._count.number))
        for key in keys
        if before[key]._count.is_changed and after[key] is before[key]
    ]


def _same_objects(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


class Run:
    """One run of the step, and what it changed."""

    def __init__(
        self,
        shadow: Any,
        call: Call,
        recorder: Recorder,
        groups: Sequence[tuple[Contents, Sequence[Contents]]],
        real: bool = False,
        companion: Contents | None = None,
    ) -> None:
        """`groups` has the contents of each, and of each of its parameters. With `real`, the step gets the real
        parameters and the real tensors of its groups, so that it can tell them by identity. A `companion` is one
        more parameter in a group of its own, of which nothing is reported."""
        if companion is not None:
            groups = [*groups, (companion, [companion])]
        self.recorder, self._real = recorder, real
        self.groups: list[list[Change]] = []
        self.states: list[list[Change]] = []
        self._state: dict[Any, Any] = collections.defaultdict(dict, call.extras)
        self._members: list[tuple[Contents, Any, dict[Any, Any] | None]] = []
        self._groups = [
            (contents, self._group(contents, list(map(self._member, members)))) for contents, members in groups
        ]
        self._copies = [group | {"params": list(group["params"])} for _, group in self._groups]
        self._attributes: dict[str, Any] = call.attributes | {"state": self._state, "param_groups": list(self._copies)}
        shadow.__dict__ = dict(self._attributes)
        try:
            run_step(recorder, self._take, (shadow, call), {})
        except Exception as error:
            raise refusal_for(error) from error
        finally:
            call.watch.take_entries()
            shadow.__dict__ = {}
        key = tuple(map(tuple, self._stored))
        found = recorder.last.found
        self.programs: list[Program] = (
            found[key] if key in found else found.setdefault(key, programs_of(recorder.last, key))
        )
        if companion is not None:
            self.programs, self.states, self.groups = self.programs[:-1], self.states[:-1], self.groups[:-1]

    def _member(self, contents: Contents) -> Any:
        recorder, owner, specs = self.recorder, len(self._members), contents.cohort.layout.specs
        if contents.forms != recorder.scope.forms:  # a companion has one form
            specs = {name: each * recorder.scope.forms for name, each in specs.items()}
        param = recorder.input(owner, PARAM, specs[PARAM])
        object.__setattr__(param, "grad", recorder.input(owner, GRAD, specs[GRAD]) if GRAD in specs else None)
        state = None if contents.state is None else dict(contents.state)
        for name, column in contents.columns.items() if state else ():
            if len(name) == 2:
                count = contents.state_counts.get(key := name[1])
                state[key] = recorder.count(*count, (owner, key)) if count else recorder.input(owner, name, specs[name])  # type: ignore[index]
                if self._real:
                    recorder.known[id(column[0])] = state[key]  # type: ignore[index]
        if self._real:
            recorder.known[id(contents.cohort.params[0])], param = param, contents.cohort.params[0]
        self._members.append((contents, param, state))
        if state is not None:
            self._state[param] = dict(state)
        return param

    def _group(self, contents: Contents, params: list[Any]) -> dict[str, Any]:
        group = {"params": params} | contents.group
        if self._real:
            group |= {key: contents.first_group[key] for key in contents.group_counts}
        else:
            for key, count in contents.group_counts.items():
                group[key] = self.recorder.count(*count, FILL)
            for key, tensors in contents.group_tensors.items():
                group[key] = self.recorder.capture(tensors)
        return group

    def _take(self, shadow: Any, call: Call) -> None:
        """The changes are found while the recorder still runs, since a deferred number among them must be read."""
        self.returned = call.step(shadow, *call.args, **call.kwargs)
        if self.returned is not call.loss and not is_plain(self.returned):
            raise Refusal("it returns a value that it has computed")
        self.attributes = _changes(self._attributes, vars(shadow))
        if not _same_objects(self._attributes["param_groups"], self._copies):
            raise Refusal("it changes its list of groups")

        for (contents, before), after in zip(self._groups, self._copies, strict=True):
            if not _same_objects(before["params"], after["params"]):
                raise Refusal("it changes a group's parameters")
            after["params"] = before["params"]
            changes = _changes(before, after)
            self.groups.append(changes if self._real else changes + _fills(before, after, contents.group_counts))

        self._stored: list[list[tuple[Any, Value]]] = []
        self.creates_state = False
        for owner, (contents, param, own) in enumerate(self._members):
            now_own = self._state.pop(param, None)
            self._stored.append([])
            self.creates_state |= now_own is not None and (own is None or len(now_own) > len(own))
            changes = _changes(own or {}, now_own or {}, self._stored[-1])
            for index, change in enumerate(changes):
                if change.kind is MOVE:
                    if change.value[0] != owner:
                        raise Refusal("it keeps one parameter's tensor in the state of another")
                    changes[index] = change._replace(value=change.value[1])
            self.states.append(changes + _fills(own, now_own, contents.state_counts) if own else changes)
        self.extras = _changes(call.extras, self._state) if call.extras or self._state else []
        if not all(is_plain(change.key) for change in self.extras):
            raise Refusal("it keeps state for a tensor that is not among its parameters")
        entries = call.watch.take_entries()
        self.containers = {id(container): container for container, _, _ in entries}
        self.entries = [_change(key, value, None)._replace(key=(id(owner), key)) for owner, key, value in entries]
        self.outside = [
            Change(id(count.source), FILL, apply(_number, count.number))
            for count in self.recorder.counts
            if count.is_changed and issubclass(type(count.source), Tensor)
        ]
