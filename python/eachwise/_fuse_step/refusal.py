"""Why a step is left to PyTorch, and where in the optimizer's code."""

import sys
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch

_OURS = f"{Path(__file__).parents[1]}/"
_TORCH, _OPTIM = f"{torch.__path__[0]}/", f"{torch.__path__[0]}/optim/"


def _first_of_the_optimizer(frames: Iterable[tuple[FrameType, int]]) -> str:
    for frame, line in frames:
        file = frame.f_code.co_filename
        if file.startswith(_OURS) and frame.f_code.co_name == "run_step":
            break
        if file.startswith(_OPTIM) or not file.startswith((_OURS, _TORCH)):
            return f"{Path(file).name}:{line}"
    return ""


def here() -> str:
    """The line of the optimizer that is running, or "" if none is."""
    frames = list(traceback.walk_stack(sys._getframe()))
    is_in_step = any(frame.f_code.co_name == "run_step" for frame, _ in frames)
    return _first_of_the_optimizer(frames) if is_in_step else ""


def place_of(code: CodeType) -> str:
    return f"{Path(code.co_filename).name}:{code.co_firstlineno}"


class Refusal(BaseException):
    """The plain step must run. Not an Exception, which the optimizer's own `except` might catch."""

    def __init__(self, reason: str, place: str = "") -> None:
        self.reason, self.place = reason, place or here()


def refusal_for(error: Exception) -> Refusal:
    frames = reversed(list(traceback.walk_tb(error.__traceback__)))
    return Refusal(f"the step raises {type(error).__name__} when it is recorded", _first_of_the_optimizer(frames))


class FormsDiffer(BaseException):
    """The step needs one answer where a cohort's shapes give several, so the cohort is split by that answer."""

    def __init__(self, answers: Sequence[Any]) -> None:
        self.answers = answers


def for_all_forms(answers: Sequence[Any]) -> Any:
    if answers.count(answers[0]) != len(answers):
        raise FormsDiffer(answers)
    return answers[0]
