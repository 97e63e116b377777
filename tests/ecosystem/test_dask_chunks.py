"""The size and names of a lazy result's chunks."""

from math import prod

import dask
import dask.array as da
import numpy as np
import pytest

import gpuconv


def _chunk_bytes(array):
    return prod(array.chunksize) * array.itemsize


@pytest.mark.parametrize(
    ("dtype", "call"),
    [
        ("f4", lambda x: gpuconv.conv2d(x, np.ones((64, 1, 3, 3), "f4"), padding="same")),
        ("u1", lambda x: gpuconv.avg_pool2d(x, 3, 1, 1)),
    ],
)
def test_a_result_that_grows_keeps_to_the_chunk_size(dtype, call):
    assert 16 << 20 < _chunk_bytes(call(da.zeros((1, 1, 40000, 40000), dtype=dtype))) <= 128 << 20


def test_large_chunks_that_do_not_grow_stay():
    x = da.zeros((20000, 20000), dtype="f4", chunks=10000)
    assert gpuconv.conv2d(x, np.ones((3, 3), "f4"), padding="same").chunks == x.chunks


@pytest.mark.parametrize("mode", ["reflect", "circular"])
def test_finer_chunks_give_the_same_values(mode):
    rng = np.random.default_rng(0)
    x, weight = rng.integers(9, size=(3, 21, 30, 2)), rng.integers(9, size=(16, 2, 3, 3))
    options = {"padding": 1, "stride": (1, 2), "padding_mode": mode, "channels_last": True}
    with dask.config.set({"array.chunk-size": "8KiB"}):
        y = gpuconv.conv2d(da.from_array(x, (2, 21, 15, 1)), weight, **options)
    assert _chunk_bytes(y) <= 8 << 10
    np.testing.assert_array_equal(y.compute(), gpuconv.conv2d(x, weight, **options))


@pytest.mark.filterwarnings("error")
def test_tasks_are_named_after_the_function():
    assert gpuconv.max_pool1d(da.ones(8, chunks=4), 2).name.startswith("max_pool1d-")
