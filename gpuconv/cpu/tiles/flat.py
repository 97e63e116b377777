"""A flattened tile is a padded tile stored as one long run, in which a tap is the same shift for every window.

NumPy is several times quicker on one long run than on many short rows. The price is a few false windows, which
straddle the end of a row and are dropped. A stride is removed by storing its phases apart: with stride 2, the even
cells and the odd ones.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product
from math import gcd, prod
from typing import Any, NamedTuple

import numpy as np

from gpuconv.cpu import scratch
from gpuconv.cpu.blocks import Slices, chunks
from gpuconv.cpu.copying import Action, by_rows, in_turn
from gpuconv.cpu.replay import assign
from gpuconv.cpu.scratch import strided_view
from gpuconv.cpu.tiles.axes import TileAxis, tile_axis
from gpuconv.cpu.tiles.padded import loader
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Axis, Shape


class FlatAxis(NamedTuple):
    """One axis of a flattened tile. Tap `t` is tap `t // len(phases)` of phase `t % len(phases)`."""

    phases: tuple[TileAxis, ...]
    pitch: int  # cells from one row to the next; the padding after a row is also that before the next
    positions: int
    taps: int
    reach: int  # cells from a window's first tap to its last


def _pitch(along: TileAxis) -> int:
    if len(along.moves) != 1 or not isinstance(targets := along.moves[0][0], slice):
        return along.length
    return max(along.length - int(targets.start), int(targets.stop), along.positions)


def flat_axis_of(*phases: TileAxis) -> FlatAxis:
    reach = max(along.length - along.positions for along in phases)
    return FlatAxis(phases, max(map(_pitch, phases)), phases[0].positions, sum(along.taps for along in phases), reach)


def phase_stride(axis: Axis) -> int:
    """Taps this far apart belong to the same phase. It is the stride, unless that shares a factor with the dilation."""
    return axis.stride // gcd(axis.stride, axis.dilation)


def interleave(axis: Axis) -> int:
    """Positions this far apart go in the same block. Among the cells that they read, the taps are adjacent."""
    return axis.dilation // gcd(axis.stride, axis.dilation)


def interleaved_cuts(axis: Axis, length: int) -> tuple[range, ...]:
    lattices = [
        range(start, axis.positions, interleave(axis)) for start in range(min(interleave(axis), axis.positions))
    ]
    return tuple(part for lattice in lattices for part in chunks(lattice, length))


@lru_cache(maxsize=1024)
def flat_axis(axis: Axis) -> FlatAxis:
    step, positions = phase_stride(axis), range(axis.positions)
    return flat_axis_of(*[tile_axis(axis, positions, range(t, axis.taps, step)) for t in range(min(step, axis.taps))])


def unstrided_flat_axis(axis: Axis) -> FlatAxis:
    """With a window at every cell, and so a single phase. The windows between the true ones are false."""
    return flat_axis(replace(axis, stride=1, positions=(axis.positions - 1) * axis.stride + 1))


class FlatTile:
    """The scratch for one block of input: a run of `length` cells for each combination of phases.

    `steps` are the cells between neighbours along (*planes, *axes). Padding is written once, and loads leave it alone.
    """

    def __init__(
        self, planes: Shape, axes: Sequence[FlatAxis], steps: Shape, length: int, dtype: DType, padding: Any = 0
    ) -> None:
        self._planes, self._axes, self._steps = planes, axes, steps
        self.memory = scratch.filled(scratch.empty((prod(len(a.phases) for a in axes), length), dtype), padding)
        self._runs = list(zip(self.memory, product(*[axis.phases for axis in axes])))

    def loader(self, x: np.ndarray) -> Action:
        """Loads the block's cells from some planes of `x`."""
        return in_turn(
            [
                loader(strided_view(run, (*self._planes, *[a.length for a in phases]), self._steps), phases, x)
                for run, phases in self._runs
            ]
        )

    def lowerer(self, matrices: np.ndarray) -> Action:
        """Copies every tap's cells to `matrices` (groups, channels, *taps, *columns), as im2col does.

        The planes are (images, groups, channels). The columns are the true windows, (images, *positions), or else
        a single axis that follows the run, false windows included.
        """
        (image, group, channel, *space), axes, copies = self._steps, self._axes, []
        one_run = matrices.ndim == 3 + len(axes)
        for (run, phases), firsts in zip(self._runs, product(*[range(len(axis.phases)) for axis in axes])):
            target = matrices[:, :, *[slice(first, None, len(axis.phases)) for first, axis in zip(firsts, axes)]]
            taps = [along.dilation * step for along, step in zip(phases, space)]
            columns = [1] if one_run else [image, *[along.stride * step for along, step in zip(phases, space)]]
            copies.append(by_rows(target, strided_view(run, target.shape, (group, channel, *taps, *columns))))

        def lower(_: Slices) -> None:
            for target, source in copies:
                assign(target, source)

        return lower
