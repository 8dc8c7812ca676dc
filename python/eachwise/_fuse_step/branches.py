"""The branches that a step takes on its numbers. One may change what it does to some parameter that no proxy is like,
so each new outcome needs a check, and a branch that only the real parameters reach cannot be fused."""

import contextlib
import copy
from collections.abc import Callable, Sequence
from typing import Any

from .._trace.per_item import Disagreement
from .cohorts import Retry
from .contents import Contents
from .recorder import Recorder
from .refusal import FormsDiffer, Refusal
from .shadow import Call, Run
from .tracked import Log, Tracked, with_tracked

Branches = tuple[tuple[Any, bool], ...]
"""What each condition is computed from, and its outcome."""


def branches_of(
    shadow: Any, call: Call, recorder: Recorder, groups: Sequence[tuple[Contents, Sequence[Contents]]], real: bool
) -> Branches:
    """From another run, on tracked numbers. If the step does not go along with those, the branches up to there."""
    log = Log([])

    def named(owner: str) -> Callable[[Any, Any], Tracked]:
        return lambda key, number: log.add_input(number, (owner, key))

    def tracked(contents: Contents) -> Contents:
        other = copy.copy(contents)
        for name in ("group", "group_counts", "state", "state_counts"):
            setattr(other, name, with_tracked(getattr(contents, name), named(name.removesuffix("_counts"))))
        return other

    attributes, extras = with_tracked(call.attributes, named("attribute")), with_tracked(call.extras, named("extra"))
    given = [(tracked(contents), list(map(tracked, members))) for contents, members in groups]
    with contextlib.suppress(Refusal, Disagreement, FormsDiffer, Retry):
        Run(shadow, call._replace(attributes=attributes, extras=extras), recorder, given, real)
    return log.branches()
