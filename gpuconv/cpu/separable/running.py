"""Takes each block through its tile."""

from functools import lru_cache, partial
from itertools import product
from math import isfinite
from typing import Any

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.copying import copy
from gpuconv.cpu.separable.blocking import Blocking
from gpuconv.cpu.separable.products import Call, Products, products
from gpuconv.cpu.separable.program import Allocator, Program, assignment
from gpuconv.cpu.tiles.axes import TileAxis, tile_axis
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.filters import Filter
from gpuconv.geometry.window import Axis, Padding

_KEPT_BYTES = 1 << 17  # of a tile whose scratch waits for the next call


@lru_cache(maxsize=1024)
def _along(axis: Axis, start: int, count: int) -> TileAxis:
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
        for to, of in _along(axis, 0, axis.size).moves[1:]
    ]


class _Workspace:
    """Axes that are cut get their padding from the input. The others get it from `inside`, which takes fewer copies."""

    def __init__(
        self, image_filter: Filter, blocking: Blocking, lines: Products, guarded: bool, empty: Allocator
    ) -> None:
        self._program, self._guarded = Program(image_filter, blocking, lines, empty), guarded
        self.inside = scratch.strided_view(self._program.memory, blocking.lengths, blocking.steps)
        self._cells, self._padding = self._program.memory[: blocking.cells], list[Call]()
        for i, (axis, count) in enumerate(zip(blocking.window, blocking.block)):
            if count == axis.size and axis.taps > 1:
                self._padding[:0] = _padding(self.inside.swapaxes(0, i), axis, image_filter.fill)
                self.inside = self.inside[(slice(None),) * i + (slice(axis.before, axis.before + count),)]

    def results(self) -> np.ndarray | None:
        """None if the tile has an infinity or a huge value, which a banded matrix would spread."""
        program, cells, nans = self._program, self._cells, None
        for call in self._padding:
            call()
        if self._guarded and not isfinite(cells.dot(cells)):
            np.copyto(cells, 0, where=(nans := np.isnan(cells)))
            if not isfinite(cells.dot(cells)):
                return None
        for call in program.calls:
            call()
        if nans is not None:
            np.copyto(program.results, np.nan, where=program.reached(nans))
        return program.results


class Fused:
    """A filter for inputs of one shape and dtype. Any number of threads may call it."""

    def __init__(self, image_filter: Filter, blocking: Blocking, dtype: DType) -> None:
        lines = products(image_filter, blocking)
        guarded = bool(lines) and (dtype.kind == "f" or not np.isfinite(image_filter.fill))
        self._workspace = partial(_Workspace, image_filter, blocking, lines, guarded)
        self._blocking, self._fill = blocking, image_filter.fill
        is_whole = all(count == axis.size for axis, count in zip(blocking.window, blocking.block))
        self._is_small = is_whole and blocking.cells * image_filter.dtype.itemsize <= _KEPT_BYTES
        self._idle: dict[None, _Workspace] = {}  # a call takes it out, so no other thread can be using it

    def __call__(self, x: np.ndarray, y: np.ndarray) -> bool:
        """Whether it has filled y, which must not overlap x."""
        if not self._is_small:
            return self._by_blocks(x, y)
        workspace = self._idle.pop(None, None) or self._workspace(scratch.lasting)
        workspace.inside[...] = x
        if (results := workspace.results()) is not None:
            y[...] = results
        self._idle[None] = workspace
        return results is not None

    def _by_blocks(self, x: np.ndarray, y: np.ndarray) -> bool:
        workspace, (window, block, *_) = self._workspace(scratch.empty), self._blocking
        whole = TileAxis(0, 0, 0, 0, 0, [(slice(None), slice(None))], False)
        for box in blocks.cover(x.shape, block):
            # The last block along an axis reaches back, so that it has the shape of the others.
            starts = [part.stop - count if len(part) < count else part.start for part, count in zip(box, block)]
            axes = [_along(a, start, n) if n < a.size else whole for a, start, n in zip(window, starts, block)]
            if any(along.padded for along in axes):
                workspace.inside[...] = self._fill
            for move in product(*[along.moves for along in axes]):
                to, of = zip(*move)
                target, source = workspace.inside[to], x[of]
                copy(target, source if source.shape == target.shape else np.broadcast_to(source, target.shape))
            if (results := workspace.results()) is None:
                return False
            copy(y[blocks.at(*box)], results[tuple(slice(-len(part), None) for part in box)])
        return True
