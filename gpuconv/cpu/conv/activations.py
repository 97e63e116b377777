"""The fused activations, in place on float32 or float64. All keep NaN."""

import math
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from gpuconv.cpu import scratch
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.problems import Activation

_PIVOT = 5.0  # t = (a - pivot) / (a + pivot) maps a >= 0 onto [-1, 1), where the tail is nearly a polynomial
_FLAT = 40.0  # from here on the normal tail is 0 in float64


@cache
def _tail_polynomial(dtype: DType) -> np.ndarray:
    """Coefficients in t, highest first, of `P(normal > a) * exp(a * a / 2) * (a + pivot)`, fitted to `math.erfc`."""
    degree, reach = (9, 15.0) if dtype.itemsize == 4 else (23, 37.4)
    top = (reach - _PIVOT) / (reach + _PIVOT)
    nodes = (np.cos(np.linspace(0, np.pi, 400)) + 1) * (top + 1) / 2 - 1
    # Rounded to float32, z has an exact square, whose error the exponential would magnify.
    z = (_PIVOT * (1 + nodes) / (1 - nodes) / math.sqrt(2)).astype(np.float32).astype(np.float64)
    a = z * math.sqrt(2)
    t = (a - _PIVOT) / (a + _PIVOT)
    wanted = np.array([math.erfc(v) * math.exp(v * v) / 2 for v in z]) * (a + _PIVOT)
    fitted = Polynomial([0.0])
    for _ in range(2):  # the second round removes the first one's rounding errors
        fitted += Chebyshev.fit(t, wanted - fitted(t), degree).convert(kind=Polynomial)
    return fitted.coef[::-1].astype(dtype)


def _gelu(x: np.ndarray) -> None:
    """As relu(x) - |x| * P(normal > |x|), with the factor that may be subnormal coming last."""
    a, shifted, t, tail = (scratch.empty_like(x, x.dtype) for _ in range(4))
    np.minimum(np.abs(x, out=a), _FLAT, out=a)
    np.divide(np.subtract(a, _PIVOT, out=t), np.add(a, _PIVOT, out=shifted), out=t)
    highest, *others = _tail_polynomial(x.dtype)
    tail.fill(highest)
    for coefficient in others:
        tail *= t
        tail += coefficient
    tail /= shifted
    tail *= a
    a *= a
    a *= -0.5
    tail *= np.exp(a, out=a)
    x *= x > 0
    x -= tail


def _silu(x: np.ndarray) -> None:
    divisor = np.negative(x, out=scratch.empty_like(x, x.dtype))
    np.add(np.exp(divisor, out=divisor), 1, out=divisor)
    # Where the exponential overflows, x * exp(x) may still be in range.
    if not divisor.max(initial=1) < np.inf:
        tail = np.isinf(divisor)
        root = np.exp(x[tail] / 2)
        x[tail] = x[tail] * root * root
        divisor[tail] = 1
    x /= divisor


def activate(kind: Activation, x: np.ndarray) -> None:
    if kind is Activation.relu:
        x.clip(0, np.inf, out=x)  # thrice as quick as a maximum with a scalar
    elif kind is Activation.relu6:
        x.clip(0, 6, out=x)
    elif kind is Activation.gelu:
        _gelu(x)
    elif kind is Activation.silu:
        _silu(x)
