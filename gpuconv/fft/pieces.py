"""Which cells and taps a block of results needs, and where they go in its tiles."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from math import prod
from typing import Any, NamedTuple

from gpuconv.cpu.blocks import within
from gpuconv.cpu.tiles.axes import TileAxis, real_taps, tile_axis
from gpuconv.cpu.tiles.padded import is_empty, outer
from gpuconv.fft.tiling import Cut
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.window import Axis, Padding, Shape, Window, ceil_div

_SHORT_PADDING = 1 << 12  # cells, up to which the lists of those that padding copies are worth remembering


class Piece(NamedTuple):
    """What one part of the kernel adds to a block."""

    taps: Box
    shape: Shape  # of its tile, whose last axis may be a run of overlapping tiles
    moves: list[tuple[Any, Any]]  # (the tile's cells, the input's), each with an index for every axis
    is_full: bool  # whether the moves leave none of the tile as zeros


def _run_length(cut: Cut, positions: int) -> int:
    return (ceil_div(positions, cut.positions) - 1) * cut.positions * cut.stride + cut.length


def _line(axis: Axis, cut: Cut, positions: range, taps: range) -> TileAxis:
    first = positions.start * axis.stride + taps.start * axis.dilation - axis.before
    length = min(cut.covered(len(positions), len(taps)), _run_length(cut, len(positions)))
    return tile_axis(Axis(axis.size, 1, cut.step, 1, -first, 0, length, axis.mode), range(length), range(1))


def _pieces(window: Window, cuts: tuple[Cut, ...], positions: Box) -> Iterator[Piece]:
    # With parts of the kernel, tiles keep their length. A single part stays whole, so that its spectrum is kept.
    taps = [real_taps(a, part) if cut.taps < a.taps else range(a.taps) for a, cut, part in zip(window, cuts, positions)]
    shape = tuple(map(_run_length, cuts, map(len, positions)))
    for some in within(taps, [cut.taps for cut in cuts]):
        if not is_empty(lines := list(map(_line, window, cuts, positions, some))):
            moves = [tuple(zip(*move)) for move in product(*[line.moves for line in lines])]
            yield Piece(some, shape, moves, all(not a.padded and a.length == n for a, n in zip(lines, shape)))  # type: ignore[arg-type]


@lru_cache(maxsize=256)
def _remembered(window: Window, cuts: tuple[Cut, ...], positions: Box) -> list[Piece] | None:
    is_short = all(a.mode is Padding.zeros or a.covered - a.size <= _SHORT_PADDING for a in window)
    is_few = prod(ceil_div(a.taps, cut.taps) for a, cut in zip(window, cuts)) <= 16
    return list(_pieces(window, cuts, positions)) if is_short and is_few else None


def pieces_of(window: Window, cuts: tuple[Cut, ...], positions: Box) -> Iterator[Piece]:
    """Without those that meet only padding."""
    found = _remembered(window, cuts, positions)
    return _pieces(window, cuts, positions) if found is None else iter(found)


def moves(piece: Piece, tile: Array, x: Array) -> Iterator[tuple[Array, Any, Array]]:
    """(a view of the tile, a key into it, the cells that go there)."""
    for targets, cells in piece.moves:
        (target, to), (source, of) = outer(tile, targets), outer(x, cells)
        yield target, to, source[of]
