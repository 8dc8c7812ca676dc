"""Any sequence of steps, saves and loads ends where a plain optimizer and a plain average end."""

import copy
import math

import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from optim_reference import FULLEST, IN_PYTORCH, NAMES, assert_identical, fullest, give_gradients, reference_class
from resuming import DISTRIBUTED, addresses, as_if_capturing, no_warnings, tensors_of, through_a_file

SHAPES = [(3, 2), (), (5,)]
DECAY, LIMIT = 0.75, 2.0
ROUTES = st.sampled_from(["plain", *DISTRIBUTED])
SEEDS = st.integers(0, 99)


def new_model(seed):
    generator = torch.Generator().manual_seed(seed)
    return torch.nn.ParameterList(torch.randn(shape, generator=generator, dtype=torch.float64) for shape in SHAPES)


class Reference:
    def __init__(self, name, seed):
        self.name, self.model = name, new_model(seed)
        self.opt = reference_class(name)(self.model.parameters(), **FULLEST[name])
        self.averages = {}
        self.has_state = set()  # as the optimizer under test does, also after a skipped step
        self.waiting = set()  # averages that were made ahead, which a skipped step does not start

    def step(self, chosen, seed, is_skipped):
        self.has_state |= chosen
        for index in chosen - self.averages.keys() - (self.waiting if is_skipped else set()):
            self.averages[index] = self.model[index].detach().clone()
        if not is_skipped:
            give_gradients([self.model[index] for index in sorted(chosen)], seed)
            torch.nn.utils.clip_grad_norm_(list(self.model), LIMIT)
            self.opt.step()
            self.opt.zero_grad()
            for index in chosen:
                self.averages[index] = DECAY * self.averages[index] + (1 - DECAY) * self.model[index].detach()

    def make_state_ahead(self):
        """What asking for a distributed state dict does."""
        if not self.has_state and self.name != "Adagrad":
            rate, self.opt.param_groups[0]["lr"] = self.opt.param_groups[0]["lr"], 0.0
            give_gradients(self.model, 0, scale=0)
            self.opt.step()
            self.opt.zero_grad()
            self.opt.param_groups[0]["lr"] = rate
        if not self.has_state or self.name == "Adagrad":
            self.has_state = set(range(len(SHAPES)))
        self.waiting |= self.has_state

    def stepped(self):
        return {index for index, p in enumerate(self.model) if (s := self.opt.state.get(p)) and s.get("step", 1)}

    def expected_averages(self):
        return [self.averages.get(index, p.detach()) for index, p in enumerate(self.model)]


class Resuming(RuleBasedStateMachine):
    def __init__(self, name):
        super().__init__()
        self.name, self.checkpoints = name, []

    @initialize(seed=SEEDS)
    def start(self, seed):
        self.model, self.reference, self.captured = new_model(seed), Reference(self.name, seed), None
        features = {"max_grad_norm": LIMIT, "ema_decay": DECAY, "skip_nonfinite": True}
        self.opt = fullest(self.name, self.model.parameters(), **features)

    @rule(chosen=st.sets(st.integers(0, 2), min_size=1), seed=SEEDS, is_skipped=st.booleans(), captures=st.booleans())
    def step(self, chosen, seed, is_skipped, captures):
        give_gradients([self.model[index] for index in sorted(chosen)], seed, math.nan if is_skipped else 1)
        if captures:
            with as_if_capturing():
                self.opt.step()
            self.captured = addresses(self.opt)
        else:
            self.opt.step()
        self.opt.zero_grad()
        self.reference.step(chosen, seed, is_skipped)

    @rule(seed=SEEDS)
    def new_weights(self, seed):
        for model in (self.model, self.reference.model):
            model.load_state_dict(new_model(seed).state_dict())

    @rule()
    def use_ema(self):
        with self.opt.use_ema():
            torch.testing.assert_close([p.detach() for p in self.model], self.reference.expected_averages())

    @rule(route=ROUTES)
    def save(self, route):
        if route == "plain":
            saved = self.model.state_dict(), self.opt.state_dict()
        else:
            saved = get_state_dict(self.model, self.opt, options=DISTRIBUTED[route])
            self.reference.make_state_ahead()
        self.checkpoints.append((route, through_a_file(saved), copy.deepcopy(self.reference)))

    @precondition(lambda self: self.name in IN_PYTORCH)
    @rule(route=st.sampled_from(["plain", "sharded", "full"]))
    def save_from_pytorch(self, route):
        stock = copy.deepcopy(self.reference)
        if route == "plain":
            saved = stock.model.state_dict(), stock.opt.state_dict()
        else:
            saved = get_state_dict(stock.model, stock.opt, options=DISTRIBUTED[route])
        stock.averages, stock.has_state = {}, stock.stepped()
        self.checkpoints.append((route, through_a_file(saved), stock))

    @precondition(lambda self: self.checkpoints)
    @rule(which=st.integers(0, 9), is_new=st.booleans(), seed=SEEDS)
    def load(self, which, is_new, seed):
        route, saved, reference = self.checkpoints[-1 - which % len(self.checkpoints)]
        if is_new:
            self.start(seed)
        had_state, held = self.reference.has_state, self.opt.state_dict()
        wanted = copy.deepcopy(held["state"])
        weights, state = copy.deepcopy(saved)
        if route == "plain":
            self.opt.load_state_dict(state)
            self.model.load_state_dict(weights)
        else:
            set_state_dict(
                self.model, self.opt, model_state_dict=weights, optim_state_dict=state, options=DISTRIBUTED[route]
            )
        assert_identical(held["state"], wanted)
        self.reference = copy.deepcopy(reference)
        self.reference.waiting = set()
        if self.captured is not None:
            self.reference.has_state |= had_state
            self.reference.waiting = {index for index, name in tensors_of(self.opt) if name == "ema"}

    @invariant()
    def agrees_with_the_reference(self):
        torch.testing.assert_close(list(self.model), list(self.reference.model))
        torch.testing.assert_close(self.opt.ema_parameters(), self.reference.expected_averages())
        for index in self.reference.stepped():
            for name, value in self.reference.opt.state[self.reference.model[index]].items():
                actual = self.opt.state[self.model[index]][name]
                torch.testing.assert_close(actual.double(), torch.as_tensor(value).double())
        assert addresses(self.opt).items() >= (self.captured or {}).items()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.long(every=3)
def test_any_sequence(name):
    with no_warnings():
        run_state_machine_as_test(lambda: Resuming(name), settings=settings(max_examples=25, stateful_step_count=25))
