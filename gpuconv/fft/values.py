"""Keeping a transform from spreading what it must not: NaN, infinity and overflow.

The sums are taken over the finite values alone, scaled by a power of two if they are extreme. Two more convolutions,
of small integers, then say what the other values make of each sum: how many of its terms are not finite, and by how
many those that are +inf outnumber those that are -inf. It is infinite if the two agree, and otherwise NaN.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuconv.cpu.blocks import at
from gpuconv.fft import tiling
from gpuconv.fft.library import Library
from gpuconv.geometry.boxes import boxes
from gpuconv.geometry.dtypes import Array, DType, is_inexact

Code = Callable[[Any, Array], Array]  # from NumPy or CuPy and some cells, what is transformed in their place

_SMALL_BYTES = 1 << 22  # that may be copied to test them
_SAFE_EXPONENT = 30  # two such factors, and a sum over any tile and kernel, stay well within float32's range


def finite(xp: Any, cells: Array) -> Array:
    return xp.where(xp.isfinite(cells), cells, cells.dtype.type(0))


def _one(xp: Any, cells: Array) -> Array:
    return xp.ones((1,) * cells.ndim, bool)


def _is_finite(xp: Any, cells: Array) -> Array:
    return xp.isfinite(cells)


def _is_not_finite(xp: Any, cells: Array) -> Array:
    return ~xp.isfinite(cells)


def _sign(xp: Any, cells: Array) -> Array:
    return (cells > 0).astype("i1") - (cells < 0)


def _finite_sign(xp: Any, cells: Array) -> Array:
    return _sign(xp, cells) * xp.isfinite(cells)


def _infinite_sign(xp: Any, cells: Array) -> Array:
    return _sign(xp, cells) * xp.isinf(cells)


def parts(array: Array) -> list[Array]:
    return [array.real, array.imag] if array.dtype.kind == "c" else [array]


class Survey(NamedTuple):
    """What an operand may hold. Asking a GPU would make the host wait for it, so there it may hold anything."""

    shifts: Array | None  # for each index of the first two axes, the power of two that is taken out
    non_finite: bool
    infinite: bool


def _is_ordinary(array: np.ndarray, dtype: DType) -> bool:
    """The quick test of one plane, which most pass: its sum of squares is finite, and neither huge nor tiny."""
    if array.shape[:2] != (1, 1) or array.nbytes > _SMALL_BYTES:
        return False
    run = array.astype(dtype, copy=False).ravel("K")
    return bool(run.size / 4.0**_SAFE_EXPONENT < np.vdot(run, run).real < 4.0**_SAFE_EXPONENT)


def survey(library: Library, array: Array, dtype: DType) -> Survey:
    if (not is_inexact(array.dtype) and dtype.itemsize >= 8) or (library.on_host and _is_ordinary(array, dtype)):
        return Survey(None, False, False)
    xp, others, on_host = library.xp, tuple(range(2, array.ndim)), library.on_host
    peaks, non_finite, infinite = xp.zeros(array.shape[:2], dtype.char.lower()), not on_host, not on_host
    for box in boxes(array.shape, max(tiling.TILE_BYTES // (32 if on_host else 1) // dtype.itemsize, 1)):
        for part in parts(array[at(*box)].astype(dtype, copy=False)):
            peak = xp.maximum(part.max(others), -part.min(others)) if on_host else None
            if peak is None or not xp.isfinite(peak).all():
                non_finite, infinite = True, infinite or xp.isinf(part).any()
                peak = abs(finite(xp, part)).max(others)
            xp.maximum(peaks[at(*box[:2])], peak, out=peaks[at(*box[:2])])
    exponents = xp.frexp(peaks)[1]
    shifts = exponents - exponents.clip(-_SAFE_EXPONENT, _SAFE_EXPONENT)
    return Survey(None if on_host and not shifts.any() else shifts, non_finite, infinite and dtype.kind != "c")


def scale(xp: Any, array: Array, shifts: Array) -> None:
    """Multiplies by powers of two, in place. `shifts` go with the leading axes."""
    for part in parts(array):
        xp.ldexp(part, shifts.reshape(*shifts.shape, *[1] * (array.ndim - shifts.ndim)), out=part)


def counting_codes(x: Survey, w: Survey) -> list[list[tuple[Code, Code]]]:
    """The pairs whose convolutions add up to the count of terms that are not finite, and those for their balance."""
    counts = [(_is_not_finite, _one, x.non_finite), (_is_finite, _is_not_finite, w.non_finite)]
    balances = [(_infinite_sign, _sign, x.infinite), (_finite_sign, _infinite_sign, w.infinite)]
    return [[(of_x, of_w) for of_x, of_w, needed in pairs if needed] for pairs in (counts, balances)]


def restore(xp: Any, sums: Array, count: Array, balance: Array | None) -> None:
    """Both are integers but for their rounding errors."""
    nan = complex("nan+nanj") if sums.dtype.kind == "c" else float("nan")
    reached = count > 0.5
    xp.copyto(sums, nan, where=reached)
    if balance is not None:
        xp.copyto(sums, float("inf"), where=reached & (count - balance < 0.5))
        xp.copyto(sums, -float("inf"), where=reached & (count + balance < 0.5))
