"""Optimizers whose step unscales, clips, updates and averages in two passes over memory."""

from ._matrix_rules import Adafactor, Muon
from ._optimizer import Optimizer
from ._pure import pure
from ._rules import SGD, Adagrad, Adam, AdamW, Lamb, Lion, RMSprop

__all__ = ["SGD", "Adafactor", "Adagrad", "Adam", "AdamW", "Lamb", "Lion", "Muon", "Optimizer", "RMSprop", "pure"]
