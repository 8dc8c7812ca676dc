"""Records what a function does to its tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _binding, _compat
from .catalog import entries
from .per_item import NUMBERS, Disagreement, Numbers, Shapes, holds_tensors, integers_by_item, plain_number, tensors_in
from .questions import Facts
from .record import (
    AUTOCAST,
    GRAD_OFF,
    GRAD_ON,
    MOST_INPUTS,
    MOST_LISTS,
    MOST_STEPS,
    MOST_VIEWS,
    Entry,
    Fixed,
    Input,
    Operation,
    Record,
    Step,
    Variable,
)
from .refusal import Untraceable, latest, refuse, refuse_function, refuse_impure
from .symbols import Formula, Symbol
from .table import Parameter, trait
from .watcher import Watcher

_WITHOUT_EFFECT = {"memory_format": torch.preserve_format, "non_blocking": True, "_stacklevel": 3}
# Beyond so many inputs, a loop's uses of one number share an input. Before, two options that happen to be one object
# must not make another record, and so another kernel.
_FEW_INPUTS = 48
_new = tuple.__new__  # a third of the time of a named tuple's own


class Trace:
    """One run of a function, for items that all go the same way through it."""

    ragged: Sequence[Any] = ()  # shapes that the function got in place of one
    views = 0
    note_on_values = ""  # for the refusal to read one
    is_pure = False  # its record serves later calls, so it must take nothing from outside
    applies_function = False  # a `torch.autograd.Function` to a stand-in; the record has only its forward
    _gave_tracked_tensor = False  # a real one, to such a function
    outside: list[Any] | None = None  # the calls that are left to PyTorch, where that is allowed
    indexed: tuple[Variable, Any, Variable] | None = None  # the latest `x[index]`, and what it gave

    def __init__(self, stand_in_class: Any, watcher: Watcher, items: int, most_inputs: int = MOST_INPUTS) -> None:
        self.items = items
        self.most_inputs = most_inputs  # numbers beyond these are compiled in
        self.asks_dtypes = True  # if not, a cast gives a new stand-in, and the record holds for any dtypes
        self.gave_shape = False
        self.attributes: dict[tuple[Variable, str], Any] = {}  # the stand-ins for those that are tensors
        self.steps: list[Step] = []
        self.inputs: list[Any] = []  # tensors, numbers, and tuples of either
        self.names: list[str] = []
        self.sources: list[tuple[int, Formula]] = []  # the slots of the inputs that are symbols
        self.facts = Facts(self.steps, self.inputs)
        self._class, self._watcher = stand_in_class, watcher
        self._make, self._entries = _binding.load().stand_in, entries()
        self._captured: dict[int, Variable] = {}  # real tensors, by id
        self._numbers: dict[tuple[int, Parameter], Variable] = {}
        self._callers_modes = torch.is_grad_enabled(), _compat.is_forward_ad_enabled()
        self._is_over, self._unusual = False, trait.takes_integers | trait.takes_flag

    def run(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        watcher, latest.message = self._watcher, None
        watcher.trace, version = self, _binding.load().stand_ins_version()
        _compat.push_dispatch_mode(watcher)
        try:
            returned = function(*args, **kwargs)
        except Exception as error:
            if self.ragged:  # perhaps it needs a real `torch.Size`
                raise Disagreement(self.ragged) from None
            # These look at a stand-in without asking it, and complain of the shape or dtype that they find.
            held = _compat.values_in_failed_transform(error)
            if latest.message is None and any(type(each) is self._class for each in held):
                what = f"{name}: a call of `torch.func` or `torch.autograd`"
                raise Untraceable(what, "apply that to the fused function from outside", error) from None
            if latest.message is None or latest.message == str(error):
                error.args = (f"{name}: {error}",) if latest.message else error.args
                raise
            returned = None
        finally:
            _compat.pop_dispatch_mode()
            # No cycle may be left, which would keep the call's tensors until the next collection.
            watcher.trace = None
            watcher.local.clear()
            watcher.taken.clear()
            self.attributes.clear()
            self._is_over = True
            del self._watcher
        if latest.message is not None:
            raise TypeError(f"{name}: {latest.message}")
        self.applies_function |= _binding.load().stand_ins_version() != version
        return returned

    def finish(self, results: Sequence[Any]) -> Record | None:
        """None unless the results are its stand-ins, or local tensors that it has written to."""
        variables = []
        for each in results:
            is_own = type(each) is self._class and each._trace is self
            variable = each._variable if is_own else self._captured.get(id(each))
            if variable is None or (not is_own and isinstance(self.steps[variable], Input)):
                return None
            variables.append(variable)
        return _new(Record, (tuple(self.steps), tuple(variables)))

    def note_functions(self, has_stand_in: bool) -> None:
        """Looks for those that the current op is inside."""
        if _compat.is_forward_ad_enabled() or torch.is_inference_mode_enabled():
            return
        had_grad_mode, had_forward_ad = self._callers_modes
        self.applies_function |= has_stand_in and had_forward_ad
        for args in _compat.values_in_forwards(Trace.run.__code__) if had_grad_mode else ():
            real = [each for each in args if type(each) is not self._class]
            if len(real) < len(args):
                self.applies_function = True
                self._gave_tracked_tensor |= any(isinstance(each, Tensor) and each.requires_grad for each in real)

    def may_be_tracked(self) -> bool:
        modes = (step.mode for step in self.steps if isinstance(step, Operation))
        tensors = (tensor for each in self.inputs for tensor in tensors_in(each))
        has_grad_mode = torch.is_grad_enabled() or any(mode & GRAD_ON for mode in modes)
        return has_grad_mode and (self._gave_tracked_tensor or any(tensor.requires_grad for tensor in tensors))

    def check_tensor_count(self) -> None:
        if (
            sum(map(holds_tensors, self.inputs)) > MOST_LISTS
            or sum(map(bool, map(tensors_in, self.inputs))) > 2 * MOST_LISTS
        ):
            raise ValueError(f"a fused function takes at most {MOST_LISTS} lists, and {2 * MOST_LISTS} tensors in all")

    def count_of(self, views: Any) -> int:
        """For so many views that are about to be taken."""
        if self.views + int(views) > MOST_VIEWS:
            raise ValueError(f"the function has more than the limit of {MOST_VIEWS} views and dimensions: split it")
        return int(views)

    def _integers(self, value: Any, parameter: Parameter) -> Variable:
        """An int stays one, since some of PyTorch's functions take no list of them."""
        self.views += self.count_of(1)
        if type(value) is not int:
            each = integers_by_item(value, self.items)
            if type(value) is not Shapes and not isinstance(value, (tuple, list)):
                each = [numbers[0] for numbers in each]  # type: ignore[misc]
            value = each[0] if each.count(each[0]) == len(each) else tuple(each)
        return self._input(value, "dimensions", Input(False, parameter))

    def _input(self, value: Any, name: str, step: Input) -> Variable:
        self.inputs.append(value)
        self.names.append(name)
        self.steps.append(step)
        return len(self.steps) - 1

    def stand_in(self, value: Any, name: str, traits: int = 0) -> Any:
        has_elements = (
            isinstance(value[0], Tensor) if type(value) is tuple else isinstance(value, Tensor) and value.dim() > 0
        )
        return self._make(self._class, self, self._input(value, name, _new(Input, (has_elements, None, traits))))

    def _capture(self, tensor: Tensor) -> Variable:
        if id(tensor) not in self._captured:
            storage = _compat.storage_id(tensor)
            if self.is_pure and storage not in self._watcher.local:
                refuse_impure("a tensor from outside")
            if storage in self._watcher.taken:
                refuse("a view of a tensor after a traced write to it", "make that tensor with zeros_like")
            self._watcher.captured[storage].append((self, len(self.inputs)))
            self._captured[id(tensor)] = self._input(tensor, "tensor", Input(tensor.dim() > 0))
        return self._captured[id(tensor)]

    def variable_of(self, tensor: Tensor) -> Variable:
        found: Variable = self._argument(tensor, entries()[Tensor.clone].row.parameters[0])
        return found

    def keep_value(self, slot: int) -> None:
        """For a captured tensor that is about to change: steps so far read a copy, and later ones capture it anew."""
        tensor = self.inputs[slot]
        if tensor.requires_grad:
            refuse("a write to a tensor that was used, and requires gradients", "compute a new tensor")
        self.inputs[slot] = tensor.clone()
        del self._captured[id(tensor)]

    def _target(self, tensor: Any) -> Any:
        """A stand-in to write to. A tensor that the function made itself is replaced by a copy from here on."""
        if type(tensor) is self._class:
            return tensor
        if not isinstance(tensor, Tensor) or _compat.storage_id(tensor) not in self._watcher.local:
            refuse("a write to a tensor from outside the function", "pass that tensor as an argument")
        variable = self._capture(tensor)
        if isinstance(self.steps[variable], Input):
            if len(self._watcher.captured[_compat.storage_id(tensor)]) > 1:
                refuse("a write to a tensor whose view was used", "make that tensor with zeros_like")
            variable = self._captured[id(tensor)] = self.record(Tensor.clone, (tensor,), None)._variable
            self._watcher.taken.add(_compat.storage_id(tensor))
        return self._make(self._class, self, variable)

    def _argument(self, value: Any, parameter: Parameter) -> Any:
        kind = type(value)
        if parameter.traits & self._unusual and value is not None:
            if parameter.traits & trait.takes_integers:
                return self._integers(value, parameter)
            value, kind = bool(value), bool
        if kind is self._class:
            if value._trace is not self:
                refuse("a tensor kept from another call", "return it from that call instead")
            return value._variable
        if kind is float or kind is int or kind is complex:
            if len(self.inputs) < _FEW_INPUTS <= self.most_inputs:
                return self._input(value, "number", _new(Input, (False, parameter, 0)))
            if not self.most_inputs and self.is_pure and self.facts.were_asked():
                self.most_inputs = MOST_INPUTS  # the number may come from a shape, which must compile nothing
                return self._argument(value, parameter)
            key = (id(value), parameter)
            if key not in self._numbers and len(self.inputs) < self.most_inputs:
                self._numbers[key] = self._input(value, "number", Input(False, parameter))
            return self._numbers.get(key, Fixed(repr(value), kind))
        if kind is Symbol and len(self.inputs) < self.most_inputs:
            self.sources.append((len(self.inputs), value.formula))
            return self._input(value.value, "number", Input(False, parameter))
        if kind is Numbers:
            if parameter.traits & trait.read_on_host and not parameter.traits & trait.takes_numbers:
                return self._argument(value.one(), parameter)
            return self._input(tuple(value.values), "numbers", Input(False, parameter))
        if isinstance(value, Tensor):
            return self._capture(value)
        if kind is bool:
            return Fixed(repr(value), bool)
        if value is None or kind is str or kind is torch.dtype:
            return value
        if (number := plain_number(value)) is not value and type(number) in (bool, *NUMBERS):
            return self._argument(number, parameter)
        refuse(f"an operand of type {kind.__name__}", "use tensors and numbers")

    def record(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any] | None) -> Any:
        """Gives the stand-in for the result. That is the argument's own where PyTorch would return the argument."""
        entry = self._entries.get(function)
        if entry is None:
            refuse_function(getattr(function, "__name__", str(function)))
        if self._is_over or ((count := len(self.steps)) >= MOST_STEPS and count - len(self.inputs) >= MOST_STEPS):
            if self._is_over:
                refuse("a tensor kept from another call", "return it from that call instead")
            raise ValueError(f"the function has more than the limit of {MOST_STEPS:,} operations: split it")
        row, result, keywords = entry.row, None, ()
        mode = GRAD_ON if torch.is_grad_enabled() else GRAD_OFF
        if not _compat.is_forward_ad_enabled():
            self.note_functions(has_stand_in=True)
        if entry.in_place:
            if type(result := args[0] if args else None) is not self._class:
                args = (result := self._target(result), *args[1:])
        elif kwargs and kwargs.get("out") is not None:
            result = self._target(kwargs["out"])
            kwargs = {**kwargs, "out": result}
        elif entry.autocasts and torch.is_autocast_enabled("cuda"):
            mode |= AUTOCAST
        if kwargs or len(args) > entry.plain_arguments:
            args, keywords = self._checked(entry, args, kwargs or {})
        variables = tuple(map(self._argument, args, row.parameters))
        variable = len(self.steps)
        self.steps.append(_new(Operation, (entry, variables, keywords, mode)))
        if result is not None:
            if not entry.in_place and not self.facts.keeps_shape(variable):
                refuse("an `out` that would be resized", "give it the result's shape, or leave it out")
            return result
        if row.name == "to" and self.asks_dtypes and type(args[0]) is self._class and self.facts.is_alias(variable):
            return args[0]
        return self._make(self._class, self, variable)

    def _checked(self, entry: Entry, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Sequence[Any], Any]:
        """The positional arguments, and the keyword arguments as a step holds them."""
        row = entry.row
        if len(args) == 4 and row.name in ("addcmul", "addcdiv"):  # the older spelling has the value first
            args, kwargs = (args[0], *args[2:]), {**kwargs, "value": args[1]}
        if len(args) > len(row.parameters):
            refuse(f"`{row.name}` with these arguments", "pass its options by keyword")
        if row.name.endswith("softmax") and (*args, kwargs.get("dim"))[1] is None:
            refuse(f"`{row.name}` without `dim`", "name the dimension")
        if entry.function is torch.nn.functional.hardtanh and kwargs["min_val"] > kwargs["max_val"]:
            raise ValueError("hardtanh: min_val is above max_val")
        if row.name == "vector_norm" and any(type(each) is str and each == "nuc" for each in (*args, *kwargs.values())):
            refuse_function("norm('nuc')")
        if entry.function in (torch.where, Tensor.type) and len(args) + len(kwargs) == 1:  # these give no tensor
            refuse(f"`{entry.function.__name__}` with one argument", "call it outside the function")
        if row.name == "to" and any(type(arg) is str or type(arg) is torch.device for arg in args):
            refuse("a move to a device", "move the tensor before the call")

        keywords = []
        for key, arg in kwargs.items():
            parameter = row.parameters[0] if key == "out" else row.parameter(key)
            if arg is not None and parameter is not None:
                keywords.append((key, self._argument(arg, parameter)))
            # PyTorch's wrappers pass on their own defaults.
            elif arg is not None and arg is not False and arg is not _WITHOUT_EFFECT.get(key):
                refuse(f"`{row.name}` with `{key}`", "leave that argument out, or call it outside the function")
        return args, tuple(keywords)
