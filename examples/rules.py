"""Three published optimizers as rules. Each gets clipping, the average, 8-bit state and master weights for free."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

import eachwise as ew

State, Group = dict[str, Tensor], dict[str, Any]


def spread(grad: Tensor, state: State, beta: Tensor, eps: Tensor) -> Tensor:
    """Moves Adam's second moment, and gives its denominator."""
    square = state["exp_avg_sq"].lerp_(grad * grad, 1 - beta)
    result: Tensor = (square / (1 - beta ** state["step"])).sqrt() + eps
    return result


class CautiousAdamW(ew.optim.Optimizer):
    """Liang et al., 2024: moves only the elements whose momentum agrees with their gradient."""

    def __init__(self, params: ParamsT, lr: float = 1e-3, weight_decay: float = 0.01, **features: Any) -> None:
        super().__init__(
            params, {"lr": lr, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": weight_decay}, **features
        )

    def initial_state(self, group: Group) -> Mapping[str, Any]:
        return {"exp_avg": 0, "exp_avg_sq": 0}

    @ew.optim.pure(numbers="lr betas eps weight_decay", squares="exp_avg_sq")
    def rule(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        beta1, beta2 = group["betas"]
        mean = state["exp_avg"].lerp_(grad, 1 - beta1)
        agrees = (mean * grad > 0).type_as(grad)
        rate = group["lr"] / (1 - beta1 ** state["step"]) / agrees.mean().clamp_min(1e-3)
        param *= 1 - group["lr"] * group["weight_decay"]
        param -= rate * agrees * mean / spread(grad, state, beta2, group["eps"])


class AdEMAMix(ew.optim.Optimizer):
    """Pagliardini et al., 2024: AdamW, plus `alpha` times a much slower average of the gradients."""

    def __init__(self, params: ParamsT, lr: float = 1e-3, weight_decay: float = 0.0, **features: Any) -> None:
        options = {"lr": lr, "betas": (0.9, 0.999, 0.9999), "alpha": 5.0, "eps": 1e-8, "weight_decay": weight_decay}
        super().__init__(params, options, **features)

    def initial_state(self, group: Group) -> Mapping[str, Any]:
        return {"exp_avg": 0, "exp_avg_slow": 0, "exp_avg_sq": 0}

    @ew.optim.pure(numbers="lr betas alpha eps weight_decay", squares="exp_avg_sq")
    def rule(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        beta1, beta2, beta3 = group["betas"]
        fast = state["exp_avg"].lerp_(grad, 1 - beta1) / (1 - beta1 ** state["step"])
        slow = state["exp_avg_slow"].lerp_(grad, 1 - beta3)
        param *= 1 - group["lr"] * group["weight_decay"]
        param -= group["lr"] * (fast + group["alpha"] * slow) / spread(grad, state, beta2, group["eps"])


class ScheduleFreeAdamW(ew.optim.Optimizer):
    """Defazio et al., 2024: the parameter lies between the iterate `z` and the average of all iterates."""

    def __init__(self, params: ParamsT, lr: float = 2.5e-3, weight_decay: float = 0.0, **features: Any) -> None:
        options = {"lr": lr, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": weight_decay, "warmup_steps": 1}
        super().__init__(params, options, **features)

    def initial_state(self, group: Group) -> Mapping[str, Any]:
        return {"z": torch.clone, "exp_avg_sq": 0, "weight_sum": lambda param: torch.zeros(())}

    @ew.optim.pure(numbers="lr betas eps weight_decay warmup_steps", squares="exp_avg_sq")
    def rule(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        beta1, beta2 = group["betas"]
        rate = group["lr"] * (state["step"] / group["warmup_steps"]).clamp_max(1)
        share = (rate**2 / state["weight_sum"].add_(rate**2)).nan_to_num(0)
        update = rate * (grad / spread(grad, state, beta2, group["eps"]) + group["weight_decay"] * param)
        param.lerp_(state["z"], share).add_((beta1 * (1 - share) - 1) * update)
        state["z"] -= update

    def average_of(self, param: Tensor) -> Tensor:
        """The weights to evaluate with."""
        (beta,) = (group["betas"][0] for group in self.param_groups if any(each is param for each in group["params"]))
        return param.detach().lerp(self.state[param]["z"].type_as(param), 1 - 1 / beta)


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    inputs = torch.randn(256, 32, device=device)
    targets = inputs.sin().sum(1, keepdim=True)
    for kind in (CautiousAdamW, AdEMAMix, ScheduleFreeAdamW):
        model = torch.nn.Sequential(torch.nn.Linear(32, 128), torch.nn.GELU(), torch.nn.Linear(128, 1)).to(device)
        optimizer, losses = kind(model.parameters(), lr=0.01, max_grad_norm=1.0, state_dtype=torch.int8), []
        for _ in range(100):
            optimizer.zero_grad()
            losses.append(torch.nn.functional.mse_loss(model(inputs), targets))
            losses[-1].backward()  # type: ignore[no-untyped-call]
            optimizer.step()
        print(f"{kind.__name__}: loss {losses[0]:.3f} to {losses[-1]:.3f}")


if __name__ == "__main__":
    main()
