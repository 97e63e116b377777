"""What a signal reads beyond its ends, in each of `upfirdn`'s modes."""

from typing import Any

import numpy as np

from gpuconv.geometry.dtypes import Array, DType, real_type
from gpuconv.signal.arrays import library

MODES = ("constant", "wrap", "edge", "smooth", "symmetric", "reflect", "antisymmetric", "antireflect", "line")


def extended(x: Array, cells: range, mode: str, cval: Any, dtype: DType) -> Array:
    """These cells of the last axis of x, which may lie anywhere."""
    xp, size, index = library(x), x.shape[-1], np.arange(cells.start, cells.stop)

    def at(indices: Any) -> Array:
        return x[..., xp.asarray(np.atleast_1d(indices))].astype(dtype, copy=False)

    def times(factors: np.ndarray, values: Array) -> Array:
        """A factor of 0 leaves out even a NaN."""
        return xp.where(xp.asarray(factors != 0), xp.asarray(factors, real_type(dtype)) * values, dtype.type(0))

    last, nearest = size - 1, index.clip(0, size - 1)
    if mode == "constant":
        return xp.where(xp.asarray(index == nearest), at(nearest), dtype.type(cval))
    if mode == "wrap":
        return at(index % size)
    if mode in ("symmetric", "antisymmetric"):
        turns, within = np.divmod(index, size)
        values = at(np.where(turns % 2, last - within, within))
        return values if mode == "symmetric" else times(1 - turns % 2 * 2, values)
    if mode == "edge" or size == 1:
        return at(nearest)
    if mode == "line":
        return at(nearest) + times(index - nearest, (at(last) - at(0)) / last)
    if mode == "smooth":
        return at(nearest) + times(abs(index - nearest), at(nearest) - at(np.where(index < 0, 1, last - 1)))
    turns, within = np.divmod(index - (index > 0), last)  # the last cell belongs to the signal itself
    within += index > 0
    values = at(np.where(turns % 2, last - within, within))
    if mode == "reflect":
        return values
    # Each turn is the one before, rotated about the cell that they share.
    return times(1 - turns % 2 * 2, values) + times((turns + 1) // 2 * 2, at(last)) - times(turns // 2 * 2, at(0))
