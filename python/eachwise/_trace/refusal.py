"""The error for what cannot be traced."""

import threading
import traceback
from pathlib import Path
from typing import NoReturn

import torch

_NOT_THE_USERS = tuple(f"{folder}/" for folder in (Path(__file__).parents[1], torch.__path__[0]))


class Untraceable(TypeError):
    """The function does something that cannot be fused."""

    def __init__(self, what: str, way_out: str, cause: Exception | None = None) -> None:
        stack = traceback.extract_stack(limit=20) if cause is None else traceback.extract_tb(cause.__traceback__)
        frames = [each for each in stack if not each.filename.startswith(_NOT_THE_USERS)]
        place = "".join(f"\n  {frame.filename}:{frame.lineno}: {frame.line}" for frame in frames[-1:])
        super().__init__(f"{what} cannot be fused: {way_out}{place}")

    def __reduce__(self) -> tuple[type[TypeError], tuple[str, ...]]:
        return TypeError, self.args


class _Latest(threading.local):
    """A function may catch a refusal and go another way than it would with real tensors, so the trace asks here."""

    message: str | None = None


latest = _Latest()


def refuse(what: str, way_out: str) -> NoReturn:
    error = Untraceable(what, way_out)
    latest.message = str(error)
    raise error


def refuse_function(name: str) -> NoReturn:
    refuse(f"`{name}`", "it is not a traced elementwise function or reduction; call it outside the function")


def refuse_impure(what: str) -> NoReturn:
    refuse(f"{what} in a pure function", "it may use only its arguments; pass that in, or do not call it pure")
