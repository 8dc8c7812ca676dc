"""What is public is promised: a change here is a decision, and never an accident."""

import inspect
import pkgutil

import pytest
import torch

import eachwise as ew

PARAMETERS = {
    "clip_grad_norm_": "(parameters, max_norm, norm_type=2.0, error_if_nonfinite=False, foreach=None)",
    "disable": "()",
    "enable": "(*, all_optimizers=False)",
    "enabled": "(*, all_optimizers=False)",
    "explain": "(function, /, *args, **kwargs)",
    "fuse": "(function=None, /, *, packed=False, pure=False)",
    "fuse_step": "(optimizer)",
    "get_include": "()",
    "stats": "()",
}

IN_BOTH_FORMS = """
    abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1 floor frac lerp
    lgamma log log10 log1p log2 maximum minimum mul neg pow reciprocal round rsqrt sigmoid sign sin sinh sqrt sub tan
    tanh trunc
""".split()
MODULES = {
    "foreach": [*IN_BOTH_FORMS, *(f"{name}_" for name in IN_BOTH_FORMS), *"clone copy_ max norm powsum zero_".split()],
    "optim": "SGD Adafactor Adagrad Adam AdamW Lamb Lion Muon Optimizer RMSprop pure".split(),
}


def public(names):
    return sorted(name for name in names if not name.startswith("_"))


def test_the_package():
    assert public(vars(ew)) == sorted(ew.__all__) == sorted([*PARAMETERS, *MODULES])
    assert public(module.name for module in pkgutil.iter_modules(ew.__path__)) == sorted(MODULES)


@pytest.mark.parametrize("name", MODULES)
def test_a_module(name):
    module = getattr(ew, name)
    assert public(vars(module)) == sorted(module.__all__) == sorted(MODULES[name])


@pytest.mark.parametrize("name", PARAMETERS)
def test_a_function(name):
    parameters = inspect.signature(getattr(ew, name)).parameters.values()
    assert str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters])) == PARAMETERS[name]


def test_the_keys_of_stats():
    assert sorted(ew.stats()) == "cache_loads calls compiles fallbacks items launches operations".split()


@pytest.mark.parametrize("name", [name for name in MODULES["optim"] if name[0].isupper()])
def test_what_an_optimizer_adds_to_pytorch_s(name):
    added = set(dir(getattr(ew.optim, name))) - set(dir(torch.optim.Optimizer))
    assert (
        public(added)
        == "ema_parameters grad_norm initial_state load_master_parameters master_parameters rule use_ema".split()
    )
