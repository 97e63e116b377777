"""A filter along one axis of a flattened tile, as products with a banded matrix."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from gpuconv.cpu.blocks import at, cover
from gpuconv.cpu.conv.matrices import MAX_SERIAL_K
from gpuconv.cpu.scratch import CACHE_LINE, strided_view
from gpuconv.cpu.separable.blocking import Blocking
from gpuconv.geometry.boxes import even_length, pieces
from gpuconv.geometry.filters import Filter, Stage
from gpuconv.geometry.window import ceil_div, round_up

Call = Callable[[], object]

_LONG_STEP = 8  # from here the cells between two taps are the columns of a matrix
_HEIGHT, _FEW_COLUMNS = 8, 128  # results from each band of rows; twice as many if the rows are short
_ROWS = 64  # runs of cells in one product, which then stays in the first-level cache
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
        if self.step >= _LONG_STEP:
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


def _product(weights: np.ndarray, step: int, length: int) -> Product:
    if step >= _LONG_STEP:
        rows = ceil_div(length, step)
        height = even_length(rows, _HEIGHT * (2 if step < _FEW_COLUMNS else 1))
        return Product(_banded(weights, height, 1), step, (ceil_div(rows, height), height, step))
    reach = (len(weights) - 1) * step
    width = 16 if reach <= 32 else 32
    turns = ceil_div(width + reach, width)
    rounds = ceil_div(length, turns * width)
    count = max(even_length(rounds, _ROWS), 2)  # a single run would be summed in another order, as a vector
    return Product(_banded(weights, width, step).T.copy(), step, (ceil_div(rounds, count), turns, count, width))


Products = dict[Stage, list[tuple[int, Product]]]  # a stage adds these up, each from that far into its input


def products(image_filter: Filter, blocking: Blocking) -> Products:
    """One for each line of a kernel along its longest axis, or for each part of a line too long to sum accurately."""
    found: Products = {}
    for chain in image_filter.chains:
        for done, stage in enumerate(chain, 1):
            if stage.reduction:
                continue
            axis, length, found[stage] = stage.taps.index(max(stage.taps)), blocking.needed(chain[done:]), []
            block = [MAX_SERIAL_K if i == axis else 1 for i in range(len(stage.taps))]
            for box in cover(stage.taps, block):
                line = stage.weights[at(*box)].ravel().astype(image_filter.dtype)
                start = blocking.distance(part.start for part in box)
                found[stage].append((start, _product(line, blocking.steps[axis], length)))
    return found
