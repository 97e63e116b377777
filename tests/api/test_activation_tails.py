"""GELU and SiLU keep their negative tails down to the smallest subnormal number."""

import mpmath
import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

import gpuconv

EXACT = {"gelu": lambda x: x * mpmath.ncdf(x), "silu": lambda x: x / (1 + mpmath.exp(-x))}
# Just past where the result becomes zero, in float32's range and in float64's.
ENDS = {"gelu": (-15, -39), "silu": (-112, -755)}


@pytest.mark.parametrize("dtype", [np.float32, np.float64, bfloat16])
@pytest.mark.parametrize("activation", EXACT)
def test_an_activation_is_accurate_from_where_it_underflows(target, activation, dtype):
    end, limits = ENDS[activation][dtype is np.float64], finfo(dtype)
    tiny = float(limits.smallest_subnormal) * np.array([-64, 64])
    x = np.concatenate([np.linspace(end, 0.75 * end, 200), np.linspace(end, 8, 200), tiny]).astype(dtype)
    found = target.call(gpuconv.conv1d, x, np.ones(1, dtype), activation=activation).astype(np.float64)
    x = x.astype(np.float64)
    with mpmath.workdps(30):
        exact = np.array([float(EXACT[activation](mpmath.mpf(value))) for value in x])
    assert np.count_nonzero((exact != 0) & (abs(exact) < limits.smallest_normal)) > 10
    # In GELU's tail, one rounding of the argument alone changes the result by x * x roundings.
    roundings = 1 if dtype is bfloat16 else 5 + np.minimum(x, 0) ** 2 * (activation == "gelu")
    allowed = roundings * float(limits.eps) * abs(exact) + float(limits.smallest_subnormal)
    np.testing.assert_array_equal(x[~(abs(found - exact) <= allowed)], [])
