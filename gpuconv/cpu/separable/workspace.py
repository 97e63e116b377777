"""A tile with its padding and its program."""

from functools import cached_property, lru_cache, partial
from math import isfinite

import numpy as np

from gpuconv.cpu import scratch
from gpuconv.cpu.separable.blocking import Blocking
from gpuconv.cpu.separable.products import Call, Products, products
from gpuconv.cpu.separable.program import Allocator, Program, assignment
from gpuconv.cpu.tiles.axes import TileAxis, tile_axis
from gpuconv.cpu.tiles.padded import move_cells
from gpuconv.geometry.filters import Filter, Rounding, Stage
from gpuconv.geometry.problems import Reduction
from gpuconv.geometry.window import Axis, Padding


@lru_cache(maxsize=1024)
def block_axis(axis: Axis, start: int, count: int) -> TileAxis:
    return tile_axis(axis, range(start, start + count), range(axis.taps))


def _padding(tile: np.ndarray, axis: Axis, fill: complex) -> list[Call]:
    """Fills the padding along the tile's first axis, which has all the input's cells."""
    inside = tile[axis.before : axis.before + axis.size]
    if axis.mode is Padding.zeros:
        return [assignment(part, fill) for part in (tile[: axis.before], tile[axis.before + axis.size :]) if part.size]
    return [
        assignment(tile[to], inside[of]) if isinstance(to, slice) else partial(move_cells, tile, to, inside, of)
        for to, of in block_axis(axis, 0, axis.size).moves[1:]
    ]


class Workspace:
    """Axes that are cut get their padding from the input. The others get it from `inside`, which takes fewer copies."""

    def __init__(
        self, image_filter: Filter, blocking: Blocking, lines: Products, guarded: bool, empty: Allocator
    ) -> None:
        self._filter, self._blocking, self._guarded, self._empty = image_filter, blocking, guarded, empty
        self._program = Program(image_filter, blocking, lines, empty)
        self.inside = scratch.strided_view(self._program.memory, blocking.lengths, blocking.steps)
        self._cells, self._padding = self._program.memory[: blocking.cells], list[Call]()
        for i, (axis, count) in enumerate(zip(blocking.window, blocking.block)):
            if count == axis.size and axis.taps > 1:
                self._padding[:0] = _padding(self.inside.swapaxes(0, i), axis, image_filter.fill)
                self.inside = self.inside[(slice(None),) * i + (slice(axis.before, axis.before + count),)]

    @cached_property
    def _means(self) -> Program:
        """Over the same windows."""
        chains = [tuple(Stage(stage.window, None, Reduction.avg) for stage in chain) for chain in self._filter.chains]
        means = Filter(tuple(chains), False, 0, self._filter.dtype, self._filter.dtype, Rounding.none)
        return Program(means, self._blocking, products(means, self._blocking), self._empty)

    def _shares(self, marks: np.ndarray) -> np.ndarray:
        """Above 0 for each result that has a marked cell in its windows."""
        self._means.memory[: len(marks)] = marks
        for call in self._means.calls:
            call()
        return self._means.run

    def _around_non_finite(self) -> np.ndarray | None:
        """A product would spread such values beyond their windows, so they are taken out, and added to those later."""
        cells, program, image_filter = self._cells, self._program, self._filter
        finite, bits = np.isfinite(cells), cells.view(f"u{cells.itemsize}")
        infinities = [(value, marks) for value in (np.inf, -np.inf) if (marks := cells == value).any()]
        nans = np.isnan(cells)
        bits *= finite  # far quicker than a masked copy, if there are many
        if not isfinite(cells.dot(cells)) or image_filter.result_dtype.kind != "f":
            return None
        keeps_signs = all(stage.reduction or (stage.weights > 0).all() for stage in image_filter.stages)
        if infinities and (image_filter.magnitude or not keeps_signs):
            return None
        for call in program.calls:
            call()
        for value, marks in infinities:
            np.add(program.run, value, program.run, where=self._shares(marks) > 0)
        if nans.any():
            shares = self._shares(nans)
            program.run += np.sqrt(np.negative(shares, shares), shares)  # NaN, or else -0.0
        return program.results

    def results(self) -> np.ndarray | None:
        """None for a huge value, an infinity that meets other than positive weights, or NaN in an integer result."""
        for call in self._padding:
            call()
        if self._guarded and not isfinite(self._cells.dot(self._cells)):
            return self._around_non_finite()
        for call in self._program.calls:
            call()
        return self._program.results
