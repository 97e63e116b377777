"""A slab holds the cells that one block of windows reads, padding included. Space is its last axes."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import product
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpuconv.cpu.copying import Key, Move, in_turn, reader
from gpuconv.cpu.lines import Index, Line
from gpuconv.geometry.dtypes import DType


def in_space(array: np.ndarray, slices: Iterable[Index]) -> np.ndarray:
    """Slices the last axes. An index array leaves its axis whole."""
    key: Any = (..., *[index if isinstance(index, slice) else slice(None) for index in slices])
    return array[key]


def outer(array: np.ndarray, indices: Sequence[Index]) -> tuple[np.ndarray, Any]:
    """A view and a key that apply each index to its own axis. Axes with index arrays come first in the view."""
    listed = {axis: index for axis, index in enumerate(indices, -len(indices)) if not isinstance(index, slice)}
    if not listed:
        return array, (..., *indices)
    return np.moveaxis(in_space(array, indices), list(listed), range(len(listed))), np.ix_(*listed.values())


def is_empty(lines: Sequence[Line]) -> bool:
    """Whether the slab is all padding."""
    return not all(line.moves for line in lines)


def _gather(slab: np.ndarray, places: Sequence[Index], x: np.ndarray, cells: Sequence[Index], planes: Key) -> None:
    (target, to), (source, of) = outer(slab, places), outer(x[planes], cells)
    target[to] = source[of]


def loader(slab: np.ndarray, lines: Sequence[Line], x: np.ndarray) -> Move:
    """Stores the cells of some planes of `x` in the slab, and leaves its padding as it is."""
    moves: list[Move] = []
    for move in product(*[line.moves for line in lines]):
        places, cells = zip(*move)
        if all(isinstance(cell, slice) for cell in cells):
            moves.append(reader(slab[..., *places], x[..., *cells]))
        else:
            moves.append(partial(_gather, slab, places, x, cells))
    return in_turn(moves)


def load(
    x: np.ndarray, lines: Sequence[Line], dtype: DType, fill: Any = 0, order: Literal["C", "K"] = "K"
) -> np.ndarray:
    """The slab of `x`, which is a view where that will do."""
    if not any(line.padded for line in lines) and x.dtype == dtype and x.flags.aligned:
        cells = [cell for line in lines for _, cell in line.moves]
        if all(isinstance(cell, slice) for cell in cells):
            return x[..., *cells]
    slab = np.empty_like(x, dtype, order, shape=(*x.shape[: -len(lines)], *[line.length for line in lines]))
    if any(line.padded for line in lines):
        slab.fill(fill)
    loader(slab, lines, x)(())
    return slab


def restrided(array: np.ndarray, shape: Sequence[int], strides: Sequence[int]) -> np.ndarray:
    if array.flags.c_contiguous:  # a tenth of the cost
        return np.ndarray(shape, array.dtype, array, 0, strides)
    return as_strided(array, shape, strides)


def windows(slab: np.ndarray, lines: Sequence[Line]) -> np.ndarray:
    """The view (..., *taps, *positions)."""
    lead = slab.ndim - len(lines)
    steps = list(zip(lines, slab.strides[lead:]))
    return restrided(
        slab,
        (*slab.shape[:lead], *[line.taps for line in lines], *[line.positions for line in lines]),
        (*slab.strides[:lead], *[line.dilation * s for line, s in steps], *[line.stride * s for line, s in steps]),
    )


def windows_along(array: np.ndarray, axis: int, line: Line) -> np.ndarray:
    """The view (taps, *array.shape), with positions in place of cells along one axis."""
    shape, strides = list(array.shape), list(array.strides)
    shape[axis], strides[axis] = line.positions, line.stride * strides[axis]
    return restrided(array, (line.taps, *shape), (line.dilation * array.strides[axis], *strides))
