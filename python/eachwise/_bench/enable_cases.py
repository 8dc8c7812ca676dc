"""Unedited PyTorch code, with `enable()` and without."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .. import _enable, foreach
from .case import Case, Inputs, assert_matches, flat
from .workloads import Workload

_ADAM = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
_FUSED_KERNELS: dict[str, tuple[int, dict[str, Any]]] = {
    "_fused_adam_": (4, _ADAM),
    "_fused_adamw_": (4, _ADAM),
    "_fused_sgd_": (3, {"momentum": 0.9, "dampening": 0.0, "nesterov": False, "is_first_step": False}),
    "_fused_adagrad_": (3, {"lr_decay": 0.0, "eps": 1e-10}),
}
_ONE_WAY = ["copy_", "max", "norm", "powsum", "zero_"]  # no list is both read and written


def _overload(name: str, types: list[str], workload: Workload) -> Inputs:
    items = len(workload.shapes)
    makers: dict[str, Callable[[], Any]] = {
        "List[Tensor]": workload.tensors,
        "number": lambda: 0.75,
        "List[number]": lambda: [0.75] * items,
        "Tensor": lambda: (
            torch.full([items], 0.75)
            if "addc" in name
            else torch.tensor(0.75, dtype=workload.dtype, device=workload.device)
        ),
    }
    args = [makers[kind]() for kind in types]
    # Without alpha, PyTorch's parser reads the 0-d tensor as a number, and calls another overload.
    keywords = {"alpha": 1} if name in ("add", "add_") and types[-1] == "Tensor" else {}
    function = functools.partial(getattr(torch, f"_foreach_{name}"), **keywords)
    run = functools.partial(function, *args)

    def check() -> None:
        expected = function(
            *(
                [x.clone() for x in arg] if kind == "List[Tensor]" else arg
                for arg, kind in zip(args, types, strict=True)
            )
        )
        with _enable.enabled():
            assert_matches(run(), flat(expected), roundings=2)

    return Inputs(
        run, {"torch": run}, check, (types.count("List[Tensor]") + (name not in _ONE_WAY)) * workload.list_bytes
    )


def _unscale(workload: Workload) -> Inputs:
    gradients = workload.tensors()
    found_inf = torch.zeros(1, device=workload.device)
    run = functools.partial(torch._amp_foreach_non_finite_check_and_unscale_, gradients, found_inf, found_inf - 1)

    def check() -> None:
        expected = -flat(gradients)
        with _enable.enabled():
            run()
        assert_matches([*gradients, found_inf.to(workload.dtype)], torch.cat([expected, expected[:1] * 0]))

    return Inputs(run, {"torch": run}, check, 2 * workload.list_bytes)


def _fused_kernel(name: str, lists: int, options: dict[str, Any], tensor_lr: bool, workload: Workload) -> Inputs:
    args = [workload.tensors() for _ in range(lists)]
    steps = [torch.ones((), device=workload.device) for _ in workload.shapes]
    rest = {"_fused_sgd_": [], "_fused_adagrad_": [steps]}.get(name, [[], steps])
    lr = torch.tensor(1e-3, device=workload.device) if tensor_lr else 1e-3
    step = functools.partial(getattr(torch, name), lr=lr, weight_decay=0.01, maximize=False, **options)
    run = functools.partial(step, *args, *rest)

    def check() -> None:
        expected = [[x.clone() for x in tensors] for tensors in args]
        step(*expected, *rest)
        with _enable.enabled():
            run()
        for actual, wanted in zip(args, expected, strict=True):
            assert_matches(actual, flat(wanted), roundings=2)

    return Inputs(run, {"torch": run}, check, (2 * lists - 1) * workload.list_bytes)


def _overload_cases() -> dict[str, Case]:
    cases = {"_amp_unscale_": Case(_unscale, _enable.enabled)}
    for name, (lists, options) in _FUSED_KERNELS.items():
        for label, tensor_lr in ((name, False), (f"{name}.tensor_lr", True)):
            cases[label] = Case(functools.partial(_fused_kernel, name, lists, options, tensor_lr), _enable.enabled)
    for name in (name for name in dir(foreach) if not name.startswith("_")):
        for schema in torch._C._jit_get_schemas_for_operator(f"aten::_foreach_{name}"):
            if not any(argument.is_out for argument in schema.arguments):
                types = [str(argument.type) for argument in schema.arguments if not argument.has_default_value()]
                label = f"_foreach_{name}.{schema.overload_name}".removesuffix(".")
                cases[label] = Case(functools.partial(_overload, name, types), _enable.enabled)
    return cases


OVERLOAD_CASES = _overload_cases()
