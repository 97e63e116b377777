"""State dicts and casting."""

import copy

import ml_dtypes
import numpy as np
import pytest
import torch

from gpuconv import nn
from tests.nn.twins import small_network, twins


def _placed(target):
    return small_network(nn).to("gpu" if target.runtime else "cpu")


def _assert_state(net, expected):
    np.testing.assert_equal(net.state_dict(), dict(expected))


def test_numpy_stores_a_state_dict(target, tmp_path):
    source, other = _placed(target), _placed(target)
    np.savez(tmp_path / "net.npz", **source.state_dict())
    with np.load(tmp_path / "net.npz") as stored:
        other.load_state_dict(stored)
    _assert_state(other, source.state_dict())


def test_safetensors_stores_a_state_dict(target):
    safetensors = pytest.importorskip("safetensors.numpy")
    net = _placed(target)
    _assert_state(net, safetensors.load(safetensors.save(net.state_dict())))


def test_pytorch_loads_our_state_and_we_load_its_parameters():
    ours, theirs = small_network(nn), small_network(torch.nn)
    theirs.load_state_dict({name: torch.from_numpy(value) for name, value in ours.state_dict().items()})
    other = small_network(nn)
    other.load_state_dict(dict(theirs.named_parameters()))
    _assert_state(other, ours.state_dict())


def test_loading_casts_and_copies_in_place(target):
    net = _placed(target)
    arrays, before = net.parameters(), net.state_dict()
    state = {name: np.full(value.shape, 0.1) for name, value in before.items()}
    net.load_state_dict({name: target.put(value) for name, value in state.items()})
    for name, array in net.parameters().items():
        state[name][...] = 7
        assert array is arrays[name]
        assert array.dtype == np.float32
        assert (target.get(array) == np.float32(0.1)).all()
        assert not (before[name] == np.float32(0.1)).all()


def test_a_network_can_load_its_own_arrays_swapped(target):
    net = nn.Sequential(nn.Linear(2, 2, False), nn.Linear(2, 2, False)).to("gpu" if target.runtime else "cpu")
    before = net.state_dict()
    net.load_state_dict({"0.weight": net[1].weight, "1.weight": net[0].weight})
    _assert_state(net, {"0.weight": before["1.weight"], "1.weight": before["0.weight"]})


@pytest.mark.parametrize(
    ("key", "value", "error", "message"),
    [
        ("6.bias", ..., ValueError, r"lacks the keys \['6.bias'\]"),
        ("7.bias", np.ones(5), ValueError, r"unexpected keys \['7.bias'\]"),
        ("6.bias", np.ones(1), ValueError, r"'6.bias'.*\(1,\).*\(5,\)"),
        ("6.bias", np.ones(5, complex), TypeError, "imaginary"),
        ("6.bias", ["a"] * 5, TypeError, "'6.bias'.*dtype"),
    ],
)
def test_a_wrong_state_changes_nothing(key, value, error, message):
    net = small_network(nn)
    before, state = net.state_dict(), small_network(nn).state_dict() | {key: value}
    with pytest.raises(error, match=message):
        net.load_state_dict({name: array for name, array in state.items() if array is not ...})
    _assert_state(net, before)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_to_casts_and_keeps_the_side(target, dtype):
    net = _placed(target)
    expected = {name: value.astype(dtype) for name, value in net.state_dict().items()}
    assert net.to(dtype=dtype) is net
    assert {(type(array) is np.ndarray, array.dtype) for array in net.parameters().values()} == {
        (not target.runtime, np.dtype(dtype))
    }
    _assert_state(net.to("cpu"), expected)


def test_a_deep_copy_runs_on_its_own_parameters():
    net, x = twins(lambda m: m.Sequential(m.Linear(2, 2), m.ReLU()))[0], np.ones(2)
    before, other = net(x), copy.deepcopy(net)
    other.load_state_dict({"0.weight": np.eye(2), "0.bias": [4, 5]})
    assert other(x).tolist() == [5, 6]
    assert np.array_equal(net(x), before)
