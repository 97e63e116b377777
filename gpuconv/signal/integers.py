"""Exact integer results from floating sums.

A floating sum of integers is exact while it stays within the significand. Factors too wide for that are split into
digits, whose convolutions are shifted and added in int64. That wraps around just as a sum in any integer type does.
"""

from collections.abc import Callable
from functools import lru_cache
from math import isqrt, prod
from typing import Any

import numpy as np

from gpuconv.geometry.dtypes import FLOAT32, FLOAT64, INT64, Array, DType, truncation_type
from gpuconv.signal.arrays import library

Convolve = Callable[[Array, Array, Any, DType, DType], Array]  # of x, w, the fill, the sums' dtype and the result's

_FLOAT32_BITS, _FLOAT64_BITS = 24, 53
_FFT_ERROR = 64  # a bound, in units of roundoff times the product of the operands' norms


@lru_cache(maxsize=32)
def _limit(dtype: DType) -> int:
    """The largest magnitude that it holds."""
    return 1 if dtype.kind == "b" else max(np.iinfo(dtype).max, -np.iinfo(dtype).min)


def _magnitude(array: Array) -> int:
    """Asking a GPU would make the host wait for it, so there an array may hold any value of its dtype."""
    if type(array) is not np.ndarray or array.itemsize == 1:
        return _limit(array.dtype)
    return max(int(array.max()), -int(array.min()) if array.dtype.kind == "i" else 0)


@lru_cache(maxsize=256)
def _digit_sizes(x_bits: int, w_bits: int, room: int, result_bits: int) -> tuple[int, int]:
    """The bits in a digit of x and of w that need the fewest convolutions."""

    def convolutions(size: int) -> int:
        return sum(i + j < result_bits for i in range(0, x_bits, size) for j in range(0, w_bits, room - size))

    size = min(range(1, room), key=convolutions)
    return size, room - size


def _digit(value: Any, shift: int, size: int, bits: int) -> Any:
    """Of an array or a number of so many bits. The highest digit keeps the sign."""
    high = value >> shift if shift else value
    return high if shift + size >= bits else high & ((1 << size) - 1)


def exact_sums(convolve: Convolve, x: Array, w: Array, fill: int, dtype: DType, by_fft: bool) -> Array:
    """x and w hold integers or bools, and so does the result, of `dtype`."""
    xp, of_x, of_w = library(x), max(_magnitude(x), abs(fill)), _magnitude(w)
    terms = prod(w.shape[1:])
    growth = _FFT_ERROR * (isqrt(terms * prod(x.shape[2:])) + terms) if by_fft else terms

    def exactly(x: Array, w: Array, fill: int, summed: DType, result: DType) -> Array:
        if not by_fft:
            return convolve(x, w, fill, summed, result)
        sums = convolve(x, w, fill, summed, summed)
        return xp.rint(sums, out=sums).astype(result)

    if (bound := of_x * of_w * growth) < 1 << _FLOAT64_BITS:
        summed = FLOAT32 if bound < 1 << _FLOAT32_BITS else FLOAT64
        wraps = not by_fft and dtype.kind != "b" and bound < _limit(truncation_type(dtype))
        return exactly(x, w, fill, summed, dtype if wraps else INT64).astype(dtype, copy=False)

    result_bits = 8 * dtype.itemsize
    x_bits, w_bits = of_x.bit_length(), of_w.bit_length()
    x_size, w_size = _digit_sizes(x_bits, w_bits, _FLOAT64_BITS - growth.bit_length(), result_bits)
    total = 0
    for i in range(0, x_bits, x_size):
        cells, beyond = (_digit(each, i, x_size, x_bits) for each in (x, fill))
        for j in range(0, min(w_bits, result_bits - i), w_size):
            term = exactly(cells, _digit(w, j, w_size, w_bits), beyond, FLOAT64, INT64)
            term <<= i + j
            term += total
            total = term
    return term.astype(dtype, copy=False)
