"""The private operations with fills, minima, padding modes and integer results, against windows of a padded copy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from gpuconv.api.extended import extended_conv, extended_pool

MODES = {"zeros": "constant", "reflect": "reflect", "symmetric": "symmetric", "replicate": "edge", "circular": "wrap"}


def draw(seed):
    """x, the options, and the windows (N, C, *positions, *taps) with a fill of 7."""
    rng = np.random.default_rng(seed)
    rank = rng.integers(1, 4)
    x = rng.integers(0, 100, (2, 4, *rng.integers(4, 12, rank))).astype(rng.choice(["u1", "i2", "f4", "f8", "i8"]))
    taps, stride, dilation = rng.integers(1, 4, rank), rng.integers(1, 4, rank), rng.integers(1, 3, rank)
    padding, modes = rng.integers(1, 8, (rank, 2)), [str(mode) for mode in rng.choice(list(MODES), rank)]
    padded = x.astype(float)
    for axis, mode in enumerate(modes):
        widths = [(0, 0)] * (2 + axis) + [padding[axis]] + [(0, 0)] * (rank - axis - 1)
        padded = np.pad(padded, widths, MODES[mode], **({"constant_values": 7} if mode == "zeros" else {}))
    windows = sliding_window_view(padded, (taps - 1) * dilation + 1, tuple(range(2, 2 + rank)))
    windows = windows[:, :, *[slice(None, None, step) for step in (*stride, *dilation)]]
    return x, {"stride": stride, "padding": padding, "dilation": dilation, "padding_mode": modes, "fill": 7}, windows


@pytest.mark.parametrize("seed", range(8))
def test_pools(seed, block_size):
    x, options, windows = draw(seed)
    taps, axes = windows.shape[x.ndim :], tuple(range(x.ndim, windows.ndim))
    for name in ("max", "min"):
        expected = getattr(windows, name)(axes).astype(x.dtype)
        np.testing.assert_array_equal(extended_pool(x, name, taps, **options), expected, strict=True)
    found = extended_pool(x, "avg", taps, dtype="f4", result_dtype="u1", **options)
    np.testing.assert_array_equal(found, windows.mean(axes).astype("u1"), strict=True)


@pytest.mark.parametrize("seed", range(8))
def test_convolutions(seed, block_size):
    x, options, windows = draw(seed)
    w = np.random.default_rng(seed).integers(-8, 8, (4, 1, *windows.shape[x.ndim :])) / 2
    sums = (windows * w.reshape(4, *[1] * (x.ndim - 2), *w.shape[2:])).sum(tuple(range(x.ndim, windows.ndim)))
    np.testing.assert_array_equal(extended_conv(x, w, groups=4, **options), sums, strict=True)
    found = extended_conv(x, w, groups=4, dtype="f4", result_dtype="u1", **options)
    np.testing.assert_array_equal(found, sums.astype("i8").astype("u1"), strict=True)


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f2", "f4"])
def test_a_minimum_ignores_padding_that_has_no_fill(dtype):
    x = np.array([[[1, 1, 0, 1, 1]]], dtype)
    assert extended_pool(x, "min", 3, 1, 1).tolist() == [[[1, 0, 0, 0, 1]]]


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_sums_are_cut_towards_zero_and_wrap_around(dtype):
    x = np.tile([-1.5, -0.5, 2.75, 70000.5], (1, 1, 16))
    found = extended_conv(x, np.ones((1, 1, 1)), result_dtype=dtype)
    np.testing.assert_array_equal(found, np.tile([-1, 0, 2, 70000], (1, 1, 16)).astype(dtype), strict=True)
