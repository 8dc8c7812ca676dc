"""Watches what a traced function does to real tensors, which happens at once, while its record runs only afterwards."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .. import _binding, _compat
from .._distributed import shards_of
from .per_item import Disagreement
from .refusal import refuse, refuse_function, refuse_impure


class OneByOne(BaseException):
    """The function writes to a tensor that outlives it, so all items must be traced in turn."""


def _tensors(values: Iterable[Any]) -> list[Tensor]:
    flat = (each for value in values for each in (value if isinstance(value, (list, tuple)) else [value]))
    return [each for each in flat if isinstance(each, Tensor)]


class Watcher:
    """A dispatch mode for the traces of one call. It is no `TorchDispatchMode`, which would import Dynamo."""

    def __init__(self, arguments: Iterable[Any]) -> None:
        self.arguments = arguments
        self.is_one_by_one = False
        self.read: list[Tensor] = []  # tensors from outside the function
        self.had_effects = False  # a random draw or a write, which a second run would repeat
        self.trace: Any = None  # the one under way
        # By storage:
        self.local: set[int] = set()  # made in that trace
        self.taken: set[int] = set()  # local, and written by the record
        self.captured: dict[int, list[tuple[Any, int]]] = defaultdict(list)  # the traces and slots that read it
        self._written: set[int] = set()

    def __torch_dispatch__(self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(kind.__module__.startswith(__package__) for kind in types):
            refuse_function(function.overloadpacket.__name__)
        self.trace.note_functions(has_stand_in=False)
        given = _tensors([*args, *kwargs.values()])
        storages = list(map(_compat.storage_id, given))
        if self.taken.intersection(storages):
            refuse("this use of a tensor after a traced write to it", "make it with zeros_like, or assign the result")
        is_new = function is torch.ops.aten.lift_fresh.default
        if self.trace.is_pure and torch.Tag.nondeterministic_seeded in function.tags:
            refuse_impure("a random draw")
        if self.trace.is_pure and not is_new and not self.local.issuperset(storages):
            refuse_impure("a tensor from outside")
        self.had_effects |= torch.Tag.nondeterministic_seeded in function.tags
        # Data from Python or NumPy may be noise too, if it was made for an item's shape.
        if torch.Tag.nondeterministic_seeded in function.tags or (is_new and self.trace.gave_shape and given[0].dim()):
            self.split_into_items()
        for written in _tensors(_compat.written_arguments(function, args, kwargs)):
            self._before_write(written)
        if not (function.is_view or is_new):
            self.read += [each for each, storage in zip(given, storages, strict=True) if storage not in self.local]
        result = function(*args, **kwargs)
        self.local.update(set(map(_compat.storage_id, _tensors([result]))).difference(() if is_new else storages))
        return result

    def split_into_items(self) -> None:
        if self.trace.items > 1:
            raise Disagreement(range(self.trace.items))

    def _before_write(self, written: Tensor) -> None:
        storage = _compat.storage_id(written)
        if storage not in self.local and storage not in self._written:
            if _binding.load().shares_memory([shards_of(written)], list(map(shards_of, self.arguments)), False):
                refuse("a write to an argument through another name", "write to the argument itself")
            if not self.is_one_by_one:
                raise OneByOne
            self._written.add(storage)
            self.had_effects = True
        for trace, slot in self.captured.pop(storage, ()):
            trace.keep_value(slot)

    def check_reads(self, written: list[Any]) -> None:
        """What was read while tracing must not be among what the records will write."""
        if _binding.load().shares_memory(list(map(shards_of, self.read)), list(map(shards_of, written)), False):
            refuse("reading a tensor from outside the function that it also writes", "compute that before the call")
