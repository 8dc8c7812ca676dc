"""Unedited PyTorch code, with `enable()` and without."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _enable, foreach
from .case import Case, Inputs, assert_matches, flat
from .workloads import Workload

_OPTIMIZERS = "Adadelta Adafactor Adagrad Adam Adamax AdamW ASGD NAdam RAdam RMSprop Rprop SGD".split()
_ONE_WAY = ["copy_", "max", "norm", "powsum", "zero_"]  # no list is both read and written
_FUSED = ["Adagrad", "Adam", "AdamW", "SGD"]


def _optimizer(make: Callable[[list[Tensor]], torch.optim.Optimizer], workload: Workload) -> Inputs:
    parameters = workload.parameters()
    optimizer = make(parameters)

    def check() -> None:
        twins = [parameter.detach().clone() for parameter in parameters]
        for twin, parameter in zip(twins, parameters, strict=True):
            twin.grad = parameter.grad
        make(twins).step()
        with _enable.enabled():
            optimizer.step()
        assert_matches(parameters, flat(twins), roundings=2)

    return Inputs(optimizer.step, {"torch": optimizer.step}, check, 3 * workload.list_bytes)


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
    function = getattr(torch, f"_foreach_{name}")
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


def _optimizer_case(name: str, form: str) -> Case:
    options: dict[str, Any] = {form: True, **({"momentum": 0.9} if name == "SGD" else {})}
    make = functools.partial(getattr(torch.optim, name), **options)
    return Case(functools.partial(_optimizer, make), _enable.enabled, can_be_captured=False)


def _overload_cases() -> dict[str, Case]:
    cases = {"_amp_unscale_": Case(_unscale, _enable.enabled)}
    for name in foreach.__all__:
        for schema in torch._C._jit_get_schemas_for_operator(f"aten::_foreach_{name}"):
            if not any(argument.is_out for argument in schema.arguments):
                types = [str(argument.type) for argument in schema.arguments if not argument.has_default_value()]
                label = f"_foreach_{name}.{schema.overload_name}".removesuffix(".")
                cases[label] = Case(functools.partial(_overload, name, types), _enable.enabled)
    return cases


OPTIMIZER_CASES = {
    f"{name}.{form}": _optimizer_case(name, form)
    for form, names in (("foreach", _OPTIMIZERS), ("fused", _FUSED))
    for name in names
}
OVERLOAD_CASES = _overload_cases()
