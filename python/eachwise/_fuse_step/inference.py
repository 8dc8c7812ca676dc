"""Finds what an operation gives, writes and aliases, by having PyTorch run it on tensors without data."""

import functools
import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _compat
from .functions import Function
from .refusal import Refusal, for_all_forms
from .tape import Constant, Spec, Specs, call, spec_of


class Effect(NamedTuple):
    """Operands are counted from 0."""

    container: type | None  # of the results, if there are several
    same_as: tuple[int | None, ...]  # for each result, the operand that it is
    view_of: tuple[int | None, ...]  # or whose memory it has
    written: tuple[int, ...]
    is_random: bool


class _Chance:
    """A dispatch mode that notices random draws."""

    is_seen = False

    def __torch_dispatch__(self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        self.is_seen |= torch.Tag.nondeterministic_seeded in function.tags
        return function(*args, **(kwargs or {}))


def _device(function: Function, named: Any, specs: tuple[Spec, ...]) -> torch.device:
    devices = {spec.device for spec in specs if spec.shape or spec.device.type != "cpu"}
    if named is not None:
        devices.add(resolved(named))
    if len(devices) > 1:
        raise Refusal(f"`{function.name}` spans devices")
    return devices.pop() if devices else specs[0].device


def resolved(device: Any) -> torch.device:
    found = torch.device(device)
    return torch.device("cuda", torch.cuda.current_device()) if found.type == "cuda" and found.index is None else found


@functools.lru_cache(maxsize=16384)
def _tried(
    function: Function, arguments: tuple[Any, ...], keywords: tuple[str, ...], specs: Specs, where: str
) -> tuple[Effect, Specs]:
    given = dict(zip(keywords, arguments[len(arguments) - len(keywords) :], strict=True))
    device = _device(function, given["device"].value if "device" in given else None, specs)
    replaced: dict[str, Any] = {"device": Constant(str, where), "generator": Constant(type(None), None)}
    if where == "meta":  # these would be read
        replaced |= {key: float for key in ("alpha", "value") if type(given.get(key)) is int}
    arguments = (*arguments[: len(arguments) - len(keywords)], *(replaced.get(key, given[key]) for key in keywords))

    samples, chance = [spec.empty(where) for spec in specs], _Chance()
    if where == "cpu":
        samples = [each.fill_(1) for each in samples]
    before = list(map(spec_of, samples)), list(map(_compat.version_of, samples))
    _compat.push_dispatch_mode(chance)
    try:
        returned = call(function.run, arguments, keywords, samples.__getitem__, lambda kind: kind(1))
    except Exception as error:
        raise Refusal(f"`{function.name}` cannot be recorded with these operands") from error
    finally:
        _compat.pop_dispatch_mode()

    results = list(returned) if isinstance(returned, (tuple, list)) else [] if returned is None else [returned]
    if not all(type(each) is Tensor and each.layout == torch.strided for each in results):
        raise Refusal(f"`{function.name}` gives something other than dense tensors")
    if list(map(spec_of, samples)) != before[0]:
        raise Refusal(f"`{function.name}` changes a tensor's shape")
    same = {id(each): index for index, each in enumerate(samples)}
    storages = {_compat.storage_id(each): index for index, each in enumerate(samples)}
    effect = Effect(
        type(returned) if isinstance(returned, (tuple, list)) else None,
        tuple(same.get(id(each)) for each in results),
        tuple(storages.get(_compat.storage_id(each)) for each in results),
        tuple(index for index, each in enumerate(samples) if _compat.version_of(each) != before[1][index]),
        chance.is_seen,
    )
    if not results and not effect.written:
        raise Refusal(f"`{function.name}` has an effect that cannot be recorded")
    tracks = [base is not None and specs[base].requires_grad for base in effect.view_of]
    detaches = function.name in ("data", "detach")
    return effect, tuple(
        spec_of(each)._replace(device=device, requires_grad=is_tracked and not detaches)
        for each, is_tracked in zip(results, tracks, strict=True)
    )


@functools.lru_cache(maxsize=4096)
def _is_dense(shape: torch.Size, strides: tuple[int, ...]) -> bool:
    return torch.empty_like(torch.empty_strided(shape, strides, device="meta")).stride() == strides


def _for_form(
    function: Function, arguments: tuple[Any, ...], keywords: tuple[str, ...], specs: Specs
) -> tuple[Effect, Specs]:
    """Most operations keep one layout, and are tried once for all shapes."""
    layouts = {spec[:2] for spec in specs if spec.shape}
    is_plain = function.is_elementwise and len(layouts) < 2 and not {"memory_format", "out"}.intersection(keywords)
    if not is_plain or (layouts and not _is_dense(*next(iter(layouts)))):
        return _tried(function, arguments, keywords, specs, "meta")
    small = tuple(Spec(torch.Size([2]), (1,), *spec[2:]) if spec.shape else spec for spec in specs)
    effect, results = _tried(function, arguments, keywords, small, "cpu")
    return effect, tuple(Spec._make((*next(iter(layouts)), *spec[2:])) if spec.shape else spec for spec in results)


def infer(
    function: Function, arguments: tuple[Any, ...], keywords: tuple[str, ...], operands: list[Specs], forms: int
) -> tuple[Effect, list[Specs]]:
    """The arguments name their tensors by position among the operands."""
    with _compat.without_function_modes(), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        by_form = zip(*operands, strict=True) if operands else [()] * forms
        effects, results = zip(*(_for_form(function, arguments, keywords, specs) for specs in by_form), strict=True)
    return for_all_forms(effects), list(zip(*results, strict=True))
