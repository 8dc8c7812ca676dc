"""The decorator."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, overload

import torch

from .. import _compat
from .._trace.stand_in import StandIn
from .call import Fused
from .dynamo import loop
from .pure import Pure


@overload
def fuse(function: Callable[..., Any], /, *, packed: bool = False, pure: bool = False) -> Callable[..., Any]: ...
@overload
def fuse(*, packed: bool = False, pure: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]: ...
def fuse(
    function: Callable[..., Any] | None = None, /, *, packed: bool = False, pure: bool = False
) -> Callable[..., Any]:
    """Makes a function that is written for one tensor run over lists, in one pass over memory.

    The result is that of the function looped over the items, except that 16-bit temporaries stay in float32. With
    `packed=True` they are rounded after each operation, and computed two to an instruction where that is the same.

    `pure=True` says that the function depends on its arguments alone, so it is traced once for each signature.
    """
    if function is None:
        return functools.partial(fuse, packed=packed, pure=pure)
    if not callable(function):
        raise TypeError(f"fuse: function must be callable, not {type(function).__name__}")
    plain, fused = function, (Pure if pure else Fused)(function, packed)
    outside_dynamo = _compat.disable_dynamo(lambda args, kwargs: fused(args, kwargs))

    @functools.wraps(function, updated=("__dict__",) if inspect.isroutine(function) else ())
    def call(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return loop(plain, args, kwargs) if _compat.forbids_graph_breaks() else outside_dynamo(args, kwargs)
        for arg in (*args, *kwargs.values()):
            if type(arg) is StandIn:
                return plain(*args, **kwargs)  # inside another fused function, it becomes part of that
        return (outside_dynamo if _compat.dynamo_callback() is not None else fused)(args, kwargs)

    call._is_fused = True  # type: ignore[attr-defined]
    return call
