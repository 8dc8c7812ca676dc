"""The engine's table of operations, as src/graph/operations.hpp describes it. Reading it loads the binding."""

import functools
from dataclasses import dataclass
from types import SimpleNamespace

from .. import _binding

trait = SimpleNamespace()
"""Each trait's bit by its name, once the table has been read."""


@dataclass(frozen=True, eq=False)
class Parameter:
    row: int
    position: int
    keywords: list[str]
    names: list[str]  # in PyTorch's list operations
    words: list[str]
    traits: int
    otherwise: float | None


@dataclass(frozen=True, eq=False)
class Row:
    index: int
    name: str
    parameters: list[Parameter]
    traits: int
    list_names: list[str]

    def in_lists(self) -> list[Parameter]:
        return [each for each in self.parameters if not each.traits & trait.not_in_lists]

    def parameter(self, keyword: str) -> Parameter | None:
        return next((each for each in self.parameters if keyword in each.keywords), None)


@functools.cache
def rows() -> dict[str, Row]:
    vars(trait).update(_binding.load().traits)
    found = {}
    for index, (name, described, traits, list_names) in enumerate(_binding.load().table()):
        parameters = [
            Parameter(index, position, keywords.split(), names.split(), words.split(), *rest)
            for position, (keywords, names, words, *rest) in enumerate(described)
        ]
        found[name] = Row(index, name, parameters, traits, list_names.split())
    return found
