"""Where layers run, how often data crosses over, and what kind of array comes back."""

import copy
import pickle
from unittest.mock import patch

import ml_dtypes
import numpy as np
import pytest
import torch

import gpuconv
from gpuconv import nn
from gpuconv.gpu.runtime import gpu_status
from tests.nn.twins import SMALL_INPUT, assert_close, random, small_network, twins

X = random(SMALL_INPUT)


@pytest.fixture
def net():
    return twins(small_network)[0]


def _crossings(target, work):
    """The result, and the number of uploads and downloads."""
    device = target.runtime
    with (
        patch.object(device, "upload", wraps=device.upload) as upload,
        patch.object(device, "download", wraps=device.download) as download,
    ):
        return work(), (upload.call_count, download.call_count)


def test_host_input_crosses_once_each_way(gpu, net):
    expected = net(X)
    net.to("gpu")
    y, crossings = _crossings(gpu, lambda: net(X))
    assert crossings == (1, 1)
    assert_close(y, expected)
    (grad_x, gradients), crossings = _crossings(gpu, lambda: net.backward(X, y))
    assert crossings == (2, 1 + len(gradients))
    assert all(isinstance(array, np.ndarray) for array in (grad_x, *gradients.values()))


def test_the_default_backend_decides(gpu, net):
    expected = net(X)
    assert not gpu.launched
    with gpuconv.use_backend("gpu"):
        y, crossings = _crossings(gpu, lambda: net(X))
    assert crossings == (1 + len(net.parameters()), 1)
    assert_close(y, expected)
    gpu.launched.clear()
    with gpuconv.use_backend("cpu"):
        y = net.to("gpu")(gpu.put(X))
    assert not gpu.launched
    assert isinstance(y, gpu.runtime.array_type)
    assert_close(gpu.get(y), expected)


@pytest.mark.parametrize("start", ["cpu", "gpu"])
def test_work_follows_the_parameters_to_their_gpu(cupy, two_gpus, net, start):
    expected = net(X)
    net.to(start)
    with two_gpus[1]:
        net.to("gpu")
    assert {array.device.id for array in net.parameters().values()} == {1}
    assert_close(net(X), expected)
    net.to(dtype=np.float32).to(dtype=np.float64).load_state_dict(twins(small_network)[0].state_dict())
    assert {array.device.id for array in copy.deepcopy(net).parameters().values()} == {1}
    assert_close(net(X), expected)
    with pytest.raises(ValueError, match="x is on GPU 0, weight is on GPU 1"):
        net(cupy.asarray(X))
    with pytest.raises(ValueError, match="x is on GPU 0, the layer is on GPU 1"):
        net.backward(cupy.asarray(X), expected)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_has_its_own_parameters_in_the_same_layout(cupy, net, duplicate):
    expected, twin = net.to("gpu")(X), duplicate(net)
    assert not net[0].weight.flags.c_contiguous
    for ours, theirs in zip(net.parameters().values(), twin.parameters().values(), strict=True):
        assert (type(theirs), theirs.shape, theirs.strides) == (cupy.ndarray, ours.shape, ours.strides)
        ours.fill(0)
    assert np.array_equal(twin(X), expected)


@pytest.mark.parametrize("x_on_gpu", [False, True])
def test_the_manuals_training_step_works_on_the_gpu(cupy, net, x_on_gpu):
    def step(net, x):
        y = net(x)
        _, gradients = net.backward(x, y / len(y))
        for name, parameter in net.parameters().items():
            parameter -= 0.1 * gradients[name]
        return net.state_dict()

    found = step(copy.deepcopy(net).to("gpu"), cupy.asarray(X) if x_on_gpu else X)
    for name, expected in step(net, X).items():
        assert_close(found[name], expected)


def test_a_host_gradient_of_a_gpu_parameter_behaves_as_numpys(cupy, net):
    gradient = net.to("gpu").backward(X, net(X))[1]["0.weight"]
    assert type(gradient.sum()) is np.float64
    assert type(pickle.loads(pickle.dumps(gradient))) is np.ndarray
    assert np.array_equal(cupy.asarray(gradient).get(), gradient)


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


def test_tied_parameters_stay_tied(gpu):
    first, second = nn.Conv2d(3, 3, 3), nn.Conv2d(3, 3, 3)
    second.weight = first.weight
    net = nn.Sequential(first, second).to("gpu")
    for twin in net, copy.deepcopy(net), pickle.loads(pickle.dumps(net)):
        assert twin.num_parameters == 87
        assert twin.parameters()["1.weight"].strides == first.weight.strides
    assert copy.copy(first).weight is first.weight


def test_a_deep_copy_takes_an_optimisers_parameters_along(gpu, net):
    twin, parameters = copy.deepcopy((net.to("gpu"), net.parameters()))
    for name, array in twin.parameters().items():
        assert parameters[name] is array is not net.parameters()[name]


def test_a_dask_input_runs_on_the_parameters_gpu(gpu, two_gpus):
    da = pytest.importorskip("dask.array")
    layer, x = nn.Conv2d(3, 4, 3, rng=0), np.arange(192, dtype=np.float32).reshape(1, 3, 8, 8)
    expected, used, load = layer(x), set(), gpu.runtime.load
    with two_gpus[1]:
        layer.to("gpu")
    with patch.object(gpu.runtime, "load", lambda *args: used.add(gpu.runtime.current()) or load(*args)):
        np.testing.assert_allclose(layer(da.from_array(x, 4)).compute(scheduler="threads"), expected, atol=1e-4)
    assert used == {1}
    on_numpy = gpuconv.conv2d(da.from_array(x, 4), layer.weight, layer.bias)
    np.testing.assert_allclose(on_numpy.compute(scheduler="threads"), expected, atol=1e-4)
