"""Pads a tile in shared memory so that a warp's accesses fall in different banks."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from gpuconv.geometry.window import Shape, round_up
from gpuconv.gpu.depthwise.layer import CHANNEL, COLUMN, DEPTH, ROW
from gpuconv.gpu.tensor import WIDEST_ACCESS

_BANK_BYTES, _ALL_BANKS_BYTES = 4, 128
_GROWTH_WEIGHT = 0.15  # a tile twice as large is as bad as this share of extra wavefronts


class Layout(NamedTuple):
    """A tile before it is padded."""

    cells: Shape
    itemsize: int
    cell_channels: int = 1  # from one column to the next
    multiple: int = WIDEST_ACCESS  # of every pitch but the innermost, in bytes

    def pitches(self, pads: tuple[Any, ...] = (0, 0, 0)) -> Shape:
        """In elements, along each axis. `pads` are added to the channel's, the depth's and the row's."""
        row = round_up(self.cells[COLUMN] * self.cell_channels, self.multiple // self.itemsize) + pads[ROW]
        depth = row * self.cells[ROW] + pads[DEPTH]
        return (
            1 if self.cell_channels > 1 else depth * self.cells[DEPTH] + pads[CHANNEL],
            depth,
            row,
            self.cell_channels,
        )

    def nbytes(self, pitch: Shape) -> int:
        return round_up(max(n * step for n, step in zip(self.cells, pitch)) * self.itemsize, WIDEST_ACCESS)


def padded(layout: Layout, corners: np.ndarray, width: int, paired: bool = False) -> tuple[Shape, float]:
    """The best pitches, and the wavefronts of an access over its least number.

    Thread i of whole warps accesses `width` elements at the cell `corners[i]`. If they read `paired`, each the same as
    its neighbour, twice as many are served at once.
    """
    cells, itemsize, cell_channels, multiple = layout
    unit = max(width * itemsize, _BANK_BYTES)
    banks = _ALL_BANKS_BYTES // unit
    corners = corners[:: 1 + (paired and banks < 32)]
    moving = np.ptp(corners.reshape(-1, banks, 4), axis=1).any(axis=0)
    choices = [
        range(0, _ALL_BANKS_BYTES // itemsize, max(multiple, _BANK_BYTES) // itemsize)
        if moving[axis] and (axis != CHANNEL or cell_channels == 1)
        else (0,)
        for axis in (CHANNEL, DEPTH, ROW)
    ]
    steps = np.stack(np.broadcast_arrays(*layout.pitches(np.ix_(*choices))), -1).reshape(-1, 4)
    # The threads that are served together, as many as there are banks. Most such phases differ only by a shift.
    phases = corners.reshape(-1, banks, 4)
    patterns = Counter(map(bytes, phases - phases[:, :1]))
    offsets = np.frombuffer(b"".join(patterns), corners.dtype).reshape(-1, 4)
    words = np.sort((steps @ offsets.T * itemsize // unit).reshape(-1, banks))
    distinct = np.diff(words, prepend=words[:, :1] - 1) > 0  # threads share a word without conflict
    bins = np.arange(len(words))[:, None] * banks + words % banks
    depths = np.bincount(bins[distinct], minlength=words.size).reshape(len(steps), -1, banks)
    conflicts, sizes = depths.max(axis=2) @ list(patterns.values()) / len(phases), (steps * cells).max(axis=1)
    best = np.argmin(conflicts + _GROWTH_WEIGHT * sizes / sizes[0])
    return tuple(steps[best].tolist()), float(conflicts[best])
