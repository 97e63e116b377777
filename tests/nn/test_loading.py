"""A state dict loads whole or not at all, and from the files that released versions wrote."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

from gpuconv import nn

# np.savez(file, **layer.state_dict()) of a bfloat16 Conv1d(1, 2, 3), by version 0.1.0.
SAVED = Path(__file__).with_name("bfloat16-0.1.0.npz")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def side(request):
    return request.param


def _assert_unchanged_by(change, layer, error):
    before = layer.state_dict()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(error):
            change()
    for name, value in layer.state_dict().items():
        np.testing.assert_array_equal(value, before[name], strict=True)


@pytest.mark.parametrize(("overflow", "error"), [("warn", RuntimeWarning), ("raise", FloatingPointError)])
def test_an_overflow_changes_nothing(side, overflow, error):
    state = {"weight": np.ones((2, 2)), "bias": np.array([1, 1e6])}
    half, wide = nn.Linear(2, 2, dtype=np.float16, rng=0).to(side), nn.Linear(2, 2).to(side)
    wide.load_state_dict(state)
    with np.errstate(over=overflow):
        _assert_unchanged_by(lambda: half.load_state_dict(state), half, error)
        _assert_unchanged_by(lambda: wide.to(dtype=np.float16), wide, error)


def test_a_read_only_parameter_changes_nothing():
    layer = nn.Linear(2, 2, rng=0)
    layer.bias.flags.writeable = False
    _assert_unchanged_by(lambda: layer.load_state_dict(nn.Linear(2, 2, rng=1).state_dict()), layer, ValueError)


@pytest.mark.parametrize("dtype", [bfloat16, np.float32])
def test_a_saved_bfloat16_state_loads(side, dtype):
    layer = nn.Conv1d(1, 2, 3, dtype=dtype).to(side)
    with np.load(SAVED) as state:
        layer.load_state_dict(state)
    assert {name: value.astype(float).tolist() for name, value in layer.state_dict().items()} == {
        "weight": [[[1.5, -2, 2.0**100]], [[2.0**-130, 0, 255]]],
        "bias": [0.25, -3],
    }
