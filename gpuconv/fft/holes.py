"""What holes, which are NaNs and infinities, make of the sums on the host.

A few add their terms one by one, in `scatter`. Otherwise a sum is NaN if `reach` finds a hole among its factors.
Infinities also need the balance: by how many the terms that are +inf outnumber those that are -inf. If that accounts
for all the holes, the sum is infinite. Unless the kernel is positive, it takes one more convolution, of signs.
"""

from collections.abc import Callable
from functools import cache, partial
from math import prod

import numpy as np

from gpuconv.cpu import scratch
from gpuconv.fft import reach, scatter
from gpuconv.fft.library import Block, Code, Factor
from gpuconv.fft.values import nan_of
from gpuconv.geometry.dtypes import FLOAT32, FLOAT64, Array, DType
from gpuconv.geometry.window import Padding, Window

_MOSTLY = 0.98  # of the cells. A masked copy is quick only while its runs are long.
_COUNTABLE = 1 << 17  # terms, up to which float32 transforms count them to well within a half


def counting_types(x: Factor, w: Factor, window: Window) -> tuple[DType, DType]:
    """For counts of a sum's factors, and for transforms that count its infinite terms."""
    most = terms = prod(w.operand.array.shape[2:])
    if all(axis.mode is Padding.zeros for axis in window):  # so no infinity is copied
        most = min(terms, x.survey.infinities + w.survey.infinities)
    return np.min_scalar_type(-2 * terms - 1), FLOAT32 if most <= _COUNTABLE else FLOAT64


def without_holes(cells: np.ndarray, out: np.ndarray) -> None:
    out[...] = cells  # which may overflow
    finite = np.isfinite(out)
    if np.count_nonzero(finite) > _MOSTLY * out.size:
        np.copyto(out, 0, where=~finite)
    else:
        out[...] = np.where(finite, out, 0)


def _signs(dtype: DType, least: float, cells: np.ndarray) -> np.ndarray:
    """Of the cells that have at least this magnitude in `dtype`."""
    cells = cells.astype(dtype, copy=False)
    return (cells >= least).view("i1") - (cells <= -least).view("i1")


@cache
def _signs_code(dtype: DType, least: float) -> Code:
    return lambda cells, out: np.copyto(out, _signs(dtype, least, cells))


def _balanced(counts: np.ndarray, balance: Array) -> np.ndarray:
    """An infinity where the balance, which is an integer but for its rounding error, is all of the count. Else NaN."""
    sizes = np.abs(balance, dtype=np.promote_types(balance.dtype, FLOAT32))
    sizes += 0.5
    values = np.multiply(balance, sizes > counts, dtype=sizes.dtype)
    values *= np.inf
    return values


def sums(block: Block, finite_sums: Callable[[], Array | None], correlate: Callable[..., Array | None]) -> Array | None:
    if (additions := scatter.additions(block)) is not None:
        if (found := finite_sums()) is not None:
            for add in additions:
                add(found)
        return found
    (x, in_x), (w, in_w) = block.x, block.w
    is_counted, (whole, floating) = in_x.infinities or in_w.infinities, counting_types(*block[:3])
    counts = reach.counts(block, whole if is_counted else np.dtype(bool))
    reached, values = counts.astype(bool, copy=False), nan_of(x.dtype)
    if is_counted and not in_w.non_finite and x.dtype.type(w.array.min()) > 0:
        values = _balanced(counts, reach.from_input(block, counts.dtype, partial(_signs, x.dtype, np.inf)))
    elif is_counted and reached.any():
        of_infinities, of_all = _signs_code(x.dtype, np.inf), _signs_code(x.dtype, 0)
        terms = [(of_infinities, of_all)] * bool(in_x.infinities) + [(of_all, of_infinities)] * bool(in_w.infinities)
        values = _balanced(counts, correlate(terms, floating))
        if reached.all():  # so the finite terms do not matter
            return scratch.as_type(values, x.dtype)
    if (found := finite_sums()) is not None:
        np.copyto(found, values, where=reached)
    return found
