"""The error for what cannot be traced."""

import traceback
from pathlib import Path
from typing import NoReturn

import torch

_NOT_THE_USERS = (f"{Path(__file__).parent}/", f"{torch.__path__[0]}/")


class Untraceable(TypeError):
    """The function does something that cannot be fused."""

    def add_place(self, function_name: str) -> None:
        frames = traceback.extract_tb(self.__traceback__)
        lines = [frame for frame in frames if not frame.filename.startswith(_NOT_THE_USERS)]
        place = "".join(f"\n  {frame.filename}:{frame.lineno}: {frame.line}" for frame in lines[-1:])
        self.args = (f"{function_name}: {self}{place}",)


def refuse(what: str, way_out: str) -> NoReturn:
    raise Untraceable(f"{what} cannot be fused: {way_out}")


def refuse_function(name: str) -> NoReturn:
    refuse(f"`{name}`", "it is not a traced elementwise function or reduction; call it outside the function")
