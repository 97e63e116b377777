"""Cutting work into blocks that fit the cache, and adding up what the blocks give."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from gpuconv.geometry.boxes import Box, pieces
from gpuconv.geometry.dtypes import FLOAT64, DType
from gpuconv.geometry.window import Shape

Arrays = Mapping[str, np.ndarray]

CACHE_BYTES = 1 << 19  # what a block aims for
MOST_BYTES = 1 << 23  # what no scratch array exceeds; only a few are alive at once
SHORT_SUM = 16  # this many terms can be added one by one at their own precision


def fit(extents: Sequence[int], cost: Callable[[Shape], int], budget: int) -> Shape:
    """The largest block whose cost is within the budget, cutting an axis only once those before it are down to 1."""
    block = tuple(extents)
    for i, extent in enumerate(extents):
        if cost(block) <= budget:
            break
        head, tail = block[:i], block[i + 1 :]
        longest = bisect_right(range(1, extent + 1), budget, key=lambda n: cost((*head, n, *tail)))  # noqa: B023
        block = (*head, max(longest, 1), *tail)
    return block


def cover(extents: Sequence[int], block: Sequence[int]) -> Iterator[Box]:
    """Boxes no larger than `block` that cover `extents`, in C order."""
    return product(*map(pieces, extents, block))


def at(*box: range) -> tuple[slice, ...]:
    return tuple([slice(part.start, part.stop, part.step) for part in box])


def widened(dtype: DType) -> DType:
    return np.promote_types(dtype, FLOAT64)


def add_up(parts: Iterable[np.ndarray]) -> np.ndarray | None:
    """The sum of scratch arrays, which it may overwrite, or None if there are none. A long sum is kept in float64."""
    total = None
    for count, part in enumerate(parts):
        if total is None:
            total = part
            continue
        if count == SHORT_SUM:
            total = total.astype(widened(total.dtype), copy=False)
        total += part
    return total
