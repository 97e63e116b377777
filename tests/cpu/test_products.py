"""Matrix products that go in panels, or in many parts."""

import numpy as np
import pytest

from gpuconv.cpu import blas
from gpuconv.cpu.conv import im2col, matrices, panels
from gpuconv.geometry.problems import Conv, Pass
from tests.cpu.convolutions import check
from tests.cpu.problems import axis, pick, small_integers


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_panels_of_any_size_and_layout(dtype):
    rng = np.random.default_rng(0)

    def laid_out(array):
        return pick(
            rng, [array, array.swapaxes(-1, -2).copy().swapaxes(-1, -2), np.tile(array, 2)[..., : array.shape[-1]]]
        )

    for _ in range(30):
        rows, terms = pick(rng, [1, 7, 78, 200]), pick(rng, [3, 100, 384, 800])
        columns = pick(rng, [5, 64, 150, 300])
        left, right = small_integers(rng, (2, rows, terms), dtype), small_integers(rng, (1, 2, terms, columns), dtype)
        out = laid_out(np.full((1, 2, rows, columns), np.nan, dtype))
        panels.multiply(laid_out(left), laid_out(right), out, pick(rng, [1, 3]))
        np.testing.assert_array_equal(out, left @ right)


@pytest.mark.parametrize("direction", Pass)
def test_a_dense_layer_goes_by_panels(direction, patch):
    calls, multiply = [], panels.multiply
    patch(blas, "has_small_kernels", lambda: True)
    patch(panels, "multiply", lambda *args: calls.append(multiply(*args)))
    check(Conv(direction, 2, 1, 70, 100, (axis(13, 3, before=1),) * 2, np.dtype(np.float64)), np.random.default_rng(0))
    assert calls


@pytest.mark.parametrize("terms", [2**18, 2**18 + 77])
def test_a_long_sum_with_few_results_is_as_accurate_as_its_parts(terms):
    left, right = np.random.default_rng(0).random((2, 1, 3, terms), np.float32)
    exact = left.astype(float) @ right.astype(float).swapaxes(1, 2)
    np.testing.assert_allclose(matrices.multiply(left, right.swapaxes(1, 2), parts=4), exact, rtol=2e-7)


@pytest.mark.parametrize("direction", Pass)
def test_a_large_weight_goes_in_shorter_and_wider_blocks(direction, steer):
    steer("phases")
    problem = Conv(direction, 1, 1, 250, 250, (axis(12, 3, before=1),) * 2, np.dtype(np.float64))
    assert im2col.blocking((1, 250, 250, 3, 3), (1, 12, 12), 8).rows == (128, 3, 3)
    check(problem, np.random.default_rng(0))
