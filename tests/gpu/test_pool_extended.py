"""Minima, fills, padding modes and integer results, by every plan."""

import numpy as np
import pytest

from gpuconv.api.extended import extended_pool
from tests.cpu.test_extended import draw
from tests.gpu.pool_oracle import assert_same_bits


def check(gpu, x, *args, **options):
    wanted = extended_pool(x, *args, backend="cpu", **options)
    for plan, found in gpu.each_plan(extended_pool, x, *args, **options):
        assert_same_bits(found, wanted, f"{plan.label} on {x.dtype} {x.shape} with {args} {options}")


@pytest.mark.parametrize("seed", range(8))
def test_random_windows(gpu, seed):
    x, options, windows = draw(seed)
    taps = windows.shape[x.ndim :]
    check(gpu, x.astype("i2"), "min", taps, **options)
    check(gpu, x.astype("u1"), "avg", taps, dtype="f4", result_dtype="u1", **options)


@pytest.mark.parametrize("dtype", ["?", "f2", "f4"])
def test_a_minimum_ignores_padding_that_has_no_fill(gpu, dtype):
    check(gpu, np.array([[[1, 1, 0, 1, 1, np.nan, 1, 1]]]).astype(dtype), "min", 3, 1, 1)


def test_a_fill_keeps_all_of_its_bits(gpu):
    check(gpu, np.arange(5).reshape(1, 1, 5), "max", 3, 1, 1, fill=2**62 + 1)


@pytest.mark.parametrize("dtype", ["u1", "i4", "u4", "u8"])
def test_means_are_cut_towards_zero_and_wrap_around(gpu, dtype):
    x = np.array([[[-1.5, -0.5, 2.75, 70000.5, 3e9, -3e9, 1e19, -1e19]]])
    check(gpu, x, "avg", 1, result_dtype=dtype)
