"""The adjoint of reading windows: every tap of every window is added to its input cell."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np

from gpuconv.cpu.blocks import SHORT_SUM, cover, widened
from gpuconv.cpu.lines import AnyAxis, Index, Line, line, reaching
from gpuconv.cpu.slabs import is_empty, outer, windows_along
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Axis, Padding, Shape, ceil_div


def _overlap(axis: AnyAxis) -> int:
    """About how many taps can fall on one cell."""
    if not isinstance(axis, Axis):
        return axis.positions if axis.of else ceil_div(axis.positions, axis.size) + 1
    copies = 1 if axis.mode is Padding.zeros else 1 + max(axis.before, axis.after)
    return min(axis.positions, axis.taps, ceil_div(axis.span, axis.stride)) * copies


def sum_type(axes: Sequence[AnyAxis], dtype: DType) -> DType:
    """`dtype`, or a wider one where a cell gets so many terms that adding them one by one would lose digits."""
    return dtype if max(map(_overlap, axes)) <= SHORT_SUM else widened(dtype)


def reaching_boxes(axes: Sequence[AnyAxis], cells: Box, block: Shape) -> Iterator[Box]:
    """Boxes of positions that hold every window with a tap in `cells`."""
    reach = list(map(reaching, axes, cells))
    for box in cover(list(map(len, reach)), block):
        yield tuple(whole[part.start : part.stop] for whole, part in zip(reach, box))


def _fold_taps(values: np.ndarray, axis: int, line: Line, dtype: DType) -> np.ndarray:
    """Adds `values` (taps or 1, ...) into slab cells along `axis`, which counts from the end."""
    if line.taps == 1:
        return values[0]
    shape = list(values.shape[1:])
    shape[axis] = line.length
    slab = np.empty_like(values[0], dtype, shape=shape)
    target = windows_along(slab, axis, line)
    if line.positions == 1 or line.stride == line.taps * line.dilation or line.dilation == line.positions * line.stride:
        target[...] = values
        return slab
    slab.fill(0)
    values = np.broadcast_to(values, target.shape)
    if line.positions < line.taps:
        target, values = target.swapaxes(0, axis), values.swapaxes(0, axis)
    for cells, terms in zip(target, values):
        cells += terms
    return slab


def _add_slab(total: np.ndarray, slab: np.ndarray, lines: Sequence[Line]) -> None:
    for move in product(*[line.moves for line in lines]):
        part = slab[(..., *[places if isinstance(places, slice) else slice(None) for places, _ in move])]
        distinct: list[Index] = []
        for axis, (places, cells) in enumerate(move, -len(move)):
            if not isinstance(cells, slice) and not isinstance(places, slice):
                order = cells.argsort(kind="stable")
                cells, firsts = np.unique(cells[order], return_index=True)
                part = np.add.reduceat(part.take(places[order], axis), firsts, axis, total.dtype)
            distinct.append(cells)
        target, to = outer(total, distinct)
        target[to] += outer(part, [c if isinstance(c, np.ndarray) else slice(None) for c in distinct])[0]


def scatter(
    total: np.ndarray,
    cells: Box,
    axes: Sequence[AnyAxis],
    position_block: Shape,
    tap_block: Shape,
    terms: Callable[[Box, Box], np.ndarray],
) -> None:
    """Adds to `total` (..., *cells) its share of `terms(taps, positions)`, which is (*taps, ..., *positions).

    Where all taps of a window have the same term, the tap axes may have length 1.
    """
    tap_boxes = list(cover([axis.taps for axis in axes], tap_block))
    for positions in reaching_boxes(axes, cells, position_block):
        for taps in tap_boxes:
            lines = list(map(line, axes, positions, taps, cells))
            if is_empty(lines):
                continue
            values = terms(taps, positions)
            for axis, along in enumerate(lines, -len(lines)):
                values = _fold_taps(values, axis, along, total.dtype)
            _add_slab(total, values, lines)
