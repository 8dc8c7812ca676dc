"""Whole training steps of GPT-2 under bfloat16 autocast. The floor is that of the optimizer's step alone."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from .. import optim
from .case import Case, Inputs
from .optimizer_step_cases import DECAY, MAX_NORM, bytes_moved, stock_step
from .workloads import Workload

_WIDTH, _HEADS, _LAYERS, _LENGTH, _WORDS = 768, 12, 12, 1024, 50_304
_SEQUENCES = 4
_LORA_RANK = 8


class _Adapted(nn.Module):
    def __init__(self, inputs: int, outputs: int, rank: int) -> None:
        super().__init__()
        self.base = nn.Linear(inputs, outputs)
        self.lora = nn.Sequential(nn.Linear(inputs, rank, False), nn.Linear(rank, outputs, False)) if rank else None

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.base(x) if self.lora is None else self.base(x) + self.lora(x)
        return y


class _Block(nn.Module):
    def __init__(self, rank: int) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(_WIDTH), _Adapted(_WIDTH, 3 * _WIDTH, rank))
        self.join = _Adapted(_WIDTH, _WIDTH, rank)
        up, down = _Adapted(_WIDTH, 4 * _WIDTH, rank), _Adapted(4 * _WIDTH, _WIDTH, rank)
        self.mix = nn.Sequential(nn.LayerNorm(_WIDTH), up, nn.GELU("tanh"), down)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.attend(x).unflatten(-1, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.join(attended.transpose(1, 2).flatten(2))
        y: Tensor = x + self.mix(x)
        return y


class _Gpt2(nn.Module):
    def __init__(self, rank: int) -> None:
        super().__init__()
        self.words = nn.Parameter(torch.randn(_WORDS, _WIDTH) * 0.02)
        self.places = nn.Parameter(torch.randn(_LENGTH, _WIDTH) * 0.02)
        self.body = nn.Sequential(*(_Block(rank) for _ in range(_LAYERS)), nn.LayerNorm(_WIDTH))
        for name, parameter in self.named_parameters():
            parameter.requires_grad_(rank == 0 or "lora" in name)

    def forward(self, tokens: Tensor) -> Tensor:
        x = nn.functional.embedding(tokens[:, :-1], self.words) + self.places[: tokens.size(1) - 1]
        return nn.functional.cross_entropy((self.body(x) @ self.words.T).flatten(0, 1), tokens[:, 1:].flatten())


def _trained(model: nn.Module) -> list[Tensor]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def _training(model: nn.Module, tokens: Tensor, step: Callable[[], object]) -> Callable[[], Tensor]:
    def run() -> Tensor:
        model.zero_grad()
        with torch.autocast(tokens.device.type, torch.bfloat16, enabled=tokens.is_cuda):
            loss: Tensor = model(tokens)
        loss.backward()
        step()
        return loss.detach()

    return run


def _case(rank: int) -> Case:
    def inputs(workload: Workload) -> Inputs:
        workload.lists_made += 1000  # one set is far more than the cache holds
        with workload.device:
            model = _Gpt2(rank).to(workload.dtype)
            tokens = torch.randint(_WORDS, (_SEQUENCES, _LENGTH + 1) if workload.device.type == "cuda" else (1, 9))
        other, lr = copy.deepcopy(model), 1e-4
        ours = _training(model, tokens, optim.AdamW(_trained(model), lr, max_grad_norm=MAX_NORM, ema_decay=DECAY).step)
        stock = _training(other, tokens, stock_step(_trained(other), lr, capturable=False))

        def check() -> None:
            found, wanted = (torch.stack([run() for _ in range(3)]) for run in (ours, stock))
            torch.testing.assert_close(found[0] - found[1:], wanted[0] - wanted[1:], rtol=0.05, atol=0)

        return Inputs(ours, {"torch": stock}, check, bytes_moved(_trained(model)))

    return Case(inputs, can_be_captured=False, is_interleaved=True)


CASES = {"full": _case(0), "lora": _case(_LORA_RANK)}
