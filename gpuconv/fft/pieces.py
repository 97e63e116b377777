"""Which cells and taps a block of results needs, and where they go in its tiles."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import product
from math import prod
from typing import Any, NamedTuple

from gpuconv.cpu.blocks import within
from gpuconv.cpu.tiles.axes import TileAxis, real_taps, tile_axis, without_padding
from gpuconv.cpu.tiles.padded import is_empty, outer
from gpuconv.fft.tiling import Cut
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.window import Axis, Padding, Shape, Window, ceil_div

Move = tuple[Any, Any]  # the tile's cells and the input's, each with an index for every axis

_SHORT_PADDING = 1 << 12  # cells, up to which the lists of those that padding copies are worth remembering


class Piece(NamedTuple):
    """What one part of the kernel adds to a block."""

    taps: Box
    cells: Box  # that its windows cover; those beyond the input's are padding
    shape: Shape  # of its tile, whose last axis may be a run of overlapping tiles
    moves: list[Move]
    is_full: bool  # whether the moves leave none of the tile as zeros
    places: list[slice | None]  # for an axis whose zeros wait until it is transformed, where its cells then go


def _run_length(cut: Cut, positions: int) -> int:
    return (ceil_div(positions, cut.positions) - 1) * cut.positions * cut.stride + cut.length


def _cells(axis: Axis, cut: Cut, positions: range, taps: range) -> range:
    first = positions.start * axis.stride + taps.start * axis.dilation - axis.before
    return range(first, first + cut.covered(len(positions), len(taps)) * cut.step, cut.step)


def _line(axis: Axis, cut: Cut, positions: range, cells: range) -> TileAxis:
    length = min(len(cells), _run_length(cut, len(positions)))
    return tile_axis(Axis(axis.size, 1, cut.step, 1, -cells.start, 0, length, axis.mode), range(length), range(1))


def _place(line: TileAxis, cut: Cut) -> slice | None:
    """The tile's cells that are not zeros, if they are one run and not all."""
    (cells, _), *others = line.moves
    if cut.taps == 1 or others or not isinstance(cells, slice):
        return None
    return cells if cells.stop - cells.start < cut.length else None


def _piece(window: Window, cuts: tuple[Cut, ...], positions: Box, taps: Box, pruned: bool) -> Piece | None:
    """None if it meets only padding."""
    cells = tuple(map(_cells, window, cuts, positions, taps))
    if is_empty(lines := list(map(_line, window, cuts, positions, cells))):
        return None
    first = max((i for i, cut in enumerate(cuts) if cut.taps > 1), default=0)  # to be transformed
    places = [_place(*each) if pruned and i < first else None for i, each in enumerate(zip(lines, cuts))]
    lines = [without_padding(line)[0] if place else line for line, place in zip(lines, places)]
    shape = [
        a.length if place else _run_length(cut, len(p)) for a, place, cut, p in zip(lines, places, cuts, positions)
    ]
    moves: list[Any] = [tuple(zip(*move)) for move in product(*[line.moves for line in lines])]
    is_full = all(not a.padded and a.length == n for a, n in zip(lines, shape))
    return Piece(taps, cells, tuple(shape), moves, is_full, places)


def _pieces(window: Window, cuts: tuple[Cut, ...], positions: Box, pruned: bool) -> Iterator[Piece]:
    # With parts of the kernel, tiles keep their length. A single part stays whole, so that its spectrum is kept.
    taps = [real_taps(a, part) if cut.taps < a.taps else range(a.taps) for a, cut, part in zip(window, cuts, positions)]
    boxes = within(taps, [cut.taps for cut in cuts])
    return filter(None, (_piece(window, cuts, positions, some, pruned) for some in boxes))


@lru_cache(maxsize=256)
def _remembered(window: Window, cuts: tuple[Cut, ...], positions: Box, pruned: bool) -> list[Piece] | None:
    is_short = all(a.mode is Padding.zeros or a.covered - a.size <= _SHORT_PADDING for a in window)
    is_few = prod(ceil_div(a.taps, cut.taps) for a, cut in zip(window, cuts)) <= 16
    return list(_pieces(window, cuts, positions, pruned)) if is_short and is_few else None


def pieces_of(window: Window, cuts: tuple[Cut, ...], positions: Box, pruned: bool) -> Iterator[Piece]:
    """Without those that meet only padding."""
    found = _remembered(window, cuts, positions, pruned)
    return _pieces(window, cuts, positions, pruned) if found is None else iter(found)


def copy_cells(tile: Array, x: Array, move: Move, convert: Callable[[Array], Array] | None) -> None:
    (target, to), (source, of) = outer(tile, move[0]), outer(x, move[1])
    target[to] = source[of] if convert is None else convert(source[of])
