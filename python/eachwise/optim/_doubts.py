"""What a load warns of: a checkpoint that can be read, but may not continue the run that the user has in mind."""

import math
from collections.abc import Iterator

from ._options import RULE_KEY, Group

# An option by which a checkpoint of torch.optim, timm or apex shows its algorithm.
_ALGORITHMS = {
    "amsgrad": "Adam",
    "beta2_decay": "Adafactor",
    "centered": "RMSprop",
    "dampening": "SGD",
    "etas": "Rprop",
    "history_size": "LBFGS",
    "lambd": "ASGD",
    "lr_decay": "Adagrad",
    "momentum_decay": "NAdam",
    "nesterov": "SGD",
    "ns_steps": "Muon",
    "rho": "Adadelta",
    "trust_clip": "Lamb",
    "use_nvlamb": "Lamb",
}
# Other libraries' switches, each with the value at which their formula is the built-in one.
_ASSUMED = {
    "bias_correction": True,
    "caution": False,
    "correct_bias": True,
    "corrected_weight_decay": False,
    "decoupled_decay": False,
    "grad_averaging": True,
    "trust_clip": False,
}
_FEATURES = ("max_grad_norm", "skip_nonfinite", "ema_decay", "stochastic_rounding", "state_dtype")


def other_algorithm(saved: Group, defaults: Group) -> Iterator[str]:
    """For a group that another library saved."""
    if (rule := defaults.get(RULE_KEY)) is None:
        return
    for name in sorted(saved.keys() - defaults.keys()):
        if _ALGORITHMS.get(name, rule) != rule:
            yield f"the checkpoint has the option {name!r} of {_ALGORITHMS[name]}, but the optimizer is {rule}"
        elif name in _ASSUMED and saved[name] != _ASSUMED[name]:
            yield f"the checkpoint has {name}={saved[name]}, which {rule} ignores"
        elif name == "use_nvlamb" and not (saved[name] or saved.get("weight_decay") or "always_adapt" in defaults):
            yield f"the checkpoint has {name}=False, so give Lamb always_adapt=False for groups without weight decay"
    signs = {"bias_correction", "correct_bias", *_ALGORITHMS}
    if rule == "Adam" and "betas" in saved and signs.isdisjoint(saved):
        yield "the checkpoint lacks Adam's option 'amsgrad', so it may be one of RAdam or another variant"


def _is_off(value: object) -> bool:
    return value is None or value is False or (isinstance(value, float) and value == math.inf)


def switched_off(before: Group, after: Group) -> list[str]:
    return [name for name in _FEATURES if _is_off(after[name]) and not _is_off(before[name])]
