"""Scratch arrays, which come from this thread's `arena`."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from gpuconv.cpu.arena import CACHE_LINE as CACHE_LINE
from gpuconv.cpu.arena import aligned_bytes, current
from gpuconv.cpu.replay import assign, do
from gpuconv.geometry.boxes import dense_strides, slowest_first
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Shape, round_up


def empty(shape: Sequence[int], dtype: DType) -> np.ndarray:
    """In C order, and starting on a cache line."""
    size, arena = prod(shape) * dtype.itemsize, current.arena
    return np.ndarray(shape, dtype, aligned_bytes(size) if size < arena.smallest else arena.borrow(size))


def lasting(shape: Sequence[int], dtype: DType) -> np.ndarray:
    """Like `empty`, but outside the arena, for an array that outlives its call."""
    return np.ndarray(shape, dtype, aligned_bytes(prod(shape) * dtype.itemsize))


@lru_cache(maxsize=256)
def _strides_like(strides: Shape, shape: Shape, itemsize: int) -> Shape:
    return dense_strides(shape, slowest_first(strides)[0], itemsize)


def empty_like(array: np.ndarray, dtype: DType, shape: Shape | None = None) -> np.ndarray:
    """With its axes in the same order in memory as those of `array`."""
    shape, arena = shape or array.shape, current.arena
    size = prod(shape) * dtype.itemsize
    memory = np.empty(size, np.uint8) if size < arena.smallest else arena.borrow(size)
    return np.ndarray(shape, dtype, memory, 0, _strides_like(array.strides, shape, dtype.itemsize))


def filled(array: np.ndarray, value: Any = 0) -> np.ndarray:
    """Fills and returns `array`. Zeros go in as bytes, which is twice as quick."""
    do(np.ndarray.fill, array.reshape(-1).view(np.uint8) if value == 0 and array.flags.c_contiguous else array, value)
    return array


def zeros(shape: Sequence[int], dtype: DType) -> np.ndarray:
    return filled(empty(shape, dtype))


def as_type(array: np.ndarray, dtype: DType) -> np.ndarray:
    """`array` itself if it has this type, or else a converted copy."""
    return array if array.dtype == dtype else copy_of(array, dtype)


def copy_of(array: np.ndarray, dtype: DType | None = None) -> np.ndarray:
    copy = empty_like(array, array.dtype if dtype is None else dtype)
    assign(copy, array)
    return copy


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
