"""A filter along one axis of a flattened tile, as products with a banded matrix."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from gpuconv.cpu.blocks import at, cover
from gpuconv.cpu.conv.matrices import MAX_SERIAL_K
from gpuconv.cpu.scratch import CACHE_LINE, strided_view
from gpuconv.cpu.separable.blocking import LONG_STEP, Blocking
from gpuconv.cpu.tiles.axes import wrapped
from gpuconv.geometry.boxes import even_length, pieces
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.filters import Filter, Reach, Stage
from gpuconv.geometry.problems import Reduction
from gpuconv.geometry.window import Axis, ceil_div, round_up

Call = Callable[[], object]

BAND = 8  # neighbouring windows of a long mean, which share all but their ends

_SUMMED_TAPS = range(6, 65)  # a shorter mean is quicker by halves, and a longer one by halves or by its ends
_WIDE_BAND = 32  # columns, from which the ends are quicker
_HEIGHT, _FEW_COLUMNS = 8, 128  # results from each band of rows; twice as many if the rows are short
_ROWS, _RUN_CELLS = 32, 2048  # the least runs and cells in one product, which then stays in the first-level cache
_SMALL_PRODUCT = 1 << 18  # multiplications, up to which BLAS neither repacks its operands nor starts threads


def _banded(weights: np.ndarray, results: int, step: int) -> np.ndarray:
    """The matrix (results, cells), in which each row has the weights one cell further on."""
    matrix = np.zeros((results, results + (len(weights) - 1) * step), weights.dtype)
    strided_view(matrix, (results, len(weights)), (matrix.shape[1] + 1, step))[...] = weights
    return matrix


class Product(NamedTuple):
    """At each of `length` cells, the weighted sum of cells that are `step` apart. It may give more than were wanted."""

    matrix: np.ndarray
    step: int
    shape: tuple[int, ...]  # of the results: (bands, rows, step), or (chunks, turns, runs, cells of a run)

    @property
    def length(self) -> int:
        return prod(self.shape)

    def calls(self, source: np.ndarray, target: np.ndarray) -> list[Call]:
        if self.step >= LONG_STEP:
            (bands, height, step), cells = self.shape, self.matrix.shape[1]
            rows = strided_view(source, (bands, cells, step), (height * step, step, 1))
            results = target[: self.length].reshape(self.shape)
            width = round_up(len(pieces(step, max(_SMALL_PRODUCT // self.matrix.size, 1))[0]), CACHE_LINE)
            parts = [slice(start, start + width) for start in range(0, step, width)]
            return [partial(np.matmul, self.matrix, rows[..., part], results[..., part]) for part in parts]
        # Neighbouring runs overlap, which BLAS does not allow in one matrix, so they are dealt out in turn to several.
        _, turns, count, width = self.shape
        steps = (count * turns * width, width, turns * width, 1)
        runs = strided_view(source, (*self.shape[:3], len(self.matrix)), steps)
        return [partial(np.matmul, runs, self.matrix, strided_view(target, self.shape, steps))]


def _by_rows(matrix: np.ndarray, step: int, length: int) -> Product:
    return Product(matrix, step, (ceil_div(length, len(matrix) * step), len(matrix), step))


def _by_runs(matrix: np.ndarray, step: int, length: int) -> Product:
    width, cells = matrix.shape
    turns = ceil_div(cells, width)
    rounds = ceil_div(length, turns * width)
    # A single run would be summed in another order, as a vector.
    count = max(even_length(rounds, max(_RUN_CELLS // (turns * width), _ROWS)), 2)
    return Product(matrix.T.copy(), step, (ceil_div(rounds, count), turns, count, width))


def _banded_product(weights: np.ndarray, step: int, length: int) -> Product:
    if step < LONG_STEP:
        return _by_runs(_banded(weights, 16 if (len(weights) - 1) * step <= 32 else 32, step), step, length)
    height = even_length(ceil_div(length, step), _HEIGHT * (2 if step < _FEW_COLUMNS else 1))
    return _by_rows(_banded(weights, height, 1), step, length)


def _folded_product(weights: np.ndarray, reach: Reach, size: int, step: int, length: int, dtype: DType) -> Product:
    """A whole axis at once. A weight that lies on padding is added to that of the cell which the padding copies."""
    axis = Axis(size, reach.taps, 1, 1, reach.before, reach.after, size, reach.mode)
    cells = wrapped(axis, np.arange(-reach.before, size + reach.after))
    matrix = _banded(weights, size, 1) @ (cells[:, None] == np.arange(size))
    if step < LONG_STEP:
        return _by_runs(np.kron(matrix, np.eye(step)).astype(dtype), step, length)
    return _by_rows(matrix.astype(dtype), step, length)


def shared_bands(stage: Stage, blocking: Blocking) -> int:
    """The whole bands, after the first, that all of a band's windows hold. Only a long mean leaves them out."""
    axis = stage.taps.index(taps := max(stage.taps))
    is_long = stage.reduction is Reduction.avg and prod(stage.taps) == taps >= _SUMMED_TAPS.stop
    return (taps - 1) // BAND - 1 if is_long and blocking.steps[axis] >= _WIDE_BAND and not blocking.folded[axis] else 0


Products = dict[Stage, list[tuple[int, Product]]]  # a stage adds these up, each from that far into its input


def _lines(stage: Stage, blocking: Blocking, length: int, dtype: DType) -> Iterator[tuple[int, Product]]:
    """One for each line of a kernel along its longest axis, or for each part of a line too long to sum accurately."""
    axis = stage.taps.index(taps := max(stage.taps))
    step, folded = blocking.steps[axis], blocking.folded[axis] and taps > 1
    if shared := shared_bands(stage, blocking):
        tail, rest = (shared + 1) * BAND, (taps - 1) % BAND
        yield tail * step, _by_rows(np.tri(BAND, BAND + rest, rest, dtype), step, length)
        yield 0, _by_rows(np.tri(BAND, dtype=dtype).T.copy(), step, length)
        return
    if stage.reduction and (stage.selects or not (folded or prod(stage.taps) == taps in _SUMMED_TAPS)):
        return
    weights = np.ones(stage.taps) if stage.reduction else stage.weights
    if folded:
        line = weights.ravel().astype(float)
        yield 0, _folded_product(line, stage.window[axis], blocking.block[axis], step, length, dtype)
        return
    for box in cover(stage.taps, [MAX_SERIAL_K if i == axis else 1 for i in range(len(stage.taps))]):
        line = weights[at(*box)].ravel().astype(dtype)
        yield blocking.distance([part.start for part in box]), _banded_product(line, step, length)


def products(image_filter: Filter, blocking: Blocking) -> Products:
    """Of the stages that run as products."""
    return {
        stage: lines
        for chain in image_filter.chains
        for done, stage in enumerate(chain, 1)
        if (lines := list(_lines(stage, blocking, blocking.needed(chain[done:]), image_filter.dtype)))
    }
