"""A padded tile holds the cells that one block of windows reads, and their padding. Its spatial axes come last."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import product
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpuconv.cpu import scratch
from gpuconv.cpu.blocks import Slices
from gpuconv.cpu.copying import Action, in_turn, reader
from gpuconv.cpu.replay import assign, do
from gpuconv.cpu.tiles.axes import Index, TileAxis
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


def is_empty(axes: Sequence[TileAxis]) -> bool:
    """Whether the tile is all padding."""
    return not all(along.moves for along in axes)


def _gather(tile: np.ndarray, targets: Sequence[Index], x: np.ndarray, cells: Sequence[Index], planes: Slices) -> None:
    (target, to), (source, of) = outer(tile, targets), outer(x[planes], cells)
    do(move_cells, target, to, source, of)


def move_cells(target: np.ndarray, to: Any, source: np.ndarray, of: Any) -> None:
    target[to] = source[of]


def _assign(target: np.ndarray, source: np.ndarray, planes: Slices) -> None:
    assign(target, source[planes])


def loader(tile: np.ndarray, axes: Sequence[TileAxis], x: np.ndarray) -> Action:
    """Stores the cells of some planes of `x` in the tile, and leaves its padding as it is."""
    moves: list[Action] = []
    for move in product(*[along.moves for along in axes]):
        targets, cells = zip(*move)
        if np.ndarray in map(type, cells):
            moves.append(partial(_gather, tile, targets, x, cells))
            continue
        target, source = tile[..., *targets], x[..., *cells]
        is_border = bool(moves) or target.shape[-len(axes) :] != source.shape[-len(axes) :]
        moves.append(partial(_assign, target, source) if is_border else reader(target, source))
    return in_turn(moves)


def load(
    x: np.ndarray, axes: Sequence[TileAxis], dtype: DType, padding: Any = 0, order: Literal["C", "K"] = "K"
) -> np.ndarray:
    """The tile of `x`, which is a view where that will do."""
    shape = (*x.shape[: -len(axes)], *[along.length for along in axes])
    if not any(along.padded for along in axes) and x.dtype == dtype and x.flags.aligned:
        cells = [cell for along in axes for _, cell in along.moves]
        if len(cells) == len(axes) and np.ndarray not in map(type, cells) and (view := x[..., *cells]).shape == shape:
            return view
    tile = scratch.empty(shape, dtype) if order == "C" else scratch.empty_like(x, dtype, shape)
    if any(along.padded for along in axes):
        do(np.ndarray.fill, tile, padding)
    loader(tile, axes, x)(())
    return tile


def restrided(array: np.ndarray, shape: Sequence[int], strides: Sequence[int]) -> np.ndarray:
    if array.flags.c_contiguous:  # this takes a tenth of the time of `as_strided`
        return np.ndarray(shape, array.dtype, array, 0, strides)
    return as_strided(array, shape, strides)


def windows(tile: np.ndarray, axes: Sequence[TileAxis]) -> np.ndarray:
    """The view (..., *taps, *positions)."""
    lead = tile.ndim - len(axes)
    steps = list(zip(axes, tile.strides[lead:]))
    return restrided(
        tile,
        (*tile.shape[:lead], *[along.taps for along in axes], *[along.positions for along in axes]),
        (*tile.strides[:lead], *[along.dilation * s for along, s in steps], *[along.stride * s for along, s in steps]),
    )


def windows_along(array: np.ndarray, axis: int, along: TileAxis) -> np.ndarray:
    """The view (taps, *array.shape), with positions in place of cells along one axis."""
    shape, strides = list(array.shape), list(array.strides)
    shape[axis], strides[axis] = along.positions, along.stride * strides[axis]
    return restrided(array, (along.taps, *shape), (along.dilation * array.strides[axis], *strides))
