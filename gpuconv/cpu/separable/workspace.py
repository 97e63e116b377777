"""A tile with its padding and its program."""

from functools import cached_property, lru_cache, partial
from math import isfinite
from typing import Any

import numpy as np

from gpuconv.cpu import scratch
from gpuconv.cpu.separable.blocking import Blocking
from gpuconv.cpu.separable.products import Call, Products, products
from gpuconv.cpu.separable.program import Allocator, Program, assignment
from gpuconv.cpu.tiles.axes import TileAxis, tile_axis
from gpuconv.geometry.filters import Filter, Rounding, Stage
from gpuconv.geometry.problems import Reduction
from gpuconv.geometry.window import Axis, Padding


@lru_cache(maxsize=1024)
def block_axis(axis: Axis, start: int, count: int) -> TileAxis:
    return tile_axis(axis, range(start, start + count), range(axis.taps))


def _gather(target: np.ndarray, to: Any, source: np.ndarray, of: Any) -> None:
    target[to] = source[of]


def _padding(tile: np.ndarray, axis: Axis, fill: complex) -> list[Call]:
    """Fills the padding along the tile's first axis, which has all the input's cells."""
    inside = tile[axis.before : axis.before + axis.size]
    if axis.mode is Padding.zeros:
        return [assignment(part, fill) for part in (tile[: axis.before], tile[axis.before + axis.size :]) if part.size]
    return [
        assignment(tile[to], inside[of]) if isinstance(to, slice) else partial(_gather, tile, to, inside, of)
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

    def _around_nans(self) -> np.ndarray | None:
        """A product would spread a NaN beyond its windows, so it is taken out, and put into those afterwards."""
        cells, program = self._cells, self._program
        nans, bits = np.isnan(cells), cells.view(f"u{cells.itemsize}")
        bits *= ~nans  # far quicker than a masked copy, if there are many
        if not isfinite(cells.dot(cells)) or self._filter.result_dtype.kind != "f":
            return None
        self._means.memory[: len(nans)] = nans
        for call in program.calls + self._means.calls:
            call()
        shares = self._means.run
        program.run += np.sqrt(np.negative(shares, shares), shares)  # NaN wherever the share of NaNs is not 0
        return program.results

    def results(self) -> np.ndarray | None:
        """None if the tile has an infinity or a huge value, or a NaN that would become an integer."""
        for call in self._padding:
            call()
        if self._guarded and not isfinite(self._cells.dot(self._cells)):
            return self._around_nans()
        for call in self._program.calls:
            call()
        return self._program.results
