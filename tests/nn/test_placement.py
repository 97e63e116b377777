"""Where layers run, how often data crosses over, and what kind of array comes back."""

from unittest.mock import patch

import ml_dtypes
import numpy as np
import pytest
import torch

import gpuconv
from gpuconv import nn
from gpuconv.dispatch import gpu_status
from tests.nn.twins import SMALL_INPUT, assert_close, random, small_network, twins

X = random(SMALL_INPUT)


@pytest.fixture
def net():
    return twins(small_network)[0]


def _crossings(target, work):
    """The result, and the number of uploads and downloads."""
    device = target.device
    with (
        patch.object(device, "upload", wraps=device.upload) as upload,
        patch.object(device, "download", wraps=device.download) as download,
    ):
        return work(), (upload.call_count, download.call_count)


def test_host_input_crosses_once_each_way(device_target, net):
    expected = net(X)
    net.to("gpu")
    y, crossings = _crossings(device_target, lambda: net(X))
    assert crossings == (1, 1)
    assert_close(y, expected)
    (grad_x, gradients), crossings = _crossings(device_target, lambda: net.backward(X, y))
    assert crossings == (2, 1 + len(gradients))
    assert {type(array) for array in (grad_x, *gradients.values())} == {np.ndarray}


def test_the_default_backend_decides(device_target, net):
    expected = net(X)
    assert not device_target.launched
    with gpuconv.use_backend("gpu"):
        y, crossings = _crossings(device_target, lambda: net(X))
    assert crossings == (1 + len(net.parameters()), 1)
    assert_close(y, expected)
    device_target.launched.clear()
    with gpuconv.use_backend("cpu"):
        y = net.to("gpu")(device_target.put(X))
    assert not device_target.launched
    assert isinstance(y, device_target.device.array_type)
    assert_close(device_target.get(y), expected)


def test_work_follows_the_parameters_to_their_gpu(emulator, net):
    expected = net(X)
    with emulator.device.using(1):
        net.to("gpu", np.float32)
    net.to(dtype=np.float64).load_state_dict(twins(small_network)[0].state_dict())
    assert {array.data.device_id for array in net.parameters().values()} == {1}
    assert_close(net(X), expected)
    with pytest.raises(ValueError, match="x is on GPU 0, weight is on GPU 1"):
        net(emulator.put(X))
    with pytest.raises(ValueError, match="x is on GPU 0, the layer is on GPU 1"):
        net.backward(emulator.put(X), expected)


def test_without_a_gpu_each_request_for_one_warns_once(monkeypatch, net):
    monkeypatch.setattr(gpu_status, "found", gpu_status.Status(None, "there is none"))
    expected = net(X)
    with pytest.warns(gpuconv.FallbackWarning, match="there is none") as moving:
        net.to("gpu")
    with pytest.warns(gpuconv.FallbackWarning) as running, gpuconv.use_backend("gpu"):
        assert np.array_equal(net(X), expected)
    assert [warning.filename for warning in (*moving, *running)] == [__file__] * 2


def test_tensors_and_lists_are_accepted(net):
    y = net(torch.tensor(X))
    grad_x, gradients = net.backward(torch.tensor(X), y)
    assert {type(array) for array in (y, grad_x, *gradients.values())} == {torch.Tensor}
    assert_close(net(X.tolist()), y)
    expected_x, expected = net.backward(X, y)
    assert_close(expected_x, grad_x)
    assert_close(expected["0.weight"], gradients["0.weight"])
    assert net.to(dtype=ml_dtypes.bfloat16)(torch.tensor(X, dtype=torch.bfloat16)).dtype == torch.bfloat16


def test_a_dask_array_stays_lazy(net):
    dask = pytest.importorskip("dask.array")
    y = net(dask.from_array(X, (1, 2, 4, 8)))
    assert isinstance(y, dask.Array)
    assert_close(y.compute(scheduler="synchronous"), net(X))
    with pytest.raises(TypeError, match="Dask"):
        nn.ReLU().backward(y, y)
