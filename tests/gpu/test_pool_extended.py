"""Minima, fills, padding modes and integer results."""

import numpy as np
import pytest

from gpuconv.api.extended import extended_pool
from tests.cpu.test_extended import draw
from tests.gpu.pool_oracle import assert_same_bits


def check(gpu, x, *args, by="gather", **options):
    wanted = extended_pool(x, *args, backend="cpu", **options)
    results = list(gpu.each_plan(extended_pool, x, *args, where=lambda plan: by in plan.label, **options))
    assert results
    for plan, found in results:
        assert_same_bits(found, wanted, f"{plan.label} on {x.dtype} {x.shape} with {args} {options}")


@pytest.mark.parametrize("seed", range(8))
def test_random_windows(gpu, seed):
    x, options, windows = draw(seed)
    taps = windows.shape[x.ndim :]
    check(gpu, x.astype("i2"), "min", taps, **options)
    check(gpu, x.astype("u1"), "avg", taps, dtype="f4", result_dtype="u1", **options)


@pytest.mark.parametrize(("dtype", "by"), [("?", "gather"), ("f2", "sliding"), ("f4", "scan")])
def test_a_minimum_ignores_padding_that_has_no_fill(gpu, dtype, by):
    check(gpu, np.array([[[1, 1, 0, 1, 1, np.nan, 1, 1]]]).astype(dtype), "min", 3, 1, 1, by=by)


@pytest.mark.parametrize(
    ("by", "dtype", "shape", "taps", "options"),
    [
        ("along rows", "u1", (9, 32), 3, {"padding_mode": "symmetric"}),
        ("1 channels", "u2", (9, 7, 3), (3, 3, 1), {"padding_mode": "circular"}),
        pytest.param("1 channels", "i2", (2, 13), 5, {"padding_mode": "reflect"}, marks=pytest.mark.sweep),
        pytest.param("along rows", "f4", (9, 8), 3, {"fill": 150}, marks=pytest.mark.sweep),
        pytest.param("by planes", "u1", (6, 5, 16), 3, {"fill": 150}, marks=pytest.mark.sweep),
    ],
)
def test_box_filters_on_the_tuned_kernels(gpu, by, dtype, shape, taps, options):
    x = np.random.default_rng(0).integers(0, 256, (1, 1, *shape)).astype(dtype)
    check(gpu, x, "min", taps, 1, "same", by=by, **options)
    check(gpu, x, "avg", taps, 1, "same", by=by, dtype="f4", result_dtype=dtype, **options)


def test_a_fill_keeps_all_of_its_bits(gpu):
    check(gpu, np.arange(5).reshape(1, 1, 5), "max", 3, 1, 1, fill=2**62 + 1)


@pytest.mark.parametrize("dtype", ["u1", "u8"])
def test_means_are_cut_towards_zero_and_wrap_around(gpu, dtype):
    x = np.array([[[-1.5, -0.5, 2.75, 70000.5, 3e9, -3e9, 1e19, -1e19]]])
    check(gpu, x, "avg", 1, result_dtype=dtype)
