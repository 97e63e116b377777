"""Views and dtypes as CuPy itself makes them."""

import numpy as np
import pytest

import gpuconv
from gpuconv import nn
from tests.hardware import calls


def reversed_axes(cupy, host):
    return cupy.flip(cupy.asarray(np.flip(host).copy()))


def every_other(cupy, host):
    return cupy.asarray(host.repeat(2, -1))[..., ::2]


def shifted(cupy, host, nbytes):
    memory = cupy.asarray(np.frombuffer(bytes(nbytes) + host.tobytes(), np.uint8))
    return cupy.ndarray(host.shape, host.dtype, memory.data + nbytes)


def odd_strides(cupy, host):
    """As a field of packed records has."""
    records = np.zeros(host.shape, [("value", host.dtype), ("flag", np.uint8)])
    records["value"] = host
    return cupy.ndarray(host.shape, host.dtype, shifted(cupy, records.view(np.uint8), 0).data, records.strides)


VIEWS = {
    "negative strides": reversed_axes,
    "gaps": every_other,
    "fortran": lambda cupy, host: cupy.asarray(host, order="F"),
    "off by an element": lambda cupy, host: shifted(cupy, host, host.itemsize),
    "off by a byte": lambda cupy, host: shifted(cupy, host, 1),
    "gaps, off by a byte": lambda cupy, host: shifted(cupy, host.repeat(2, -1), 1)[..., ::2],
    "odd strides": odd_strides,
}
LAYERS = (calls.DENSE, calls.DEPTHWISE, calls.MAX_POOL)


def on_host(cupy, array):
    """A copy that makes no aligned access to `array`."""
    return cupy.ascontiguousarray(array[..., None].view(np.uint8)).get().view(array.dtype)[..., 0]


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.name)
def test_any_view_can_be_read_and_written(cupy, layer, view):
    for case in calls.cases_of(layer, dtype="float16"):
        if case.layout == calls.NCHW:
            host = calls.inputs(case)
            wanted = calls.expected(case, host)
            out = VIEWS[view](cupy, np.full_like(wanted, np.nan))
            assert case.call({role: VIEWS[view](cupy, array) for role, array in host.items()})(out=out) is out
            np.testing.assert_array_equal(on_host(cupy, out), wanted, err_msg=case.key)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", ["float16", "complex128"])
def test_any_view_can_be_copied_to_and_from_the_host(cupy, dtype, view):
    host = np.arange(24).reshape(2, 3, 4).astype(dtype)
    x, out = VIEWS[view](cupy, host), VIEWS[view](cupy, np.zeros_like(host))
    gpuconv.avg_pool1d(x, 1, out=out, backend="cpu")
    assert np.array_equal(on_host(cupy, out), host)
    assert np.array_equal(gpuconv.conv1d(host, x), gpuconv.conv1d(host, host))
    layer = nn.Conv1d(3, 2, 4, bias=False, dtype=dtype)
    layer.load_state_dict({"weight": x})
    assert np.array_equal(layer.weight, host)
    for backend in ("cpu", "gpu"):
        with gpuconv.use_backend(backend):
            assert np.array_equal(nn.Flatten()(x).get(), host.reshape(2, 12))


def test_a_byte_swapped_view_can_be_copied_to_the_host(cupy):
    x = shifted(cupy, np.arange(8, dtype=">f4"), 0)[::2]
    assert gpuconv.avg_pool1d(x, 2, backend="cpu").tolist() == [1, 5]


def test_a_broadcast_batch(cupy):
    case = calls.CASES[0]
    host = calls.inputs(case)
    host["x"][1:] = host["x"][0]
    arrays = calls.uploaded(host)
    arrays["x"] = cupy.broadcast_to(arrays["x"][:1], case.layer.x)
    calls.assert_equal(case.call(arrays)(), calls.expected(case, host))


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.name)
def test_bfloat16_on_the_device_and_from_the_host(cupy, layer):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    for case in calls.cases_of(layer):
        # Past float16's range, so that a mix-up of the two types shows.
        host = {role: (array * 2**20).astype(bfloat16) for role, array in calls.inputs(case).items()}
        wanted = calls.expected(case, host)
        assert wanted.dtype == bfloat16
        calls.assert_equal(case.call(calls.uploaded(host))(), wanted, case.key)
        assert case.call(host)(backend="gpu").tolist() == wanted.tolist(), case.key
