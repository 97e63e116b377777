"""The adjoint of reading windows: every tap of every window is added to its input cell."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, product
from typing import Any

import numpy as np

from gpuconv.cpu import scratch
from gpuconv.cpu.blocks import SHORT_SUM, cover, widened, within
from gpuconv.cpu.replay import assign
from gpuconv.cpu.tiles.axes import AnyAxis, Index, TileAxis, reaching, tile_axis
from gpuconv.cpu.tiles.padded import in_space, is_empty, outer, windows_along
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Axis, Padding, Shape, ceil_div


def _overlap(axis: AnyAxis) -> int:
    """About how many taps can fall on one cell."""
    if not isinstance(axis, Axis):
        return axis.positions if axis.of else ceil_div(axis.positions, axis.size) + 1
    period = 1 if axis.mode is Padding.replicate else max(axis.size - 1, 1)  # cells between copies in the padding
    copies = (
        1 if axis.mode is Padding.zeros else 1 + sum(ceil_div(max(n, 0), period) for n in (axis.before, axis.after))
    )
    return min(axis.positions, axis.taps, ceil_div(axis.span, axis.stride)) * copies


def sum_type(axes: Sequence[AnyAxis], dtype: DType) -> DType:
    """`dtype`, or a wider one where a cell gets so many terms that adding them one by one would lose digits."""
    return dtype if max(map(_overlap, axes)) <= SHORT_SUM else widened(dtype)


@contextmanager
def summing_into(target: np.ndarray, dtype: DType, dense: bool = False) -> Iterator[np.ndarray]:
    """Zeros of `dtype` that end up in `target`, which they are if it will do. `dense` ones are in C order."""
    if target.dtype == dtype and target.flags.aligned and (target.flags.c_contiguous or not dense):
        scratch.filled(target)
        yield target
    else:
        total = scratch.zeros(target.shape, dtype) if dense else scratch.filled(scratch.empty_like(target, dtype))
        yield total
        assign(target, total)


def reaching_boxes(axes: Sequence[AnyAxis], cells: Box, block: Shape) -> Iterator[Box]:
    """Boxes of positions that hold every window with a tap in `cells`."""
    return chain.from_iterable(within(box, block) for box in product(*map(reaching, axes, cells)))


def _fold_axis(terms: np.ndarray, axis: int, along: TileAxis, dtype: DType) -> np.ndarray:
    """Adds `terms` (taps or 1, ...) into tile cells along `axis`, which counts from the end."""
    shape = list(terms.shape[1:])
    shape[axis] = along.length
    if along.taps == 1 or (along.positions == 1 and len(terms) == 1):
        return np.broadcast_to(terms[0], shape)
    tile = scratch.empty_like(terms[0], dtype, tuple(shape))
    target = windows_along(tile, axis, along)
    terms = np.broadcast_to(terms, target.shape)
    if along.positions < along.taps:
        target, terms = target.swapaxes(0, axis), terms.swapaxes(0, axis)
    if (
        along.positions == 1
        or along.stride == along.taps * along.dilation
        or along.dilation == along.positions * along.stride
    ):
        for cells, values in zip(target, terms):  # each cell has one term
            cells[...] = values
        return tile
    tile.fill(0)
    for cells, values in zip(target, terms):
        cells += values
    return tile


def fold(terms: np.ndarray, tile_axes: Sequence[TileAxis], dtype: DType) -> np.ndarray:
    """The tile that is the sum of `terms` (*taps, ..., *positions). A tap axis of length 1 stands for equal terms."""
    for axis, along in enumerate(tile_axes, -len(tile_axes)):
        terms = _fold_axis(terms, axis, along, dtype)
    return terms


def _merged(part: np.ndarray, axis: int, targets: np.ndarray, cells: np.ndarray, dtype: DType) -> tuple[Any, Any]:
    """The sum of the `targets` along an axis for each distinct cell, added pairwise, and those cells."""

    def along(index: np.ndarray) -> Any:
        return (..., index, *[slice(None)] * (-1 - axis))

    order = cells.argsort(kind="stable")
    part, cells = part[along(targets[order])].astype(dtype, copy=False), cells[order]
    while (is_odd := (np.arange(len(cells)) - cells.searchsorted(cells)) % 2 == 1).any():
        odd, even = np.flatnonzero(is_odd), np.flatnonzero(~is_odd)
        part[along(odd - 1)] += part[along(odd)]
        part, cells = part[along(even)], cells[even]
    return part, cells


def _add_tile(total: np.ndarray, tile: np.ndarray, tile_axes: Sequence[TileAxis]) -> None:
    """The arrays may be CuPy's."""
    for move in product(*[along.moves for along in tile_axes]):
        part = in_space(tile, [targets for targets, _ in move])
        distinct: list[Index] = []
        for axis, (targets, cells) in enumerate(move, -len(move)):
            if not isinstance(cells, slice) and not isinstance(targets, slice):
                part, cells = _merged(part, axis, targets, cells, total.dtype)
            elif isinstance(cells, slice) and len(range(total.shape[axis])[cells]) < part.shape[axis]:
                part = part.sum(axis, widened(total.dtype), keepdims=True)
            distinct.append(cells)
        target, to = outer(total, distinct)
        target[to] += outer(part, [c if isinstance(c, np.ndarray) else slice(None) for c in distinct])[0]


def scatter(
    total: np.ndarray,
    cells: Box,
    axes: Sequence[AnyAxis],
    position_block: Shape,
    tap_block: Shape,
    tile: Callable[[Box, Box, Sequence[TileAxis]], np.ndarray],
) -> None:
    """Adds to `total` (..., *cells) its share of `tile(taps, positions, axes)` for every block that reaches it."""
    tap_boxes = list(cover([axis.taps for axis in axes], tap_block))
    for positions, taps in product(reaching_boxes(axes, cells, position_block), tap_boxes):
        tile_axes = list(map(tile_axis, axes, positions, taps, cells))
        if not is_empty(tile_axes):
            _add_tile(total, tile(taps, positions, tile_axes), tile_axes)
