"""Views and dtypes as CuPy itself makes them."""

import numpy as np
import pytest

from tests.hardware import calls

pytestmark = pytest.mark.gpu


def reversed_axes(cupy, host):
    return cupy.flip(cupy.asarray(np.flip(host).copy()))


def every_other(cupy, host):
    return cupy.asarray(host.repeat(2, -1))[..., ::2]


def shifted(cupy, host, nbytes):
    memory = cupy.asarray(np.frombuffer(bytes(nbytes) + host.tobytes(), np.uint8))
    return cupy.ndarray(host.shape, host.dtype, memory.data + nbytes)


VIEWS = {
    "negative strides": reversed_axes,
    "gaps": every_other,
    "fortran": lambda cupy, host: cupy.asarray(host, order="F"),
    "off by an element": lambda cupy, host: shifted(cupy, host, host.itemsize),
    "off by a byte": lambda cupy, host: shifted(cupy, host, 1),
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
