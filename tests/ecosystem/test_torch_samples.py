"""PyTorch's own samples of its operators, through gpuconv.torch."""

import subprocess
import sys
from functools import cache

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.nn import functional as F

import gpuconv.torch as G
from tests.support.disk_cache import cached

NAMES = [name for name in G.__all__ if name != "convert"]
_QUICK, _MOST = 2, 120  # samples of each function
# In a process of its own, since importing PyTorch's tests freezes its global flags.
_SAVE = """
import sys, torch
from torch.testing._internal.common_methods_invocations import op_db

found = {}
for operator in op_db:
    name = operator.name.removeprefix("nn.functional.")
    if name in sys.argv[2:] and operator.variant_test_name == ("grad" if "unpool" in name else ""):
        dtypes = [torch.float64, torch.complex128][: 1 + ("conv" in name)]
        found[name] = [(s.input, s.args, s.kwargs) for dtype in dtypes for s in operator.sample_inputs("cpu", dtype)]
torch.save(found, sys.argv[1])
"""


@cache
def samples():
    def save(path):
        subprocess.run([sys.executable, "-c", _SAVE, path, *NAMES], check=True)

    return torch.load(cached("samples", (torch.__version__, _SAVE, NAMES), ".pt", save), weights_only=False)


def check(name, sample, derivatives):
    x, args, options = sample
    tensors = [x, *(value for value in args if torch.is_tensor(value) and value.dtype == x.dtype)]

    def function(*values):
        return getattr(G, name)(*values, *args[len(values) - 1 :], **options, channels_last=False)

    torch.testing.assert_close(function(*tensors), getattr(F, name)(x, *args, **options))
    if derivatives:
        leaves = [tensor.detach().requires_grad_() for tensor in tensors]
        both = {"fast_mode": True, "check_batched_grad": True}
        assert gradcheck(function, leaves, check_forward_ad=True, check_batched_forward_grad=True, **both)
        assert gradgradcheck(function, leaves, check_fwd_over_rev=True, **both)


@pytest.mark.parametrize("count", [_QUICK, pytest.param(_MOST, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("name", NAMES)
def test_values_and_derivatives(name, count):
    """The max pools have over a thousand samples each. A sweep checks all their values, and some derivatives."""
    found = samples()[name]
    torch.manual_seed(0)
    chosen = set(torch.randperm(len(found))[:count].tolist())
    for number, sample in enumerate(found):
        if number in chosen or count == _MOST:
            check(name, sample, number in chosen)
