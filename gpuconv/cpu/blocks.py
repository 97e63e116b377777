"""Cutting work into blocks that fit the cache, and adding up what the blocks give."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby, product
from math import inf
from typing import NamedTuple

import numpy as np

from gpuconv.cpu import scratch
from gpuconv.cpu.replay import do, in_a_part
from gpuconv.geometry.boxes import Box, pieces
from gpuconv.geometry.dtypes import FLOAT64, DType
from gpuconv.geometry.window import Axis, Padding, Shape, Window, ceil_div

Arrays = Mapping[str, np.ndarray]  # by role; see `geometry.problems`
Slices = tuple[slice, ...]
Cuts = tuple[tuple[range, ...], ...]  # for each axis, the parts that it is cut into

CACHE_BYTES = 1 << 20  # a block that is passed over many times
PRODUCT_BYTES = 1 << 22  # a block that BLAS reads once; anything smaller spends its time in Python
MAX_BYTES = 1 << 23  # no scratch array is much larger, and only a few are alive at once
_LONGER_CALLS = 4
SHORT_SUM = 16  # this many terms can be added one by one at their own precision


def cache_bytes() -> int:
    """Threads need longer NumPy calls than a core's own cache allows, or they spend their time waiting for the GIL."""
    return CACHE_BYTES * (_LONGER_CALLS if in_a_part.get() else 1)


class Method(NamedTuple):
    name: str
    run: Callable[[Arrays], None]


def fit(extents: Sequence[int], cost: Callable[[Shape], int], budget: int) -> Shape:
    """The largest block whose cost is within the budget, cutting an axis only once those before it are down to 1."""
    block = tuple(extents)
    for i, extent in enumerate(extents):
        if cost(block) <= budget:
            break
        head, tail = block[:i], block[i + 1 :]
        longest = bisect_right(range(1, extent + 1), budget, key=lambda n: cost((*head, n, *tail)))
        block = (*head, max(longest, 1), *tail)
    return block


def halved(block: Shape, halos: Sequence[float]) -> Shape:
    """Cut in two along the axis that is longest for its halo, the part that neighbouring blocks share."""
    i = max((i for i, n in enumerate(block) if n > 1), key=lambda i: block[i] / halos[i] if halos[i] else inf)
    return (*block[:i], ceil_div(block[i], 2), *block[i + 1 :])


def cuts(extents: Sequence[int], block: Sequence[int]) -> Cuts:
    return tuple([tuple(pieces(*axis)) for axis in zip(extents, block)])


def cover(extents: Sequence[int], block: Sequence[int]) -> Iterator[Box]:
    """Boxes no larger than `block` that cover `extents`, in C order."""
    return product(*map(pieces, extents, block))


def within(box: Sequence[range], block: Sequence[int]) -> Iterator[Box]:
    """Likewise for a box that starts anywhere."""
    return product(*[[run[part.start : part.stop] for part in pieces(len(run), n)] for run, n in zip(box, block)])


def by_shape(extents: Sequence[int], block: Sequence[int]) -> Iterator[tuple[Shape, Iterator[Slices]]]:
    """`cover` as slices, sorted by shape so that scratch can serve many: each shape, and its blocks."""
    axes = [[(length, at(*same)) for length, same in groupby(pieces(*axis), len)] for axis in zip(extents, block)]
    for alike in product(*axes):
        yield tuple([length for length, _ in alike]), product(*[parts for _, parts in alike])


def around(axis: Axis, positions: range) -> tuple[range, Axis]:
    """The cells that these windows read, and the windows as an axis over those cells alone."""
    first, end = positions.start * axis.stride - axis.before, positions[-1] * axis.stride + axis.span - axis.before
    stride = axis.stride * positions.step
    if axis.mode is not Padding.zeros and (first < 0 or end > axis.size):  # their padding may copy any cell
        return range(axis.size), replace(axis, stride=stride, before=-first, positions=len(positions))
    cells = range(axis.size)[max(first, 0) : max(end, 0)]
    return cells, Axis(len(cells), axis.taps, stride, axis.dilation, max(-first, 0), 0, len(positions))


class Blocks(NamedTuple):
    """Blocks of windows that differ only in where they lie, so that one set of scratch serves them all.

    There is a block for each of `places` in each of `planes`. None depends on another, so any part of either list is
    a piece of work by itself.
    """

    counts: Shape  # (images, groups) of each
    window: Window  # over a block's own cells
    places: list[tuple[Slices, Slices]]  # a block's cells in x, and its positions in y
    planes: list[Slices]


@lru_cache(maxsize=256)
def _places(window: Window, cuts: Cuts) -> dict[Window, list[tuple[Slices, Slices]]]:
    places: dict[Window, list[tuple[Slices, Slices]]] = {}
    whole = (slice(None),) * 3  # images, groups and their members
    for positions in product(*cuts):
        cells, local = zip(*map(around, window, positions))
        places.setdefault(local, []).append((whole + at(*cells), whole + at(*positions)))
    return places


def alike_blocks(shape: Shape, counts: Shape, window: Window, cuts: Cuts) -> Iterator[Blocks]:
    """The blocks of a convolution whose x has this shape, with up to `counts` (images, groups) in each."""
    for local, places in _places(window, cuts).items():
        for found, planes in by_shape(shape[:2], counts):
            yield Blocks(found, local, places, list(planes))


def chunks(whole: range, length: int) -> list[range]:
    """Consecutive parts. Unlike those of `pieces`, all but the last have exactly this length."""
    return [whole[start : start + length] for start in range(0, len(whole), length)]


def at(*box: range) -> Slices:
    """A box as an index."""
    return tuple([slice(part.start, part.stop, part.step) for part in box])


def has_channels_last(array: np.ndarray) -> bool:
    """Whether a step between channels, or groups of them, is shorter than one along the last axis."""
    return array.shape[1] > 1 and abs(array.strides[1]) < abs(array.strides[-1])


def native(dtype: DType) -> DType:
    """In native byte order, and the very object that NumPy's fast paths look for."""
    return np.dtype(dtype.type)


def widened(dtype: DType) -> DType:
    return np.promote_types(dtype, FLOAT64)


def sum_along(terms: np.ndarray, axis: int) -> np.ndarray:
    """NumPy adds one by one along any axis but the last, so a long sum is kept in float64."""
    dtype = terms.dtype if terms.shape[axis] <= SHORT_SUM else widened(terms.dtype)
    do(np.add.reduce, terms, axis, dtype, sums := scratch.empty_like(terms[(slice(None),) * axis + (0,)], dtype))
    return sums


def add_up(parts: Iterable[np.ndarray]) -> np.ndarray | None:
    """The sum of scratch arrays, which it may overwrite, or None if there are none. A long sum is kept in float64."""
    total = None
    for count, part in enumerate(parts):
        if total is None:
            total = part
            continue
        if count == SHORT_SUM:
            total = scratch.as_type(total, widened(total.dtype))
        do(np.add, total, part, total)
    return total
