"""A flattened tile is a tile laid out as one long run, in which a tap is the same shift for every window.

NumPy is several times quicker on one long run than on many short rows. The price is a few false windows, which
straddle the end of a row and are dropped.
"""

from dataclasses import replace
from functools import lru_cache
from math import gcd
from typing import NamedTuple

from gpuconv.cpu.tiles.axes import TileAxis, tile_axis
from gpuconv.geometry.window import Axis

SLACK = 48  # about the cells that a run gains by being aligned and spaced


class FlatAxis(NamedTuple):
    """One axis of a flattened tile. Tap `t` is tap `t // len(lines)` of line `t % len(lines)`."""

    tile_axes: tuple[TileAxis, ...]  # as a rule one for each phase of the stride, and so with a stride of 1
    pitch: int  # cells from one row to the next, with which it shares its padding
    positions: int
    taps: int
    reach: int  # cells from a window's first tap to its last


def _pitch(along: TileAxis) -> int:
    if len(along.moves) != 1 or not isinstance(places := along.moves[0][0], slice):
        return along.length
    return max(along.length - int(places.start), int(places.stop), along.positions)


def flat_axis_of(*tile_axes: TileAxis) -> FlatAxis:
    count, reach = tile_axes[0].positions, max(along.length - along.positions for along in tile_axes)
    return FlatAxis(tile_axes, max(map(_pitch, tile_axes)), count, sum(along.taps for along in tile_axes), reach)


@lru_cache(maxsize=1024)
def flat_axis(axis: Axis, positions: range) -> FlatAxis:
    step = axis.stride // gcd(axis.stride, axis.dilation)
    return flat_axis_of(
        *[tile_axis(axis, positions, range(tap, axis.taps, step)) for tap in range(min(step, axis.taps))]
    )


def unstrided_flat_axis(axis: Axis, positions: range) -> FlatAxis:
    """With false windows between these consecutive ones, at every cell, so that there is a single phase."""
    return flat_axis(replace(axis, stride=1), range(positions.start * axis.stride, positions[-1] * axis.stride + 1))
