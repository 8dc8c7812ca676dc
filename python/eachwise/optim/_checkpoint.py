"""Writes and reads a checkpoint. docs/optim.md describes the format."""

import copy
import math
import numbers
import sys
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import StateDict

from .. import _compat
from .._distributed import is_dtensor, shards_of
from .._trace.per_item import plain_number
from . import _doubts
from ._codes import CODES, SCALES, are_sound
from ._masters import HALVES, LOW_BITS
from ._options import RULE_KEY, Group, is_compact
from ._pinned import on_device
from ._settling import check_shapes
from ._slots import (
    AVERAGE,
    STEP,
    Moments,
    Slot,
    average_dtype,
    beside,
    can_hold,
    conversions,
    copy_like,
    count_for,
    decoded,
    fill_for,
    filled_like,
    has_nan,
    holds,
    moment_dtype,
    moments_for,
    offloads,
    place_of,
    placed_like,
    slots_of,
    write,
)

FORMAT_KEY, FORMAT = "eachwise_format", 2
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "int8": torch.int8}
_BLANK = "eachwise_blank"
_COUNTLESS_RULES = ("SGD", "RMSprop", "Lion", "Muon")  # their formulas need no count from a checkpoint
_WITHOUT_EFFECT = ("foreach", "fused", "capturable")


def _plain(value: Any) -> Any:
    """A tensor is copied, since a later load writes into it."""
    return value.detach().clone() if isinstance(value, Tensor) else plain_number(value)


def set_format(group: Group) -> None:
    """The oldest that can hold it. All groups of one format have the same keys, as a distributed load needs."""
    if is_compact(group):
        group.update({FORMAT_KEY: 2, "master_bits": group.get("master_bits"), "offload": group.get("offload", False)})


def plain_group(group: Group) -> Group:
    """With values that `weights_only=True` and torch.distributed.checkpoint take, which a dtype is not."""
    plain = {name: _plain(value) for name, value in group.items()}
    set_format(plain)
    if isinstance(plain["state_dtype"], torch.dtype):
        plain["state_dtype"] = str(plain["state_dtype"]).removeprefix("torch.")
    for name in ("betas", "adamw_betas", "ns_coefficients", "eps") if RULE_KEY in plain else ():
        if isinstance(plain.get(name), (tuple, list)) or (name in plain and name != "eps"):
            plain[name] = tuple(map(_plain, plain[name]))
    return plain


def check_format(place: str, group: Mapping[str, Any]) -> None:
    """A group without a version is one of torch.optim's."""
    version = group.get(FORMAT_KEY, FORMAT)
    if not isinstance(version, int) or not 1 <= version <= FORMAT:
        raise ValueError(f"{place}the format is {version!r}, but this eachwise reads up to {FORMAT}: upgrade eachwise")


def decode_vectors(optimizer: Any, saved: StateDict) -> None:
    """Whether a vector's state is coded depends on the number of ranks, which a distributed checkpoint must not."""
    for group, packed in zip(optimizer.param_groups, saved["param_groups"], strict=True):
        for param, key in zip(group["params"], packed["params"], strict=True):
            state = saved["state"].get(key, {}) if param.dim() == 1 else {}
            for name in [name.removesuffix(CODES) for name in state if str(name).endswith(CODES)]:
                state = saved["state"][key] = dict(state)
                pair = state.pop(name + CODES), state.pop(name + SCALES)
                state[name] = decoded(param, *pair, Slot(0, average_dtype(param)))


def make_blank(optimizer: Any, saved: StateDict) -> None:
    """`set_state_dict` lays a full checkpoint over the optimizer's state dict, and loads what shows through as well.

    So it gets one with every key and no values: tensors of NaN, integers of 0, and options that are `_BLANK`.
    """
    for group, packed in zip(optimizer.param_groups, saved["param_groups"], strict=True):
        for param, key in zip(group["params"], packed["params"], strict=True):
            own = saved["state"].get(key, {})
            if not (own or param.requires_grad):
                continue
            options = group | {"offload": False} | ({"ema_decay": 0} if AVERAGE in own else {})
            blank = saved["state"][key] = {**own, STEP: count_for(param, math.nan)}
            moments = moments_for(param, optimizer._moments(group))
            uncoded = {name: each._replace(may_be_coded=False) for name, each in moments.items()}
            for name, slot in (slots_of(param, options, uncoded) | slots_of(param, options, moments)).items():
                dtype = getattr(own.get(name), "dtype", slot.dtype)
                first = math.nan if dtype.is_floating_point or dtype.is_complex else 0
                blank[name] = filled_like(param, slot._replace(first=first, dtype=dtype))
        for name in [*(name for name in packed if name != "params"), STEP, _BLANK]:
            value = packed.get(name)
            packed[name] = [_BLANK] * len(value) if isinstance(value, (tuple, list)) else _BLANK


def _is_blank(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_is_blank, value))
    if not isinstance(value, Tensor):
        return isinstance(value, str) and value == _BLANK
    is_nan = shards_of(value).isnan().all()
    if is_dtensor(value):
        from .._distributed import dtensor

        return value.numel() > 0 and dtensor.holds_on_all_shards(is_nan, value)
    return value.numel() > 0 and bool(is_nan)


def with_flattened_entries(saved: StateDict) -> StateDict:
    """Of a flattened checkpoint, `set_state_dict` passes on only the entries that the optimizer already has."""
    flat = _compat.distributed_load()
    if not flat or "state" in flat:
        return saved
    states = {key: dict(entries) for key, entries in saved["state"].items()}
    for path, value in flat.items():
        key, _, name = path.removeprefix("state.").rpartition(".")
        if path.startswith("state.") and key in states:
            states[key].setdefault(name, value)
    return saved | {"state": states}


def _kept_storage(now: Group, loaded: Group) -> Group:
    """The optimizer's options that a load keeps, and converts the checkpoint's state to."""
    kept = {"offload": now.get("offload", False)} if "offload" in loaded else {}
    if now["state_dtype"] is not None and torch.int8 in (now["state_dtype"], loaded["state_dtype"]):
        kept["state_dtype"] = now["state_dtype"]
    return kept if now.get("master_bits") is None else kept | {"master_bits": now["master_bits"]}


def _check_scales(place: str, entries: Group, moments: Moments) -> None:
    for name, moment in moments.items():
        if name + SCALES in entries and not are_sound(shards_of(entries[name + SCALES]), moment.is_signed):
            raise ValueError(f"the state {name + SCALES!r} of {place} is damaged, or is another rule's")


def _tensors_in(values: Any) -> list[Tensor]:
    if isinstance(values, (dict, tuple, list)):
        return [
            each for value in (values.values() if isinstance(values, dict) else values) for each in _tensors_in(value)
        ]
    return [values] if isinstance(values, Tensor) else []


def _storage(tensor: Tensor) -> int:
    """Its address; 0 if there is none to be had."""
    shard = shards_of(tensor)
    return shard.untyped_storage().data_ptr() if _form(shard) else 0


def _form(value: Any) -> Any:
    return type(value) is Tensor and value.layout == torch.strided and (value.shape, value.dtype, value.device)


class Load:
    """A checkpoint that has been checked against an optimizer. Nothing is written before `install`.

    Values go into the tensors that the optimizer has, since a CUDA graph or a schedule may hold on to those.
    """

    def __init__(self, optimizer: Any, saved: Mapping[str, Any], was_captured: bool) -> None:
        if not isinstance(saved.get("state"), Mapping) or not isinstance(saved.get("param_groups"), (list, tuple)):
            raise ValueError("an optimizer's checkpoint must be a dict with 'state' and 'param_groups'")
        self.optimizer, self.was_captured = optimizer, was_captured
        self.warnings: list[str] = []
        self.has_unstarted_averages = False
        self.orphans: list[Tensor] = []  # what a graph may use, and the optimizer no longer will
        self._is_overlay = any(_BLANK in group for group in saved["param_groups"])
        self._storages = {0, *map(_storage, _tensors_in(optimizer.state))}
        self._targets: set[Any] = set()
        self._sources: list[Any] = []  # an offloaded tensor's alias does not keep its memory
        self._writes: list[tuple[Group, Group, Group]] = []  # a parameter's old state, its new one, and the values
        self._option_writes: dict[int, tuple[Tensor, Tensor]] = {}
        saved_groups = [
            {name: value for name, value in group.items() if not (self._is_overlay and _is_blank(value))}
            for group in saved["param_groups"]
        ]
        self.groups = self._read_groups(saved_groups)
        with torch.inference_mode(False), torch.no_grad():
            self.state = self._read_state(dict(saved["state"]), [FORMAT_KEY in group for group in saved_groups])
            self._options = [
                {name: self._place_option(now[name], group[name]) for name in (now.keys() & group.keys()) - {"params"}}
                for now, group in zip(optimizer.param_groups, self.groups, strict=True)
            ]
        if was_captured:
            self._check_graph()

    def _read_groups(self, saved: list[Group]) -> list[Group]:
        """With the current value of each option that they lack."""
        current = self.optimizer.param_groups
        for index, group in enumerate(saved):
            check_format(f"the checkpoint's param_groups[{index}]: ", group)
        sizes, wanted = ([len(group["params"]) for group in each] for each in (saved, current))
        if sizes != wanted:
            raise ValueError(f"the checkpoint's groups have {sizes} parameters, but the optimizer's have {wanted}")
        groups = []
        for index, (now, then) in enumerate(zip(current, saved, strict=True)):
            if RULE_KEY in now and then.get(RULE_KEY, now[RULE_KEY]) != now[RULE_KEY]:
                raise ValueError(f"the checkpoint is one of {then[RULE_KEY]!r}, but the optimizer is {now[RULE_KEY]!r}")
            group = {**now, **then, FORMAT_KEY: 1, "params": list(then["params"])}
            group["state_dtype"] = _DTYPES.get(group["state_dtype"], group["state_dtype"])
            self.optimizer._check_options(f"the checkpoint's param_groups[{index}]: ", group)
            group |= _kept_storage(now, group)
            set_format(group)
            if FORMAT_KEY not in then:
                self.warnings += _doubts.other_algorithm(then, self.optimizer.defaults)
            if names := ", ".join(_doubts.switched_off(now, group)):
                self.warnings.append(f"the checkpoint switches off {names}: to keep that, set it in param_groups again")
            groups.append(group)
        return groups

    def _read_state(self, remaining: dict[Any, Any], are_own: list[bool]) -> dict[Any, Any]:
        found: dict[Tensor, tuple[Group, Group]] = {}
        for index, (group, now) in enumerate(zip(self.groups, self.optimizer.param_groups, strict=True)):
            before = dict(group)
            for position, (key, param) in enumerate(zip(group["params"], now["params"], strict=True)):
                state = remaining.pop(key, {})
                place = f"{place_of(index, position)} in the checkpoint"
                entries = self._read_entries(place, param, state, before, are_own[index])
                if STEP in before and entries.get(STEP) is before[STEP]:
                    group.pop(STEP, None)
                found.setdefault(param, (entries, group))  # a parameter may be listed twice
        if self._is_overlay and remaining:
            self.warnings.append("full_state_dict=True loses state that is numbered: name it, or use load_state_dict")
            remaining = {}
        if not self.was_captured and all(self._is_placeholder(param, *each) for param, each in found.items()):
            found = {}
        placed = {param: self._place_state(param, *each) for param, each in found.items()}
        return remaining | {param: state for param, state in placed.items() if state}

    def _read_entries(self, place: str, param: Tensor, state: Any, group: Group, is_own: bool) -> Group:
        initial = moments_for(param, self.optimizer._moments(group))
        names = [STEP, *(name + end for name in initial for end in ("", CODES, SCALES)), AVERAGE, LOW_BITS]
        if not isinstance(state, Mapping):
            raise ValueError(f"the state of {place} must be a dict, not {type(state).__name__}")

        def is_absent(name: str, value: Any) -> bool:
            if name not in names or not isinstance(value, Tensor):
                return value is None or (name in names and isinstance(value, dict) and not value)
            # Ranks must agree on what is absent, and only with a full checkpoint are all known to be loading.
            return (self._is_overlay or (name == AVERAGE and not is_dtensor(value))) and _is_blank(value)

        entries = {name: value for name, value in state.items() if not is_absent(name, value)}
        for name in initial if self._is_overlay else ():  # blank integers are 0, and go with what is beside them
            if name + SCALES in state and name + SCALES not in entries:
                entries.pop(name + CODES, None)
        if self._is_overlay and STEP not in entries:
            entries.pop(LOW_BITS, None)
        if param.dtype in HALVES and getattr(entries.get(LOW_BITS), "dtype", None) == param.dtype:
            del entries[LOW_BITS]
            self.warnings.append("torch.optim has cast the low bits of master weights, so they start anew at 0")
        check_shapes(place, param, entries, initial)
        _check_scales(place, entries, initial)
        missing = [name for name in initial if not holds(entries, name)]
        # Its own checkpoint may be from just after an option that needs more state was switched on.
        if missing and not is_own and entries.keys() - {STEP, AVERAGE}:
            raise ValueError(f"{place} has no state {missing[0]!r}: is it from another kind of optimizer?")
        if not is_own and (unknown := [name for name in entries if name not in names]):
            self.warnings.append(f"the checkpoint has the state {unknown}, which this optimizer does not use")
        lost = [name for name in missing if name not in state and name + CODES not in state]
        lost += [name for name in slots_of(param, group, {}) if name not in state]
        if lost and is_own and entries and _compat.distributed_load() is not None:
            self.warnings.append(
                f"the state {lost} starts anew, since torch.distributed.checkpoint loads only what the optimizer has: "
                "build that with the options of the saved one"
            )
        if len(missing) < len(initial):
            entries[STEP] = self._read_count(param, entries, group)
            check_shapes(place, param, entries, {})
        return entries

    def _read_count(self, param: Tensor, entries: Group, group: Group) -> Any:
        """For state that has moments."""
        count, rule = entries.get(STEP), group.get(RULE_KEY)
        if rule == "SGD" and count is not None and count == 0 and "momentum_buffer" in entries:
            return int(shards_of(entries["momentum_buffer"]).any())  # torch.optim.SGD steps without counting
        if count is None and rule not in _COUNTLESS_RULES:
            count = group.get(STEP)  # as timm's Lamb and apex save it
            if count is None and param.numel():
                self.warnings.append("the checkpoint has state but no count 'step', so the next step is number 2")
        return 1 if count is None else count

    def _is_placeholder(self, param: Tensor, entries: Group, group: Group) -> bool:
        """A new Adagrad saves such state. If it were kept, torch.distributed.checkpoint would not add the rest."""
        if not entries or not self.optimizer._starts_with_state:
            return not entries
        initial = self.optimizer.initial_state(group)
        if entries.keys() != {STEP, *initial} or entries[STEP] != 0:
            return False
        return all((shards_of(entries[name]) == fill_for(param, value)).all() for name, value in initial.items())

    def _place_state(self, param: Tensor, entries: Group, group: Group) -> Group:
        moments, old = moments_for(param, self.optimizer._moments(group)), self.optimizer.state.get(param, {})
        wanted = slots_of(param, group, moments)
        made = conversions(param, entries, moments, wanted)
        entries = {name: value for name, value in (entries | made).items() if value is not None}
        if LOW_BITS not in wanted and entries.pop(LOW_BITS, None) is not None:
            self.warnings.append("the checkpoint has the low bits of master weights, which these parameters lose")
        slots = {name: wanted[name] for name in entries.keys() & wanted.keys()}
        for name in [name for name in entries.keys() & moments if moments[name].shape is None]:
            dtype = moment_dtype(param, group, torch.promote_types(entries[name].dtype, param.dtype))
            slots[name] = slots[name]._replace(dtype=dtype)
        if AVERAGE in entries:
            dtype = torch.promote_types(entries[AVERAGE].dtype, average_dtype(param))
            slots[AVERAGE] = Slot(math.nan, dtype, offloads(param, group))
        if self.was_captured and old:  # a graph cannot create state, so what the checkpoint lacks starts anew in place
            if STEP not in entries or (moments and not any(holds(entries, name) for name in moments)):
                entries[STEP] = 0
            for name, slot in wanted.items():
                if name in old and name not in entries:
                    slots[name] = slot._replace(dtype=old[name].dtype)
                    entries[name] = filled_like(param, slots[name]._replace(is_offloaded=False))
        self.has_unstarted_averages |= AVERAGE in entries and has_nan(entries[AVERAGE])
        new, values = {}, {}
        for name, value in entries.items():
            name = sys.intern(name) if type(name) is str else name  # a step finds entries fastest by identity
            if name in made and not can_hold(param, old.get(name), slots[name]):
                new[name] = value
                continue
            new[name], source = self._place_entry(param, name, value, slots.get(name), old.get(name))
            if source is not None:
                values[name] = source
        if type(old) is dict and not values and old.keys() == new.keys() and all(old[key] is new[key] for key in new):
            return old
        self._writes.append((old, new, values))
        return new

    def _place_entry(self, param: Tensor, name: str, value: Any, slot: Any, own: Any) -> tuple[Any, Tensor | None]:
        """The entry, and what is yet to be written into it. The count and unknown entries have no slot."""
        is_own, given = value is own, value
        if slot is not None:
            has_room = can_hold(param, own, slot)
        else:
            if name == STEP:
                value = count_for(param, value)
            else:
                value = (
                    value.detach().to(param.device, copy=True) if isinstance(value, Tensor) else copy.deepcopy(value)
                )
            has_room = _form(own) and _form(own) == _form(value) and own.is_contiguous()
        address = has_room and (_storage(own) or id(own), shards_of(own).storage_offset())
        if not has_room or own.is_inference() or address in self._targets:
            return value if slot is None else copy_like(param, value, slot), None
        self._targets.add(address)
        if is_own:  # torch.distributed.checkpoint has loaded into it
            return own, None
        value = value if slot is None else placed_like(beside(param, slot), on_device(value))
        if _storage(value) in self._storages:
            return own, shards_of(value).clone()
        self._sources.append(given)
        return own, value

    def _place_option(self, own: Any, value: Any) -> Any:
        if isinstance(own, (tuple, list)) and isinstance(value, (tuple, list)) and len(own) == len(value):
            return tuple(map(self._place_option, own, value)) if _tensors_in(own) else value
        if not isinstance(own, Tensor):
            return value
        is_number = value.numel() == 1 if isinstance(value, Tensor) else isinstance(value, numbers.Real)
        if self.was_captured and is_number and own.numel() == 1:
            value = torch.as_tensor(value, dtype=own.dtype).reshape(own.shape)
        if not isinstance(value, Tensor) or (own.shape, own.dtype) != (value.shape, value.dtype):
            return value
        value = value.detach().to(own.device, copy=True)
        # Groups that share a tensor may have been saved with several values.
        return own if torch.equal(self._option_writes.setdefault(id(own), (own, value))[1], value) else value

    def _check_graph(self) -> None:
        kept = set(map(id, _tensors_in([self.state, self._options])))
        named = [pair for state in self.optimizer.state.values() if type(state) is dict for pair in state.items()]
        unseen = set()
        for now, loaded in zip(self.optimizer.param_groups, self._options, strict=True):
            for name in (self.optimizer.defaults.keys() & now.keys()).difference(_WITHOUT_EFFECT):
                named.append((name, now[name]))
                pairs = [(now[name], loaded[name])]
                pairs = list(zip(*pairs[0], strict=False)) if name.endswith("betas") else pairs
                if any(a is not b and (_tensors_in([a, b]) or a != b) for a, b in pairs):
                    unseen.add(name)
        for name, value in named:
            if orphans := [each for each in _tensors_in(value) if id(each) not in kept]:
                self.orphans += orphans
                unseen.add(name)
        if unseen:
            self.warnings.append(
                f"a CUDA graph of this optimizer's step will not see the loaded {sorted(unseen)}: capture it again"
            )

    @torch.no_grad()
    def install(self) -> None:
        """After PyTorch's load has put in `groups`, and emptied the state."""
        self.optimizer.state.update(self.state)
        for group, options in zip(self.optimizer.param_groups, self._options, strict=True):
            for name, value in options.items():
                if any(id(each) in self._option_writes for each in _tensors_in(value)):
                    group[name] = value
        with torch.inference_mode():  # which may write to any tensor
            for own, value in self._option_writes.values():
                own.copy_(value)
        while self._writes:
            old, new, values = self._writes.pop()
            # An earlier state_dict() holds `old`, and must keep its values. If there is none, these are freed at once.
            with torch.inference_mode(False):
                for name in new:
                    if isinstance(new[name], Tensor) and old.get(name) is new[name]:
                        old[name] = new[name].detach().clone()
            for name, value in values.items():
                write(new[name], value)
