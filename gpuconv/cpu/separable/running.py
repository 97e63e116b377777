"""Takes each block through its tile."""

from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpuconv.cpu import blocks, scratch, threads
from gpuconv.cpu.blocks import Slices
from gpuconv.cpu.copying import copy
from gpuconv.cpu.separable.blocking import Blocking
from gpuconv.cpu.separable.products import products
from gpuconv.cpu.separable.workspace import Workspace, block_axis
from gpuconv.cpu.tiles.axes import TileAxis
from gpuconv.geometry.boxes import Box, pieces
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.filters import Filter
from gpuconv.geometry.window import ceil_div, sizes

_KEPT, _KEPT_BYTES = 12, 1 << 19  # tiles whose scratch waits for their next call, and the largest of them
_TINY_CELLS = 1 << 14
_THREAD_BYTES, _TASK_BYTES = 1 << 22, 1 << 26  # of sums that repay a thread, and that an interrupt may wait for
_WHOLE = TileAxis(0, 0, 0, 0, 0, [(slice(None), slice(None))], False)


class _Place(NamedTuple):
    """Where a block is read and written."""

    padded: bool  # with the fill
    moves: list[tuple[Any, Any]]  # (the tile's cells, the input's)
    target: Slices
    kept: Slices  # the last block along an axis reaches back, so as to have the others' shape, and drops that part


def _place(blocking: Blocking, box: Box) -> _Place:
    axes = [
        block_axis(axis, part.stop - count, count) if count < axis.size else _WHOLE
        for axis, part, count in zip(blocking.window, box, blocking.block)
    ]
    moves: Any = [tuple(zip(*move)) for move in product(*[along.moves for along in axes])]
    kept = tuple(slice(-len(part), None) for part in box)
    return _Place(any(along.padded for along in axes), moves, blocks.at(*box), kept)


def _copy(target: np.ndarray, source: np.ndarray) -> None:
    """Only a transposition repays the care that `copy` takes."""
    if source.strides[-1] == source.itemsize and target.strides[-1] == target.itemsize:
        target[...] = source
    else:
        copy(target, np.broadcast_to(source, target.shape))


class Fused:
    """A filter for inputs of one shape and dtype. Any number of threads may call it."""

    def __init__(self, image_filter: Filter, blocking: Blocking, dtype: DType) -> None:
        lines, shape = products(image_filter, blocking), sizes(blocking.window)
        guarded = bool(lines) and (dtype.kind == "f" or not np.isfinite(image_filter.fill))
        self._keeps = blocking.cells * image_filter.dtype.itemsize <= _KEPT_BYTES
        empty = scratch.lasting if self._keeps else scratch.empty
        self._workspace = partial(Workspace, image_filter, blocking, lines, guarded, empty)
        self._blocking, self._fill, self._appetite = blocking, image_filter.fill, threads.Appetite()
        self._is_tiny = blocking.block == shape and blocking.cells <= _TINY_CELLS
        self._nbytes = prod(shape) * image_filter.dtype.itemsize
        is_medium = not self._is_tiny and self._nbytes < 2 * _THREAD_BYTES
        self._places = [_place(blocking, box) for box in blocks.cover(shape, blocking.block)] if is_medium else None

    def _keep(self, workspace: Workspace) -> None:
        if self._keeps:
            _idle[self] = workspace
        if len(_idle) > _KEPT:
            with suppress(KeyError):  # other threads may have taken them all
                _idle.popitem(last=False)

    def __call__(self, x: np.ndarray, y: np.ndarray) -> bool:
        """Whether it has filled y, which must not overlap x."""
        if self._is_tiny:
            workspace = _idle.pop(self, None) or self._workspace()
            workspace.inside[...] = x
            if (results := workspace.results()) is not None:
                y[...] = results
            self._keep(workspace)
            return results is not None
        failures: list[_Place] = []
        if self._places:
            self._blocks(x, y, self._places, failures)
        else:
            threads.with_threads(self._on_threads, x, y, failures)
        return not failures

    def _on_threads(self, x: np.ndarray, y: np.ndarray, failures: list[_Place]) -> None:
        """A task is a run of blocks. Their bits do not depend on which thread has them."""
        boxes = list(blocks.cover(x.shape, self._blocking.block))
        count = max(min(threads.count(), self._nbytes // _THREAD_BYTES), ceil_div(self._nbytes, _TASK_BYTES))
        shares = blocks.at(*pieces(len(boxes), ceil_div(len(boxes), count)))
        places = [map(partial(_place, self._blocking), boxes[share]) for share in shares]
        threads.spread([partial(self._blocks, x, y, some, failures) for some in places], self._appetite)

    def _blocks(self, x: np.ndarray, y: np.ndarray, places: Iterable[_Place], failures: list[_Place]) -> None:
        workspace = _idle.pop(self, None) or self._workspace()
        for place in places:
            if place.padded:
                workspace.inside[...] = self._fill
            for to, of in place.moves:
                _copy(workspace.inside[to], x[of])
            if failures or (results := workspace.results()) is None:
                failures.append(place)
                break
            _copy(y[place.target], results[place.kept])
        self._keep(workspace)


_idle = OrderedDict[Fused, Workspace]()  # the least recent first. A call takes its own out, so no two share one.
