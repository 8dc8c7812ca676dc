"""What eachwise needs of PyTorch's private names."""

import contextlib
import ctypes
import inspect
import itertools
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo.eval_frame import get_eval_frame_callback as dynamo_callback
from torch._compile import _disable_dynamo
from torch.nn.utils import clip_grad
from torch.optim import optimizer as stock_optimizer
from torch.utils._pytree import tree_flatten, tree_unflatten

__all__ = ["dynamo_callback", "tree_flatten", "tree_unflatten"]

disable_dynamo: Callable[..., Any] = _disable_dynamo
no_autocast: Any = torch._C._DisableAutocast
is_in_transform = torch._C._are_functorch_transforms_active
push_dispatch_mode: Callable[[Any], None] = torch._C._push_on_torch_dispatch_stack
stock_total_norm: Callable[..., Tensor] = clip_grad._get_total_norm
stock_clip_with_norm = clip_grad._clip_grads_with_norm_
CLIPPING_NAMES = {"get_total_norm": "_get_total_norm", "clip_grads_with_norm_": "_clip_grads_with_norm_"}
"""What functions of torch.nn.utils are called in the module that defines them."""


def powsum(x: Tensor, ord: float, dtype: torch.dtype | None) -> Tensor:
    result: Tensor = torch.linalg._powsum(x, ord, dtype=dtype)
    return result


def pop_dispatch_mode() -> None:
    torch._C._pop_torch_dispatch_stack(None)


def dispatch_modes() -> list[Any]:
    return [torch._C._get_dispatch_stack_at(index) for index in range(torch._C._len_torch_dispatch_stack())]


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """For ops on samples, which no mode should see."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), no_autocast():
        yield


def storage_id(tensor: Tensor) -> int:
    """The same for all views of a tensor."""
    return int(torch._C._storage_id(tensor)) if torch._C._has_storage(tensor) else id(tensor)  # type: ignore[attr-defined]


def written_arguments(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    declared = enumerate(operator._schema.arguments if operator._schema.is_mutable else ())
    return [args[at] if at < len(args) else kwargs.get(each.name) for at, each in declared if each.is_write]


def is_step_observed(optimizer: Any) -> bool:
    return bool(
        optimizer._optimizer_step_pre_hooks
        or optimizer._optimizer_step_post_hooks
        or stock_optimizer._global_optimizer_pre_hooks
        or stock_optimizer._global_optimizer_post_hooks
        or torch._C._autograd._profiler_enabled()
    )


def forbids_graph_breaks() -> bool:
    from torch._dynamo.symbolic_convert import InstructionTranslator

    return bool(InstructionTranslator.current_tx().one_graph)


# What torch.compiler.assume_constant_result does, without the seconds that importing Dynamo takes.
forbids_graph_breaks._dynamo_marked_constant = True  # type: ignore[attr-defined]


def local_shards(operand: Any) -> Any:
    """A DTensor, or each in a tuple, as its local shard; all else as it is."""
    if type(operand) is tuple:
        return tuple(map(getattr, operand, itertools.repeat("_local_tensor"), operand))
    return getattr(operand, "_local_tensor", operand)


def specs_of(tensors: Sequence[Tensor]) -> list[Any]:
    """Each DTensor's mesh, placements, shape and stride, as attributes of a hashable object; None for other tensors."""
    return list(map(getattr, tensors, itertools.repeat("_spec"), itertools.repeat(None)))


def shard_corner(spec: Any) -> Sequence[int]:
    from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

    return compute_local_shape_and_global_offset(spec.shape, spec.mesh, spec.placements)[1]


def composed_modules() -> list[torch.nn.Module]:
    """Those that `fully_shard` and its like have been applied to."""
    from torch.distributed._composable_state import _module_state_mapping

    return list(_module_state_mapping)


def _distributed_call(function: str) -> Mapping[str, Any] | None:
    """The variables of that function of torch.distributed.checkpoint, if it is among the callers."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == function and frame.f_globals["__name__"].startswith("torch.distributed.checkpoint"):
            return frame.f_locals
    return None


def is_distributed_probe() -> bool:
    """Whether this is the step, with zero gradients and rate, by which torch.distributed.checkpoint creates state."""
    return _distributed_call("_init_optim_state") is not None


def is_distributed_save() -> bool:
    """Whether torch.distributed.checkpoint is asking for the state dict, to save it or to load into it."""
    return _distributed_call("_get_optim_state_dict") is not None


def distributed_load() -> Mapping[str, Any] | None:
    """Within `set_state_dict` or `set_optimizer_state_dict`, the optimizers' checkpoint as that was given it."""
    variables = _distributed_call("_load_optim_state_dict")
    return None if variables is None else variables.get("state_dict", {})


def is_flattened_by_fsdp(param: Tensor) -> bool:
    return hasattr(param, "_fsdp_flattened") or hasattr(param, "_is_flat_param")


def is_dense(tensor: Tensor) -> bool:
    """Whether its elements fill their memory, in some order."""
    return bool(torch.ops.aten.is_non_overlapping_and_dense.default(tensor))


def version_of(tensor: Tensor) -> int:
    return tensor._version


def dtensor_of(shard: Tensor, mesh: Any, placements: Sequence[Any], like: Tensor) -> Any:
    """With the shape and strides of `like`. `DTensor.from_local` would move an offloaded shard to the mesh's device."""
    from torch.distributed.tensor import DTensor
    from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

    spec = DTensorSpec(mesh, tuple(placements), TensorMeta(like.shape, like.stride(), shard.dtype))
    return DTensor(shard, spec, requires_grad=False)


def tensor_at(address: int, like: Tensor, device: torch.device) -> Tensor:
    """With the dense layout and the dtype of `like`. It does not own its memory."""
    storage = torch._C._construct_storage_from_data_pointer(address, device, like.nbytes)
    return torch.empty(0, dtype=like.dtype, device=device).set_(storage, 0, like.shape, like.stride())


def may_have_gpu() -> bool:
    """Never starts CUDA, which a later fork would not survive. `device_count()` does where NVML cannot count."""
    if torch.version.cuda is None:
        return False
    count = torch.cuda.device_count() if torch.cuda.is_initialized() else torch.cuda._device_count_nvml()
    if count < 0:
        try:
            ctypes.CDLL("libcuda.so.1")
        except OSError:
            return False
    return count != 0


is_any_autocast_enabled = torch._C._is_any_autocast_enabled
set_grad_mode = torch._C._set_grad_enabled
push_function_mode: Callable[[Any], None] = torch._C._push_on_torch_function_stack
pop_function_mode = torch._C._pop_torch_function_stack


@contextlib.contextmanager
def without_function_modes() -> Iterator[None]:
    """Subclasses keep their overrides."""
    modes = [pop_function_mode() for _ in range(torch._C._len_torch_function_stack())]
    try:
        yield
    finally:
        for mode in reversed(modes):
            push_function_mode(mode)


def default_device() -> torch.device:
    """`torch.get_default_device` takes microseconds even if none is set."""
    return torch.get_default_device() if torch._C._len_torch_function_stack() else torch.device("cpu")


def leaves_functions_alone(kind: type[Tensor]) -> bool:
    """Whether a class of tensors is as good as Tensor, as Parameter is."""
    overrides = kind.__torch_function__ is not torch._C._disabled_torch_function_impl
    return kind is Tensor or (not overrides and kind.__torch_dispatch__ is Tensor.__torch_dispatch__)


def tensor_without_memory(kind: type[Tensor], shape: torch.Size, dtype: torch.dtype, device: torch.device) -> Tensor:
    """An extension that is given it raises when it asks for the address to write to."""
    with unobserved():
        tensor: Tensor = Tensor._make_wrapper_subclass(kind, shape, dtype=dtype, device=device)
        torch._C._set_throw_on_mutable_data_ptr(tensor)
    return tensor


STEP_HOOKS = ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")


def has_step_hooks(optimizer: Any) -> bool:
    own = map(vars(optimizer).get, STEP_HOOKS)
    return bool(any(own) or stock_optimizer._global_optimizer_pre_hooks or stock_optimizer._global_optimizer_post_hooks)


_HOOKED_STEP = stock_optimizer.Optimizer.profile_hook_step(print).__code__


def cell_of_hooked_step(step: Any) -> Any:
    """Where the wrapper that runs an optimizer's hooks keeps the step; None if it is not among the step's wrappers."""
    found = inspect.unwrap(step, stop=lambda each: getattr(each, "__code__", None) is _HOOKED_STEP)
    is_hooked = getattr(found, "__code__", None) is _HOOKED_STEP
    return found.__closure__[_HOOKED_STEP.co_freevars.index("func")] if is_hooked else None


def after_hooking_steps(notify: Callable[[type], None]) -> Callable[[], None]:
    """Tells of an optimizer's class whenever PyTorch has seen to that wrapper. Gives the way to stop it."""
    base = stock_optimizer.Optimizer
    stock = base._patch_step_function

    def patch(self: Any) -> None:
        stock(self)
        notify(type(self))

    base._patch_step_function = patch  # type: ignore[method-assign]
    return lambda: setattr(base, "_patch_step_function", stock)


def members_of(module: torch.nn.Module) -> tuple[list[Tensor], list[Tensor]] | None:
    """What `parameters()` and `buffers()` give, in a fifth of their time. None if a class overrides how they do."""
    modules: dict[int, Any] = {}
    pending: list[Any] = [module]
    while pending:
        if (each := pending.pop()) is not None and id(each) not in modules:
            modules[id(each)] = each
            pending += reversed(each._modules.values())
    stock = torch.nn.Module
    kinds: set[Any] = set(map(type, modules.values()))
    names = ("parameters", "named_parameters", "buffers", "named_buffers", "_named_members")
    if any(kind.named_modules is not stock.named_modules for kind in kinds) or any(
        getattr(type(module), name) is not getattr(stock, name) for name in names
    ):
        return None

    def members(name: str) -> list[Tensor]:
        found = list(
            itertools.chain.from_iterable(map(dict.values, map(getattr, modules.values(), itertools.repeat(name))))
        )
        by_id = dict(zip(map(id, found), found, strict=True))
        by_id.pop(id(None), None)
        return list(by_id.values())

    return members("_parameters"), members("_buffers")


def has_only_module(averaged_model: torch.nn.Module) -> bool:
    """Whether all parameters of an `AveragedModel` are those of its copy, which a subclass may change."""
    return not averaged_model._parameters and list(averaged_model._modules) == ["module"]


is_forward_ad_enabled = torch._C._is_fwd_grad_enabled
"""It is not in inference mode, nor in the `forward` of a `torch.autograd.Function`."""


def _forward_codes(kind: Any) -> Iterator[Any]:
    for each in kind.__subclasses__():
        # A non-reentrant checkpoint saves its inputs with this one, through which no gradient flows.
        if each.__name__ != "_NoopSaveInputs":
            yield getattr(inspect.unwrap(each.forward), "__code__", None)
        yield from _forward_codes(each)


def values_in_forwards(outermost: Any) -> Iterator[list[Any]]:
    """Those of each `torch.autograd.Function` whose `forward` is running inside a call of that code."""
    frame = inspect.currentframe()
    while (frame := frame and frame.f_back) and frame.f_code is not outermost:
        if frame.f_code.co_name == "forward" and frame.f_code in _forward_codes(torch.autograd.Function):
            yield tree_flatten(list(frame.f_locals.values()))[0]


def values_in_failed_transform(error: Exception) -> list[Any]:
    """If `torch.func` or the backward pass raised it: the values in all of their frames that it has left."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    modules = ("torch._functorch.", "torch.autograd.graph")
    theirs = [frame for frame in frames if frame.f_globals.get("__name__", "").startswith(modules)]
    return tree_flatten([list(frame.f_locals.values()) for frame in theirs])[0] if frames[-1] in theirs else []


def is_in_dual_level() -> bool:
    return torch.autograd.forward_ad._current_level >= 0


has_function_modes = torch._C._is_torch_function_mode_enabled


def apply_without_transforms(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply`, less the microseconds in which that prepares for `torch.func`."""
    apply: Callable[..., Any] = super(torch.autograd.Function, function).apply  # type: ignore[misc]
    return apply
