"""Which filters are fused, and in what blocks."""

from collections.abc import Iterable
from math import prod
from operator import mul
from typing import NamedTuple

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.geometry.boxes import dense_strides, even_length
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.filters import Chain, Filter, Reach, Rounding, Stage
from gpuconv.geometry.window import Axis, Shape, Window

_MAX_LINES = 9  # of a kernel. Each takes a product and a sum, so for more the convolution's own methods are quicker.
_MAX_TAPS = 1024  # in one line
_MAX_GAIN = 1e15  # of a chain, so that no sum overflows if the squares of its data do not
_MIN_RUN = 512  # cells that lie together in the input, below which a block is slow to copy
_MAX_WASTE, _SMALL_TILE = 6, 1 << 15  # a tile's cells for each result, unless it has no more cells than this
_HALOS = ((2, 8), (2, 2), (1, 1))  # a block's least length in halos, along its first axis that has one and the others


class Blocking(NamedTuple):
    window: Window  # that covers the windows of all stages
    block: Shape
    lengths: Shape  # of the padded tile
    steps: Shape  # between its cells

    @property
    def cells(self) -> int:
        return self.lengths[0] * self.steps[0]

    def distance(self, counts: Iterable[int]) -> int:
        """In the flattened tile, of so many cells along each axis."""
        return sum(map(mul, counts, self.steps))

    def needed(self, stages: Chain = ()) -> int:
        """The cells of a flattened run from which these stages give all the block's results."""
        spans = [self.block, *[stage.taps for stage in stages]]
        return 1 + sum(self.distance(count - 1 for count in span) for span in spans)


def _can_multiply(stage: Stage) -> bool:
    return max(stage.taps) <= _MAX_TAPS and prod(stage.taps) <= _MAX_LINES * max(stage.taps)


def _can_fuse(image_filter: Filter, dtype: DType) -> bool:
    chains, weighted = image_filter.chains, [stage for stage in image_filter.stages if stage.reduction is None]
    if not all(chains) or image_filter.dtype.kind == "c" or not all(map(_can_multiply, weighted)):
        return False
    if max(map(len, chains)) > 1 and not image_filter.pads_once:
        return False
    if image_filter.result_dtype == np.uint64 and image_filter.rounding is Rounding.wrap:
        return False  # which no single cast converts to
    could_be_nan = dtype.kind == "f" or not np.isfinite(image_filter.fill)
    if weighted and could_be_nan and image_filter.result_dtype.kind != "f":
        return False
    return prod(max(float(np.abs(stage.weights).sum()), 1) for stage in weighted) < _MAX_GAIN


def _covering(size: int, reaches: set[Reach]) -> Axis:
    before, after = (max(sides, default=0) for sides in ([r.before for r in reaches], [r.after for r in reaches]))
    return Axis(size, before + after + 1, 1, 1, before, after, size, next(iter(reaches), Reach()).mode)


def _block(window: Window, room: int, first: int, later: int) -> Shape:
    """Cuts the leading axes until the block has about `room` cells, but leaves each that many halos long."""
    block, halos = [axis.size for axis in window], first
    for i, axis in enumerate(window):
        least = max(halos * (axis.taps - 1), _MIN_RUN // prod(block[i + 1 :]), 1)
        block[i] = even_length(axis.size, max(room * block[i] // prod(block), 2 * least - 1))
        halos = later if axis.taps > 1 else halos
    return tuple(block)


def _pitch(row: int, axis: Axis, dtype: DType) -> int:
    """Whole vectors are quicker, and BLAS sums their lanes alike. A few channels stay packed, as in the input."""
    if row >= _MIN_RUN // 2:
        return scratch.unaliased_pitch(row, dtype)
    return scratch.whole_vectors(row, dtype) if axis.taps > 1 and row > 8 and dtype.kind == "f" else row


def choose_blocking(image_filter: Filter, shape: Shape, dtype: DType) -> Blocking | None:
    """For an input of this shape and dtype. None if the filter must go stage by stage, or is quicker that way."""
    reaches = [image_filter.reaches(axis) for axis in range(len(shape))]
    if not shape or not _can_fuse(image_filter, dtype) or any(len({r.mode for r in along}) > 1 for along in reaches):
        return None
    window, itemsize = tuple(map(_covering, shape, reaches)), image_filter.dtype.itemsize
    for halos in _HALOS:
        block = _block(window, blocks.CACHE_BYTES // 4 // itemsize, *halos)
        *outer, row = lengths = tuple(count + axis.taps - 1 for count, axis in zip(block, window))
        pitch = _pitch(row, window[-1], image_filter.dtype)
        found = Blocking(window, block, lengths, dense_strides((*outer, pitch), range(len(shape))))
        if found.cells * itemsize <= blocks.MAX_BYTES // 2:
            return found if found.cells <= max(_MAX_WASTE * prod(block), _SMALL_TILE) else None
    return None
