"""Offsets past 2^31. Each test holds up to 15 GB, so they loop rather than run side by side as parameters."""

from dataclasses import replace
from math import prod

import numpy as np
import pytest

import gpuconv
from tests.hardware import calls
from workloads.cases import NCHW

pytestmark = pytest.mark.real_gpu("tens of gigabytes")

PERIOD = 7  # images repeat at an odd period, so an offset that wraps finds other values
SIZES = (64, 64)


@pytest.fixture(autouse=True)
def _large_card(cupy):
    if cupy.cuda.Device().mem_info[1] < 20 << 30:
        pytest.skip("needs a GPU with 20 GiB")


def periods(array, layout):
    """A view with one row for each period of images."""
    return (array if layout == NCHW else array.transpose(0, 2, 3, 1)).reshape(len(array) // PERIOD, -1)


def check_past(cupy, case, elements):
    """Runs the case at a batch that takes x past `elements`."""
    small = replace(case, layer=replace(case.layer, batch=PERIOD, sizes=SIZES))
    laps = elements // prod(small.layer.x) + 2
    large = replace(small, layer=replace(small.layer, batch=PERIOD * laps))
    host = calls.inputs(small)
    wanted, pattern, arrays = calls.expected(small, host), calls.uploaded(host), large.arrays(cupy.empty)
    for role in arrays.keys() - {"w"}:
        periods(arrays[role], case.layout)[...] = periods(pattern[role], case.layout)
    if case.result == "w":
        arrays["y"][:-PERIOD] = 0  # only the images past the limit count
        calls.assert_equal(large.call(arrays)(), wanted, case.key)
        return
    found = periods(large.call(arrays | {"w": pattern.get("w")})(), case.layout)
    assert bool((found == periods(cupy.asarray(wanted), case.layout)).all()), case.key


@pytest.mark.parametrize(
    ("layers", "dtype", "elements"),
    [
        pytest.param((calls.DENSE, calls.DEPTHWISE), "float16", 2**31, id="convolution elements"),
        pytest.param((calls.MAX_POOL, calls.AVG_POOL), "float16", 2**31, id="pooling elements"),
        pytest.param((calls.DENSE, calls.DEPTHWISE, calls.MAX_POOL), "float32", 2**29, id="only bytes"),
    ],
)
def test_a_batch_past_2_to_the_31(cupy, layers, dtype, elements):
    for case in calls.cases_of(*layers, dtype=dtype):
        check_past(cupy, case, elements)
        cupy.get_default_memory_pool().free_all_blocks()


def test_one_axis_past_2_to_the_31(cupy):
    x = cupy.zeros((1, 1, 2**31 + 1024), np.int8)
    x[0, 0, -3] = 5
    values, indices = gpuconv.max_pool1d(x, 256, return_indices=True)
    assert (values[0, 0, -1].item(), indices[0, 0, -1].item()) == (5, 2**31 + 1021)
    assert cupy.count_nonzero(values).item() == 1
    y = gpuconv.conv1d(x, cupy.asarray([[[1, 10, 100]]], np.float32), stride=4, padding=1)
    assert y[0, 0, -2:].tolist() == [0, 500]
    assert cupy.count_nonzero(y).item() == 1


@pytest.mark.parametrize("algorithm", ["auto", "im2col"])
def test_an_im2col_matrix_past_2_to_the_32_is_never_whole(cupy, algorithm):
    x, weight = cupy.ones((1, 64, 138, 138, 138), np.float16), cupy.ones((1, 64, 3, 3, 3), np.float16)
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        y = gpuconv.conv3d(x, weight, algorithm=algorithm)
    assert y.shape == (1, 1, 136, 136, 136)
    assert bool((y == 1728).all())
    assert pool.total_bytes() <= x.nbytes + y.nbytes + (257 << 20)
