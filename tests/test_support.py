"""The helpers in tests/support move arrays faithfully and run the plans that they say they run."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import gpuconv
from tests.support.cards import T4
from tests.support.planning import meta_array, plans

BLOCK = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
VIEWS = {
    "dense": BLOCK,
    "transposed": BLOCK.transpose(0, 2, 3, 1),
    "reversed": BLOCK[:, ::-1, 1:, ::-2],
    "broadcast": np.broadcast_to(BLOCK[0, 0, 1], (3, 5)),
    "misaligned": np.frombuffer(b"\0" + BLOCK.tobytes(), np.float32, offset=1),
    "byte-swapped": BLOCK.astype(">f4")[1:],
    "bfloat16": BLOCK.astype(bfloat16)[..., 1:],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_put_keeps_values_strides_and_alignment(gpu, view):
    copy = gpu.put(view)
    assert (copy.strides, copy.data.ptr % 16) == (view.strides, view.ctypes.data % 16)
    assert np.array_equal(gpu.get(copy), view)


def test_call_keeps_arguments_overlapping(gpu):
    def distances(a, b, c, literal, *, again, backend):
        return b.data.ptr - a.data.ptr, c.data.ptr - a.data.ptr, again is a, literal, backend

    flat = BLOCK.ravel()
    first = flat[:50]
    assert gpu.call(distances, first, flat[7:9], flat[40:], [1], again=first) == (28, 160, True, [1], "gpu")


def test_call_fills_and_returns_out(target):
    x = BLOCK.copy()
    assert target.call(gpuconv.conv2d, x, np.eye(3, dtype=x.dtype)[::-1, :, None, None], out=x) is x
    assert np.array_equal(x, BLOCK[:, ::-1])
    assert bool(target.launched) == (target.name != "numpy")


def test_each_plan_runs_what_plans_lists_from_the_same_inputs(gpu):
    x, w = BLOCK.copy(), 2 * np.eye(3, dtype=np.float32)[..., None, None]
    listed, ran, older = plans(gpuconv.conv2d, x, w, out=x, card=T4), [], gpu.on(T4)
    ends = [listed[0], listed[-1]]
    assert ends[0] != ends[1]
    for plan, y in older.each_plan(gpuconv.conv2d, x, w, out=x, where=ends.__contains__):
        assert np.array_equal(y, 2 * BLOCK)
        assert len(older.counters) == len(plan.launches)
        ran.append(plan)
    assert ran == ends


def test_phantoms_plan_past_32_bit_indices():
    x = meta_array((2, 8, 2**14, 2**14), np.float16, channels_last=True)
    assert x.strides == (2**32, 2, 2**18, 16)
    assert any(plan.launches[0].kernel["index_t"] == np.int64 for plan in plans(gpuconv.max_pool2d, x, 2))
