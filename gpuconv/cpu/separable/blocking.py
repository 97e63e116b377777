"""Which filters are fused, and in what blocks."""

from collections.abc import Iterable
from math import prod
from operator import mul
from typing import NamedTuple

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.conv.matrices import MAX_SERIAL_K
from gpuconv.geometry.boxes import dense_strides, even_length
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.filters import Chain, Filter, Reach, Rounding
from gpuconv.geometry.window import Axis, Padding, Shape, Window

LONG_STEP = 8  # from here the cells between two taps are the columns of a matrix

_MAX_LINES = 9  # of a kernel. Each takes a product and a sum, so for more the convolution's own methods are quicker.
_MAX_TAPS = 1024  # in one line
_MAX_FUSED_TAPS = 64  # a longer stage gains more from blocks of its own shape
_MAX_GAIN = 1e15  # of a chain, so that no sum overflows if the squares of its data do not
_SHORT_AXIS = 32  # cells, that are quicker as a dense matrix than with padding, however few the taps
_MIN_RUN = 512  # cells that lie together in the input, below which a block is slow to copy
_POOL_RUN = 128  # the same for a long pool, which gains more from a tile that fits the cache
_MAX_WASTE, _SMALL_TILE = 6, 1 << 15  # a tile's cells for each result, unless it has no more cells than this
_HALOS = ((2, 8), (2, 2), (1, 1))  # a block's least length in halos, along its first axis that has one and the others


class Blocking(NamedTuple):
    window: Window  # of the tile: it covers the windows of all stages
    folded: tuple[bool, ...]  # short axes, which have no padding because a dense matrix stands for it
    block: Shape
    lengths: Shape  # of the padded tile
    steps: Shape  # between its cells

    @property
    def cells(self) -> int:
        return self.lengths[0] * self.steps[0]

    def distance(self, counts: Iterable[int]) -> int:
        """In the flattened tile, of so many cells along each axis."""
        return sum(map(mul, counts, self.steps))

    def halo(self, stages: Chain) -> tuple[int, int]:
        """The distances from these stages' first tap to their result, and to their last tap."""
        before = whole = 0
        for stage in stages:
            for reach, step, folded in zip(stage.window, self.steps, self.folded):
                if not folded:
                    before, whole = before + reach.before * step, whole + (reach.taps - 1) * step
        return before, whole

    def needed(self, stages: Chain = ()) -> int:
        """The cells of a flattened run from which these stages give all the block's results."""
        return 1 + self.distance(self.block) - sum(self.steps) + self.halo(stages)[1]


def _can_fuse(image_filter: Filter) -> bool:
    chains, kernels = image_filter.chains, [stage.weights for stage in image_filter.stages if not stage.reduction]
    if not all(chains) or image_filter.dtype.kind == "c" or (max(map(len, chains)) > 1 and not image_filter.pads_once):
        return False
    if image_filter.result_dtype == np.uint64 and image_filter.rounding is Rounding.wrap:
        return False  # which no single cast converts to
    if any(max(w.shape) > _MAX_TAPS or w.size > _MAX_LINES * max(w.shape) for w in kernels):
        return False
    return prod(max(stage.gain, 1) for stage in image_filter.stages) < _MAX_GAIN


def _folds(image_filter: Filter, shape: Shape, axis: int) -> bool:
    stages = [stage for stage in image_filter.stages if stage.window[axis].taps > 1]
    if not stages or any(stage.selects or prod(stage.taps) > stage.taps[axis] for stage in stages):
        return False
    if image_filter.fill and any(stage.window[axis].mode is Padding.zeros for stage in stages):
        return False
    step = prod(shape[axis + 1 :])
    widest = min(max(_SHORT_AXIS, *[2 * stage.taps[axis] for stage in stages]), MAX_SERIAL_K)
    return shape[axis] * (step if step < LONG_STEP else 1) <= widest


def _covering(size: int, reaches: set[Reach]) -> Axis:
    before, after = (max(sides, default=0) for sides in ([r.before for r in reaches], [r.after for r in reaches]))
    return Axis(size, before + after + 1, 1, 1, before, after, size, next(iter(reaches), Reach()).mode)


def _block(window: Window, folded: tuple[bool, ...], room: int, run: int, first: int, later: int) -> Shape:
    """Cuts the leading axes until the block has about `room` cells, but leaves each that many halos long."""
    block, halos = [axis.size for axis in window], first
    for i, axis in enumerate(window):
        least = axis.size if folded[i] else max(halos * (axis.taps - 1), run // prod(block[i + 1 :]), 1)
        block[i] = even_length(axis.size, max(room * block[i] // prod(block), 2 * least - 1))
        halos = later if axis.taps > 1 else halos
    return tuple(block)


def _pitch(row: int, axis: Axis, dtype: DType) -> int:
    """Whole vectors are quicker, and BLAS sums their lanes alike. A few channels stay packed, as in the input."""
    if row >= _MIN_RUN // 2:
        return scratch.unaliased_pitch(row, dtype)
    return scratch.whole_vectors(row, dtype) if axis.taps > 1 and row > LONG_STEP and dtype.kind == "f" else row


def choose_blocking(image_filter: Filter, shape: Shape) -> Blocking | None:
    """None if the filter must go stage by stage, or is quicker that way."""
    if not shape or not _can_fuse(image_filter):
        return None
    folded = tuple(_folds(image_filter, shape, axis) for axis in range(len(shape)))
    reaches = [set() if folds else image_filter.reaches(axis) for axis, folds in enumerate(folded)]
    window, itemsize = tuple(map(_covering, shape, reaches)), image_filter.dtype.itemsize
    if any(len({reach.mode for reach in along}) > 1 for along in reaches):
        return None
    is_long = max(axis.taps for axis in window) > _MAX_FUSED_TAPS
    if is_long and len(image_filter.stages) > 1:
        return None
    run = _POOL_RUN if is_long and image_filter.stages[0].reduction else _MIN_RUN
    for halos in _HALOS:
        block = _block(window, folded, blocks.CACHE_BYTES // 4 // itemsize, run, *halos)
        *outer, row = lengths = tuple(count + axis.taps - 1 for count, axis in zip(block, window))
        pitch = row if folded[-1] else _pitch(row, window[-1], image_filter.dtype)
        found = Blocking(window, folded, block, lengths, dense_strides((*outer, pitch), range(len(shape))))
        if found.cells * itemsize <= blocks.MAX_BYTES // 2:
            return found if found.cells <= max(_MAX_WASTE * prod(block), _SMALL_TILE) else None
    return None
