"""A slab holds the cells that one block of windows reads, padding included. Space is its last axes."""

from collections.abc import Sequence
from itertools import product
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpuconv.cpu.lines import Index, Line
from gpuconv.geometry.dtypes import DType


def outer(array: np.ndarray, indices: Sequence[Index]) -> tuple[np.ndarray, Any]:
    """A view and a key that apply each index to its own axis. Axes with index arrays come first in the view."""
    lead = array.ndim - len(indices)
    listed = {lead + i: index for i, index in enumerate(indices) if not isinstance(index, slice)}
    if not listed:
        return array, (..., *indices)
    sliced = array[(..., *(index if isinstance(index, slice) else slice(None) for index in indices))]
    return np.moveaxis(sliced, list(listed), range(len(listed))), np.ix_(*listed.values())


def is_empty(lines: Sequence[Line]) -> bool:
    """Whether the slab is all padding."""
    return not all(line.moves for line in lines)


def load(
    x: np.ndarray, lines: Sequence[Line], dtype: DType, fill: Any = 0, order: Literal["C", "K"] = "K"
) -> np.ndarray:
    """The slab of `x`, which is a view where that will do."""
    padded = any([line.padded for line in lines])
    if not padded and x.dtype == dtype and x.flags.aligned:
        cells = [cell for line in lines for _, cell in line.moves]
        if all([isinstance(cell, slice) for cell in cells]):
            return x[(..., *cells)]
    slab = np.empty_like(x, dtype, order, shape=(*x.shape[: -len(lines)], *[line.length for line in lines]))
    if padded:
        slab.fill(fill)
    for move in product(*[line.moves for line in lines]):
        places, cells = zip(*move)
        (target, to), (source, of) = outer(slab, places), outer(x, cells)
        target[to] = source[of]
    return slab


def windows(slab: np.ndarray, lines: Sequence[Line]) -> np.ndarray:
    """The view (..., *taps, *positions)."""
    lead = slab.ndim - len(lines)
    steps = list(zip(lines, slab.strides[lead:]))
    return as_strided(
        slab,
        (*slab.shape[:lead], *[line.taps for line in lines], *[line.positions for line in lines]),
        (*slab.strides[:lead], *[line.dilation * s for line, s in steps], *[line.stride * s for line, s in steps]),
    )


def windows_along(array: np.ndarray, axis: int, line: Line) -> np.ndarray:
    """The view (taps, *array.shape), with positions in place of cells along one axis."""
    shape, strides = list(array.shape), list(array.strides)
    shape[axis], strides[axis] = line.positions, line.stride * strides[axis]
    return as_strided(array, (line.taps, *shape), (line.dilation * array.strides[axis], *strides))
