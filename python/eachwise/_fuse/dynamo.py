"""A fused call inside torch.compile."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._trace.per_item import of_item
from .arguments import is_list
from .results import leaves, rebuilt


def loop(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The definition of a fused call, for torch.compile to trace when it may not leave its graph."""
    values = [tuple(value) if is_list(value) else value for value in (*args, *kwargs.values())]
    lists = [value for value in values if type(value) is tuple]
    if not lists:
        return function(*args, **kwargs)
    if any(len(each) != len(lists[0]) for each in lists):
        raise RuntimeError("the lists of a fused call must have one length")

    def call(given: list[Any]) -> Any:
        return function(*given[: len(args)], **dict(zip(kwargs, given[len(args) :], strict=True)))

    returned = [call(of_item(values, item)) for item in range(len(lists[0]))]
    columns = [list(column) for column in zip(*[leaves(each) for each in returned], strict=True)]
    return rebuilt(
        returned[0], iter([torch.stack(each) if all(x.dim() == 0 for x in each) else each for each in columns])
    )
