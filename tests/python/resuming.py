"""Ways to save and load an optimizer, for the tests in this folder."""

import contextlib
import io
import warnings
from unittest import mock

import torch
from torch.distributed.checkpoint.state_dict import StateDictOptions

DISTRIBUTED = {
    "sharded": StateDictOptions(strict=False),
    "full": StateDictOptions(strict=False, full_state_dict=True),
    "flat": StateDictOptions(strict=False, flatten_optimizer_state_dict=True),
}


def through_a_file(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, weights_only=True, map_location="cpu")


def tensors_of(opt):
    params = [p for group in opt.param_groups for p in group["params"]]
    return {(index, name): value for index, p in enumerate(params) for name, value in opt.state.get(p, {}).items()}


def addresses(opt):
    return {key: getattr(value, "_local_tensor", value).data_ptr() for key, value in tensors_of(opt).items()}


@contextlib.contextmanager
def as_if_capturing():
    """A step on CPU tensors runs as ever, and the optimizer takes it for a captured one."""
    with mock.patch.multiple(torch.cuda, is_initialized=lambda: True, is_current_stream_capturing=lambda: True):
        yield


@contextlib.contextmanager
def no_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield
