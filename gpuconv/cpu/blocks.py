"""Cutting work into blocks that fit the cache, and adding up what the blocks give."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, product
from typing import NamedTuple

import numpy as np

from gpuconv.cpu import scratch
from gpuconv.geometry.boxes import Box, pieces
from gpuconv.geometry.dtypes import FLOAT64, DType
from gpuconv.geometry.window import Shape

Arrays = Mapping[str, np.ndarray]

CACHE_BYTES = 1 << 20  # a block that is passed over many times
PRODUCT_BYTES = 1 << 22  # a block that BLAS reads once; anything smaller spends its time in Python
MAX_BYTES = 1 << 23  # no scratch array is much larger, and only a few are alive at once
SHORT_SUM = 16  # this many terms can be added one by one at their own precision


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


def cover(extents: Sequence[int], block: Sequence[int]) -> Iterator[Box]:
    """Boxes no larger than `block` that cover `extents`, in C order."""
    return product(*map(pieces, extents, block))


def alike_blocks(extents: Sequence[int], block: Sequence[int]) -> Iterator[tuple[Shape, Iterator[tuple[slice, ...]]]]:
    """`cover` as slices, sorted by shape so that scratch can serve many: each shape, and its blocks."""
    cuts = [[(length, at(*same)) for length, same in groupby(pieces(*axis), len)] for axis in zip(extents, block)]
    for alike in product(*cuts):
        yield tuple([length for length, _ in alike]), product(*[parts for _, parts in alike])


def runs(whole: range, length: int) -> list[range]:
    """Unlike `pieces`, all but the last have exactly this length."""
    return [whole[start : start + length] for start in range(0, len(whole), length)]


def at(*box: range) -> tuple[slice, ...]:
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
    return np.add.reduce(terms, axis, terms.dtype if terms.shape[axis] <= SHORT_SUM else widened(terms.dtype))


def add_up(parts: Iterable[np.ndarray]) -> np.ndarray | None:
    """The sum of scratch arrays, which it may overwrite, or None if there are none. A long sum is kept in float64."""
    total = None
    for count, part in enumerate(parts):
        if total is None:
            total = part
            continue
        if count == SHORT_SUM:
            total = scratch.as_type(total, widened(total.dtype))
        total += part
    return total
