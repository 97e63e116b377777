"""Scratch arrays, cut from an arena that each thread keeps between calls.

`malloc` hands large freed blocks back to the system, and faulting them in again can take longer than the work done in
them. An array's part of the arena is free again once no view of it is left, so there is nothing to release, even after
an exception. Threads share nothing, and a forked child gets its own copy.
"""

import threading
import weakref
from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from gpuconv.geometry.boxes import dense_strides, slowest_first
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Shape, round_up

CACHE_LINE = 64  # bytes, which is also the size of BLAS's widest vector
ARENA_BYTES = 1 << 25  # address space: only the pages that calls have used take memory
_ARENA_STEP = 1 << 20
_SMALL_BYTES = 1 << 15  # `malloc` reuses blocks below this size by itself


def _aligned_bytes(size: int) -> np.ndarray:
    memory = np.empty(size + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :]


class _Arena(threading.local):
    memory: memoryview | None = None
    capacity = ARENA_BYTES
    peak = 0  # bytes, with those that did not fit
    loans: Sequence[tuple[int, int, weakref.ref[np.ndarray]]] = ()  # (start, end, the array), by start

    def borrow(self, size: int) -> np.ndarray:
        """The first gap that is large enough, or else new memory."""
        loans, start, index = [loan for loan in self.loans if loan[2]() is not None], 0, 0
        while index < len(loans) and loans[index][0] < start + size:
            start, index = loans[index][1], index + 1
        if start + size > self.peak:
            self.peak = start + size
        if start + size > self.capacity:
            return _aligned_bytes(size)
        self.memory = self.memory or _aligned_bytes(self.capacity).data
        # An array over a memoryview is the `base` of all its views, so it lives as long as any of them.
        array = np.frombuffer(self.memory, np.uint8, size, start)
        loans.insert(index, (start, start + round_up(size, CACHE_LINE), weakref.ref(array)))
        self.loans = loans
        return array


_arena = _Arena()


def take_peak() -> int:
    """About the most bytes that this thread has held since it last asked."""
    peak, _arena.peak = _arena.peak, 0
    return peak


def reserve(size: int) -> None:
    """Gives this thread an arena that is only as large as it has needed, so that many threads take little."""
    size = min(round_up(size + 1, _ARENA_STEP), ARENA_BYTES)
    if _arena.memory is None or size > _arena.capacity:
        _arena.memory, _arena.capacity, _arena.loans = None, size, ()


def empty(shape: Sequence[int], dtype: DType) -> np.ndarray:
    """In C order, and starting on a cache line."""
    size = prod(shape) * dtype.itemsize
    return np.ndarray(shape, dtype, _aligned_bytes(size) if size < _SMALL_BYTES else _arena.borrow(size))


def lasting(shape: Sequence[int], dtype: DType) -> np.ndarray:
    """Like `empty`, but outside the arena, for an array that outlives its call."""
    return np.ndarray(shape, dtype, _aligned_bytes(prod(shape) * dtype.itemsize))


@lru_cache(maxsize=256)
def _strides_like(strides: Shape, shape: Shape, itemsize: int) -> Shape:
    return dense_strides(shape, slowest_first(strides)[0], itemsize)


def empty_like(array: np.ndarray, dtype: DType, shape: Shape | None = None) -> np.ndarray:
    """With its axes in the same order in memory as those of `array`."""
    shape = shape or array.shape
    if (size := prod(shape) * dtype.itemsize) < _SMALL_BYTES:
        return np.empty_like(array, dtype, shape=shape)
    return np.ndarray(shape, dtype, _arena.borrow(size), 0, _strides_like(array.strides, shape, dtype.itemsize))


def filled(array: np.ndarray, value: Any = 0) -> np.ndarray:
    """Fills and returns `array`. Zeros go in as bytes, which is twice as quick."""
    (array.reshape(-1).view(np.uint8) if value == 0 and array.flags.c_contiguous else array).fill(value)
    return array


def zeros(shape: Sequence[int], dtype: DType) -> np.ndarray:
    return filled(empty(shape, dtype))


def as_type(array: np.ndarray, dtype: DType) -> np.ndarray:
    """`array` itself if it has this type, or else a converted copy."""
    if array.dtype == dtype:
        return array
    converted = empty_like(array, dtype)
    converted[...] = array
    return converted


def strided_view(memory: np.ndarray, shape: Shape, steps: Sequence[int], start: int = 0) -> np.ndarray:
    """A view of a contiguous array. Steps and start count elements."""
    item = memory.itemsize
    return np.ndarray(shape, memory.dtype, memory, start * item, [step * item for step in steps])


def whole_vectors(length: int, dtype: DType) -> int:
    """`length` rounded up to fill whole cache lines, because BLAS is slow at partial vectors."""
    return round_up(length, CACHE_LINE // dtype.itemsize)


def unaliased_pitch(length: int, dtype: DType) -> int:
    """Room for a row in an odd number of cache lines, so that successive rows fall in different sets of the cache."""
    return whole_vectors(length, dtype) | CACHE_LINE // dtype.itemsize
