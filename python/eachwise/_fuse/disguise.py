"""Lets `isinstance` take a stand-in for what it stands for, so that the function takes the branch that it would.

`isinstance` believes an object's `__class__`. So does PyTorch's native code, which would then read a stand-in's memory
as a tensor's. The two are told apart by the call that the asking frame is in.
"""

import dis
import functools
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any


@functools.lru_cache(maxsize=256)
def _isinstance_calls(code: CodeType) -> frozenset[int]:
    """The offsets of the instructions that call it: the first calls to start in the source where the name does."""
    offsets, starts = set(), set()
    for instruction in dis.get_instructions(code):
        if instruction.positions is None or instruction.positions.col_offset is None:
            continue
        start = (instruction.positions.lineno, instruction.positions.col_offset)
        if instruction.opname == "LOAD_GLOBAL" and instruction.argval == "isinstance":
            starts.add(start)
        elif start in starts and instruction.opname in ("PRECALL", "CALL"):
            offsets.add(instruction.offset)
            if instruction.opname == "CALL":
                starts.remove(start)
    return frozenset(offsets)


def disguise(apparent_class: Callable[[Any], type]) -> Any:
    """A value for `__class__`. This package's own checks see through it."""

    def get(self: Any) -> type:
        frame = sys._getframe(1)
        while frame.f_code.co_name == "__instancecheck__" and frame.f_back:  # of Parameter, or of an abstract class
            frame = frame.f_back
        if "isinstance" not in frame.f_code.co_names or frame.f_globals.get("__package__") == __package__:
            return type(self)
        return apparent_class(self) if frame.f_lasti in _isinstance_calls(frame.f_code) else type(self)

    return property(get)
