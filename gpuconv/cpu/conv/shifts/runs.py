"""Whole planes of a few images as runs, and their shifts."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from gpuconv.cpu import scratch
from gpuconv.cpu.blocks import alike_blocks
from gpuconv.cpu.conv.matrices import WIDE_N
from gpuconv.cpu.conv.operands import Operand
from gpuconv.cpu.conv.shifts.planning import Plan
from gpuconv.cpu.copying import Slices, Step, in_turn, reader
from gpuconv.cpu.scratch import strided_view, unaliased_pitch, whole_vectors
from gpuconv.geometry.boxes import dense_strides
from gpuconv.geometry.dtypes import accumulator
from gpuconv.geometry.window import Shape, Window, ceil_div, positions


class Runs:
    """The scratch for blocks of some (images, groups). A run's `width` is a number of equal `pieces`."""

    def __init__(self, x: Operand, filters: int, window: Window, plan: Plan, counts: Shape) -> None:
        (images, groups), flat_axes, channels, dtype = counts, plan.flat_axes, x.array.shape[2], accumulator(x.dtype)
        row, image, *later = dense_strides((1, images, *[a.pitch for a in flat_axes[1:]]), range(len(flat_axes) + 1))
        self._dtype, self._lead, self._plan = dtype, (groups, filters), plan
        self._true, self._steps = (images, groups, filters, *positions(window)), (image, row, *later)
        self._shift, self._margin = plan.dilation * row, plan.skipped * row
        self._results = whole_vectors(window[0].positions * row, dtype)
        self.pieces = ceil_div(images * plan.cells, 8 * WIDE_N if plan.dots else WIDE_N)
        self.width = self.pieces * whole_vectors(ceil_div(images * plan.cells, self.pieces), dtype)

        steps, phases = (row, *later), list(product(*[enumerate(along.tile_axes) for along in flat_axes]))
        length = unaliased_pitch(self.width + sum(along.reach * step for along, step in zip(flat_axes, steps)), dtype)
        flats, apart, loaders = (
            scratch.empty((len(phases), groups, channels, length), dtype),
            (channels * length, length),
            [],
        )
        scratch.filled(flats)
        self.taps = []  # for each phase, which taps it has and their view (groups, channels, *taps, width)
        for flat, phase in zip(flats, phases):
            tile_axes = [along for _, along in phase]
            tile = strided_view(
                flat, (images, groups, channels, *[a.length for a in tile_axes]), (image, *apart, *steps)
            )
            loaders.append(x.loader(tile, tile_axes))
            shifts = [along.dilation * step for along, step in zip(tile_axes, steps)]
            view = strided_view(
                flat, (groups, channels, *[a.taps for a in tile_axes], self.width), (*apart, *shifts, 1)
            )
            key = [slice(number, None, len(along.tile_axes)) for (number, _), along in zip(phase, flat_axes)]
            self.taps.append(((slice(None), slice(None), *key), view))
        self.load = in_turn(loaders)

    def _runs(self, lead: Shape, length: int) -> np.ndarray:
        return scratch.empty((*lead, unaliased_pitch(length, self._dtype)), self._dtype)

    def lowered(self) -> tuple[np.ndarray, Step]:
        """Matrices (groups, depth, width), and what copies all of `taps` into them."""
        lead, counts = self.taps[0][1].shape[:2], [along.taps for along in self._plan.flat_axes]
        rows = self._runs((*lead, *counts), self.width)[..., : self.width]
        return rows.reshape(lead[0], -1, self.width), in_turn([reader(rows[key], view) for key, view in self.taps])

    def true(self, runs: np.ndarray, start: int = 0) -> np.ndarray:
        """The true windows of runs (groups, filters, length), as a block of y."""
        (image, *space), (_, filters, length) = self._steps, runs.shape
        return strided_view(runs, self._true, (image, filters * length, length, *space), start)

    def products(self) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        """Where the products go, their shifts (groups, filters, taps, results) if any, and the sums of those."""
        (groups, filters), after = self._lead, self._plan.after
        sums = self._runs(self._lead, max(self._results, self.width))
        if after == 1:
            return sums[..., : self.width], None, sums
        start = whole_vectors(self._margin, self._dtype)
        read = (after - 1) * self._shift + self._results - self._margin
        runs = self._runs((groups, filters * after), start + max(self.width, read))
        runs[..., :start] = runs[..., start + self.width :] = 0
        steps = (runs[0].size, after * runs.shape[2], runs.shape[2] + self._shift, 1)
        shifts = strided_view(runs, (groups, filters, after, self._results), steps, start - self._margin)
        return runs[..., start : start + self.width], shifts, sums

    def gradients(self) -> tuple[np.ndarray, np.ndarray]:
        """A block of y, and its shifts (groups, filters, taps, width) with the last tap first."""
        after = self._plan.after
        start = (after - 1) * self._shift
        runs = self._runs(self._lead, start + max(self._results, self._margin + self.width))
        scratch.filled(runs)
        steps = (runs[0].size, runs.shape[2], self._shift, 1)
        return self.true(runs, start), strided_view(runs, (*self._lead, after, self.width), steps, self._margin)


def batches(x: Operand, filters: int, window: Window, plan: Plan, room: int) -> Iterator[tuple[Runs, Iterator[Slices]]]:
    """Scratch of about `room` bytes, and the (images, groups) of the blocks that it serves."""
    (batch, groups), planes = x.array.shape[:2], max(room // accumulator(x.dtype).itemsize // plan.size, 1)
    images = min(max(ceil_div(WIDE_N, plan.cells), planes // groups), planes, batch)
    for counts, places in alike_blocks((batch, groups), (images, planes // images)):
        yield Runs(x, filters, window, plan, counts), places
