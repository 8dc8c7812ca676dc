"""Dicts of tensors, such as a `state_dict()`, as lists whose items are matched by key."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor


def is_keyed(value: Any) -> bool:
    """A dict whose keys are tensors is an iterable of those."""
    if not isinstance(value, Mapping) or not value:
        return False
    return any(isinstance(each, Tensor) for each in value.values()) and not isinstance(next(iter(value)), Tensor)


class Keyed:
    """A call's arguments with lists in place of those dicts. As a context, it names the key of an error's item."""

    def __init__(self, function: str, arguments: dict[Any, Any], name_of: Callable[[Any], str]) -> None:
        first = next(place for place, value in arguments.items() if is_keyed(value))
        self.keys, self.arguments = list(arguments[first]), dict(arguments)
        for place, value in arguments.items():
            # A dict of numbers with the same keys has one for each item.
            if not (is_keyed(value) or (isinstance(value, Mapping) and value.keys() == arguments[first].keys())):
                continue
            for has, lacks in ((first, place), (place, first)):
                if missing := [key for key in arguments[has] if key not in arguments[lacks]]:
                    raise KeyError(
                        f"{function}: {name_of(has)} has the key {missing[0]!r}, but {name_of(lacks)} has not"
                    )
            self.arguments[place] = [value[key] for key in self.keys]

    def by_key(self, results: Sequence[Tensor] | Tensor) -> dict[Any, Tensor]:
        return dict(zip(self.keys, results, strict=False))  # `explain` gets none

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        found = re.search(r"(?:item |\w\[)(\d+)", str(error or ""))
        if error is not None and found and int(found[1]) < len(self.keys):
            error.add_note(f"Item {found[1]} has the key {self.keys[int(found[1])]!r}.")
