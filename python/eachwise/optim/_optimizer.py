"""The class that turns a rule into an optimizer."""

import contextlib
import dataclasses
import inspect
import itertools
import math
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT, StateDict

from .. import _compat, foreach
from .._distributed import shards_of
from .._distributed.fsdp import drop_gathered_parameters, note_as_whole, refuse_flat_shards
from . import _checkpoint, _masters, _pinned
from ._options import Group, check_features
from ._pure import traceable
from ._settling import master_of, repair
from ._slots import (
    AVERAGE,
    STEP,
    First,
    Moment,
    Moments,
    fill_for,
    has_nan,
    moments_for,
    placed_like,
    sharded_like,
    slots_of,
    write,
)
from ._step import take_step


@dataclasses.dataclass
class _Status:
    """What changes as an optimizer runs. Lightning's wrappers inherit its class, and share only its attributes."""

    grad_norm: Tensor | None = None
    holds_averages: bool = False
    may_have_unstarted_averages: bool = False  # which are NaN
    was_captured: bool = False
    orphans: list[Tensor] = dataclasses.field(default_factory=list)  # kept alive for a CUDA graph
    token: object = dataclasses.field(default_factory=object)  # stands for the optimizer in caches


class Optimizer(torch.optim.Optimizer):
    """A subclass gives `rule`, and `initial_state` if it keeps any. Each option but `fused` is one of every group.

    Args:
        defaults: the rule's own options.
        max_grad_norm: clips by the 2-norm of all groups' gradients, without writing to them.
        skip_nonfinite: skips a step whose norm is not finite.
        ema_decay: keeps an exponential moving average of each parameter.
        stochastic_rounding: for bfloat16 parameters and state.
        rounding_seed: selects its noise, and must be the same on every replica.
        state_dtype: that of the rule's state; by default the parameter's. `torch.int8` codes it in blocks.
        master_bits: 24 or 32 keeps so many bits of each 16-bit parameter.
        offload: keeps the state of parameters on a GPU in pinned host memory.
        fused: False leaves unscaling and skipping to the `GradScaler`.
    """

    _starts_with_state = False  # whether torch.optim's class of that name has state before its first step
    _needs_shapes = False  # whether it would take a flat shard for a vector

    def __init__(
        self,
        params: ParamsT,
        defaults: Mapping[str, Any],
        *,
        max_grad_norm: float | Tensor | None = None,
        skip_nonfinite: bool = False,
        ema_decay: float | Tensor | None = None,
        stochastic_rounding: bool = False,
        rounding_seed: int = 0,
        state_dtype: torch.dtype | None = None,
        master_bits: int | None = None,
        offload: bool = False,
        fused: bool | None = None,
    ) -> None:
        options = {
            "max_grad_norm": max_grad_norm,
            "skip_nonfinite": skip_nonfinite,
            "ema_decay": ema_decay,
            "stochastic_rounding": stochastic_rounding,
            "rounding_seed": rounding_seed,
            "state_dtype": state_dtype,
            **({} if master_bits is None else {"master_bits": master_bits}),
            **({} if offload is False else {"offload": offload}),
        }
        if taken := options.keys() & defaults.keys():
            raise ValueError(f"defaults must not name {taken.pop()!r}: pass that as an argument of its own")
        options = {**defaults, **options, _checkpoint.FORMAT_KEY: 1}
        self._check_options("", options)
        self._status, self._unscales = _Status(), defaults.get("fused", fused) is not False
        super().__init__(params, options)

    @property
    def grad_norm(self) -> Tensor | None:
        """The last step's, unscaled and before clipping; None without `max_grad_norm` or `skip_nonfinite`."""
        return self._status.grad_norm

    @grad_norm.setter
    def grad_norm(self, value: Tensor | None) -> None:
        self._status.grad_norm = value

    @property
    def _step_supports_amp_scaling(self) -> bool:
        """FSDP1's scaler tells the other ranks of an overflow only when it does the unscaling itself."""
        may_be_flat = "torch.distributed.fsdp" in sys.modules and torch.distributed.is_initialized()
        return self._unscales and not (may_be_flat and any(map(_compat.is_flattened_by_fsdp, self._parameters())))

    @_step_supports_amp_scaling.setter
    def _step_supports_amp_scaling(self, value: bool) -> None:
        self._unscales = value

    def _parameters(self) -> list[Tensor]:
        return list(itertools.chain.from_iterable(group["params"] for group in self.param_groups))

    def initial_state(self, group: Group) -> Mapping[str, First]:
        """The tensors that the rule keeps for each parameter of this group, with the value that each starts at.

        A function in place of a value gets a copy of the parameter. It gives a tensor of any shape, a value, or None
        if that parameter has no such state. Which it gives must follow from the shape: it is tried on a meta tensor.
        """
        return {}

    def _too_fine_for_8_bits(self, group: Group) -> tuple[str, ...]:
        return ()

    def _moments(self, group: Group) -> Moments:
        rule, fine = traceable(self), self._too_fine_for_8_bits(group)
        initial = self.initial_state(group)
        return {name: Moment(first, rule.is_signed(name), name not in fine) for name, first in initial.items()}

    def rule(self, param: Tensor, grad: Tensor, state: dict[str, Tensor], group: Group) -> None:
        """Updates one parameter and its state in place, in PyTorch code that does not branch on values.

        The tensors are float32 or wider. `grad` is a copy, unscaled and clipped. `state["step"]` is 1 at first.
        """
        raise NotImplementedError(f"{type(self).__name__} must define rule(self, param, grad, state, group)")

    def _check_options(self, place: str, group: Group) -> None:
        check_features(place, group)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if isinstance(param_group, dict):
            self._check_options(f"param_groups[{len(self.param_groups)}]: ", self.defaults | param_group)
        super().add_param_group(param_group)
        _checkpoint.set_format(param_group)
        note_as_whole(param_group["params"])

    def step(self, *args: Any, **kwargs: Any) -> Any:
        """Takes one step, and returns what the closure returns. Hooks get the closure as it was passed."""
        # PyTorch's wrapper costs as much as two launches. It is already around the step of a subclass that has one.
        if type(self).step is Optimizer.step and _compat.is_step_observed(self):
            return _observed_step(self, *args, **kwargs)
        if torch.compiler.is_dynamo_compiling() or _compat.dynamo_callback() is not None:
            return _step_outside_dynamo(self, *args, **kwargs)
        return _step(self, *args, **kwargs)

    step.hooked = True  # type: ignore[attr-defined]
    step.__signature__ = inspect.signature(torch.optim.Optimizer.step)  # type: ignore[attr-defined]

    def ema_parameters(self) -> list[Tensor]:
        """The averages, in the order of the parameters. One that has not started is a copy of its parameter."""
        groups = [group for group in self.param_groups for _ in group["params"]]
        return [
            master_of(param, group, self.state.get(param, {})) if average is None else average
            for (param, average), group in zip(self._averages(), groups, strict=True)
        ]

    def master_parameters(self) -> Iterator[Tensor]:
        """A copy of each parameter in turn, in float32 or wider, with the low bits that `master_bits` keeps."""
        for group in self.param_groups:
            for param in group["params"]:
                yield master_of(param, group, self.state.get(param, {}))

    @torch.no_grad()
    def load_master_parameters(self, values: Iterable[Tensor]) -> None:
        """Sets the parameters from a wider copy of each, on any device, with as many low bits as they keep."""
        params, values = self._parameters(), list(values)
        if len(values) != len(params):
            raise ValueError(f"values has {len(values)} tensors, but the optimizer has {len(params)} parameters")
        for index, (param, value) in enumerate(zip(params, values, strict=True)):
            if not isinstance(value, Tensor) or value.shape != param.shape or value.is_complex() != param.is_complex():
                got = f"{value.dtype} of shape {tuple(value.shape)}" if isinstance(value, Tensor) else repr(type(value))
                raise ValueError(f"values[{index}] is {got}, but its parameter is {param.dtype} {tuple(param.shape)}")
        if any(callable(first) for group in self.param_groups for first in self.initial_state(group).values()):
            for param, value in zip(params, values, strict=True):  # state may start from them
                param.copy_(placed_like(param, value))
        self._complete_state(creates=True)
        drop_gathered_parameters()
        torch.clear_autocast_cache()
        for param, value in zip(params, values, strict=True):
            shard, low = shards_of(placed_like(param, value)), self.state.get(param, {}).get(_masters.LOW_BITS)
            if low is not None and param.dtype in _masters.HALVES:
                shard, low_bits = _masters.split(shard.to(param.device, torch.float32), param.dtype, low.dtype)
                write(low, low_bits)
            param.copy_(sharded_like(param, shard))

    def _averages(self) -> list[tuple[Tensor, Tensor | None]]:
        pairs = [(param, self.state.get(param, {}).get(AVERAGE)) for param in self._parameters()]
        _pinned.wait_for(self.state.values())
        has_decay = any(group["ema_decay"] is not None for group in self.param_groups)
        if not has_decay and all(average is None for _, average in pairs):
            raise RuntimeError("there are no averages: give the optimizer or one of its groups an ema_decay")
        for index, (param, average) in enumerate(pairs if self._status.may_have_unstarted_averages else ()):
            if average is not None and has_nan(average):
                own = _pinned.on_device(average)
                pairs[index] = param, torch.where(own.isnan(), param.detach().to(own.dtype), own)
        return pairs

    @contextlib.contextmanager
    def use_ema(self) -> Iterator[None]:
        """Within this block the parameters hold their averages, to evaluate or save. It keeps a copy of them."""
        pairs = [(param, average) for param, average in self._averages() if average is not None]
        params, averages = [param for param, _ in pairs], [_pinned.on_device(average) for _, average in pairs]
        refuse_flat_shards([[param] for param in self.state], "use_ema")
        if self._status.holds_averages:
            yield
            return
        kept = [param.detach().clone() for param in params]
        self._status.holds_averages = True
        try:
            _copy(params, averages)
            versions = list(map(_compat.version_of, params))
            yield
            is_changed = versions != list(map(_compat.version_of, params)) or not all(map(_holds, params, averages))
        finally:
            _copy(params, kept)
            self._status.holds_averages = False
        if is_changed:
            warnings.warn(
                "parameters or averages were changed inside use_ema(), whose end has put the earlier parameters back: "
                "load them outside the block",
                stacklevel=3,
            )

    def state_dict(self) -> StateDict:
        """As torch.optim's. It holds the state's own tensors, and waits for the GPU if those are offloaded."""
        if _compat.distributed_load() is None:
            self._warn_if_averaged()
            if _compat.is_distributed_save():  # which loads only the entries that it finds here
                self._complete_state()
        _pinned.wait_for(self.state.values())
        with self.register_state_dict_post_hook(lambda _, saved: self._pack(saved), prepend=True):
            return super().state_dict()

    def _warn_if_averaged(self) -> None:
        if self._status.holds_averages:
            warnings.warn(
                "the optimizer is being saved inside use_ema(), so a run that resumes with the weights saved there "
                "starts from their averages: save the checkpoint outside the block",
                stacklevel=3,
            )

    def _pack(self, saved: StateDict) -> None:
        saved["param_groups"] = list(map(_checkpoint.plain_group, saved["param_groups"]))
        if _compat.is_distributed_save():
            prepare = _checkpoint.decode_vectors if _compat.distributed_load() is None else _checkpoint.make_blank
            prepare(self, saved)

    def _complete_state(self, creates: bool = False) -> None:
        """Adds what is missing, ahead of a step: to the state that is there, or with `creates` for all parameters."""
        wanted = []
        for group in self.param_groups:
            declared = self._moments(group)
            for param in group["params"]:
                state, moments = self.state.get(param, {}), moments_for(param, declared)
                is_wanted = state or ((creates or self._starts_with_state) and param.requires_grad)
                if is_wanted and any(state.get(name) is None for name in (STEP, *slots_of(param, group, moments))):
                    self._status.may_have_unstarted_averages |= group["ema_decay"] is not None and AVERAGE not in state
                    wanted.append((param, group, moments))
        repair(wanted, self.state, in_step=False)

    def load_state_dict(self, state_dict: StateDict) -> None:
        """As torch.optim's, but it writes into the state that is there, and an option that it lacks keeps its value."""
        if "_status" not in vars(self):  # Lightning's wrapper, which would keep the loaded state to itself
            return Optimizer.load_state_dict(self.optimizer, state_dict)  # type: ignore[attr-defined]
        _pinned.wait_for(self.state.values())
        loads: list[_checkpoint.Load] = []

        def read(_: Any, saved: StateDict) -> StateDict:
            loads.append(load := _checkpoint.Load(self, saved, self._status.was_captured))
            for message in dict.fromkeys(load.warnings):
                warnings.warn(message, stacklevel=6)
            self._status.may_have_unstarted_averages |= load.has_unstarted_averages
            self._status.orphans += load.orphans
            return {"state": {}, "param_groups": load.groups}

        # Between the user's own hooks, which so see what they would see in torch.optim.
        with (
            self.register_load_state_dict_pre_hook(read),
            self.register_load_state_dict_post_hook(lambda _: loads.pop().install(), prepend=True),
        ):
            super().load_state_dict(_checkpoint.with_flattened_entries(state_dict))

    def __getstate__(self) -> dict[str, Any]:
        self._warn_if_averaged()
        _pinned.wait_for(self.state.values())
        return super().__getstate__() | {"_unscales": self._unscales}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for index, group in enumerate(state["param_groups"]):
            _checkpoint.check_format(f"param_groups[{index}]: ", group)
        super().__setstate__(state)
        if "_status" not in vars(self):  # a copy, or one that was unpickled
            self._status = _Status(may_have_unstarted_averages=True)
            self._unscales = state.get("_unscales", self.defaults.get("fused") is not False)
            note_as_whole(self._parameters())


def _holds(param: Tensor, average: Tensor) -> bool:
    """Finds writes through `.data` too, which no version counter sees."""
    held, given = shards_of(param).detach(), shards_of(average)
    return not given.numel() or torch.allclose(held, given.to(held), rtol=0, atol=0, equal_nan=True)


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    """Also drops the copies that a model may be computing with."""
    if targets:
        drop_gathered_parameters()
        torch.clear_autocast_cache()
        with torch.no_grad():
            foreach.copy_(targets, sources)


def _probe(optimizer: Optimizer) -> None:
    """Creates state for torch.distributed.checkpoint, and counts as a step just where it does in torch.optim."""
    optimizer._status.may_have_unstarted_averages = True
    if optimizer._starts_with_state:
        optimizer._complete_state()
        return
    take_step(optimizer)
    for param, state in optimizer.state.items():
        if AVERAGE in state:  # the weights may be about to be replaced
            shards_of(_pinned.on_device(state[AVERAGE])).fill_(fill_for(param, math.nan))


def _step(optimizer: Optimizer, closure: Callable[[], Any] | None = None) -> Any:
    status = optimizer._status
    if not optimizer.state and _compat.is_distributed_probe():
        return _probe(optimizer)
    if status.holds_averages:
        raise RuntimeError("step() was called inside use_ema(), where the parameters hold their averages")
    loss = None
    if closure is not None:
        with torch.enable_grad():
            loss = closure()
    status.grad_norm = take_step(optimizer)
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        status.was_captured = True
    return loss


_step_outside_dynamo: Callable[..., Any] = _compat.disable_dynamo(_step)
_observed_step: Callable[..., Any] = torch.optim.Optimizer.profile_hook_step(_step_outside_dynamo)
