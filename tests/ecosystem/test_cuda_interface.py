"""Arrays that gpuconv knows only through `__cuda_array_interface__`."""

import numpy as np
import pytest

import gpuconv
from gpuconv import nn
from gpuconv.gpu.runtime import gpu_status
from tests.nn.twins import SMALL_INPUT, assert_close, random, small_network, twins


class Described:
    """Like Numba's arrays, it can also be copied to the host, which must not happen behind the caller's back."""

    def __init__(self, array, **changes):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__ | changes

    def __array__(self, dtype=None, copy=None):
        raise AssertionError("copied to the host")


@pytest.mark.parametrize("backend", ["auto", "cpu"])
@pytest.mark.parametrize("name", ["x", "weight", "bias", "residual", "out"])
def test_any_argument_can_be_one(cupy, name, backend):
    shapes = {"x": (1, 2, 5), "weight": (3, 2, 2), "bias": (3,), "residual": (1, 3, 4)}
    host = {role: random(shape) for role, shape in shapes.items()}
    given = {role: cupy.asarray(array) for role, array in host.items()}
    given[name] = Described(given.get(name, cupy.empty((1, 3, 4))))
    y = gpuconv.conv1d(**given, backend=backend)
    assert y is given["out"] if name == "out" else type(y) is cupy.ndarray
    assert_close(getattr(y, "array", y).get(), gpuconv.conv1d(**host))


def test_views_give_their_values(cupy):
    x = cupy.arange(16.0).reshape(2, 1, 8)
    unaligned = cupy.ndarray((1, 1, 2), float, cupy.zeros(32, np.uint8).data + 1)
    for view in (x[..., ::-2], x.T.reshape(1, 8, 2), cupy.broadcast_to(x[:1], x.shape), x[:0], unaligned):
        values, indices = gpuconv.max_pool1d(Described(view), 2, return_indices=True)
        expected = gpuconv.max_pool1d(view.get(), 2, return_indices=True)
        assert (values.tolist(), indices.tolist()) == (expected[0].tolist(), expected[1].tolist())


def test_the_first_array_still_decides_the_kind(cupy):
    y = gpuconv.conv1d([1.0, 2, 3], Described(cupy.asarray([1.0, 10])))
    assert (type(y), y.tolist()) == (np.ndarray, [21, 32])


@pytest.mark.parametrize("named", ["its own", 1, 2, None])
def test_a_call_follows_the_owners_stream_and_precedes_its_next_work(cupy, named):
    streams = {"its own": cupy.cuda.Stream(non_blocking=True), 2: cupy.cuda.Stream.ptds}
    theirs, ours = streams.get(named, cupy.cuda.Stream.null), cupy.cuda.Stream(non_blocking=True)
    with theirs:
        arrays = cupy.full(8, 3.0), cupy.zeros(4)
    x, out = (Described(array, stream=theirs.ptr if named == "its own" else named) for array in arrays)
    with ours:
        gpuconv.avg_pool1d(x, 2, out=out)
    with theirs:
        x.array.fill(0)
        assert out.array.tolist() == [3] * 4


def test_a_network_takes_them_as_inputs_and_as_state(cupy):
    net, x = twins(small_network)[0], random(SMALL_INPUT)
    other = small_network(nn).to("gpu", float)
    other.load_state_dict({name: Described(cupy.asarray(array)) for name, array in net.state_dict().items()})
    y = other(Described(cupy.asarray(x)))
    grad_x, gradients = other.backward(Described(cupy.asarray(x)), Described(y))
    assert {type(array) for array in (y, grad_x, *gradients.values())} == {cupy.ndarray}
    assert_close(y.get(), net(x))
    assert_close(grad_x.get(), net.backward(x, net(x))[0])


def test_a_call_runs_on_their_gpu(cupy, two_gpus):
    with two_gpus[1]:
        x = Described(cupy.arange(4.0))
    y = gpuconv.avg_pool1d(x, 2)
    assert (y.device.id, cupy.cuda.Device().id, y.tolist()) == (1, 0, [0.5, 2.5])
    with pytest.raises(ValueError, match="x is on GPU 0, out is on GPU 1"):
        gpuconv.avg_pool1d(Described(cupy.arange(8.0)), 2, out=x)


def test_what_is_read_only_is_read_but_not_written(cupy):
    array = cupy.arange(4.0)
    x = Described(array, data=(array.data.ptr, True))
    assert gpuconv.avg_pool1d(x, 2).tolist() == [0.5, 2.5]
    with pytest.raises(ValueError, match="out is read-only"):
        gpuconv.avg_pool1d(cupy.ones(8), 2, out=x)
    assert array.tolist() == [0, 1, 2, 3]


def test_what_cannot_be_read_is_refused(cupy):
    x, on_host = cupy.ones(4), np.ones(4)
    for changes, error, message in [
        ({"mask": Described(x > 0)}, TypeError, "x is masked"),
        ({"typestr": ">f8"}, TypeError, "x is a byte-swapped GPU array"),
        ({"typestr": "|S8"}, TypeError, "x has dtype"),
        ({"data": (on_host.ctypes.data, False)}, ValueError, "not GPU memory"),
    ]:
        for call in (lambda x: gpuconv.avg_pool1d(x, 2), nn.ReLU()):
            with pytest.raises(error, match=message):
                call(Described(x, **changes))


def test_without_cupy_the_message_names_the_fix(cupy, monkeypatch):
    x = Described(cupy.ones(4))
    monkeypatch.setattr(gpu_status, "found", gpu_status.Status(None, "CuPy is not installed"))
    with pytest.raises(ValueError, match=r"x is on a GPU.*CuPy is not installed"):
        gpuconv.avg_pool1d(x, 2)
