"""Optimizers whose step unscales, clips, updates and averages in two passes over memory."""

from ._optimizer import Optimizer
from ._rules import SGD, Adagrad, Adam, AdamW, Lamb, Lion, RMSprop

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Lamb", "Lion", "Optimizer", "RMSprop"]
