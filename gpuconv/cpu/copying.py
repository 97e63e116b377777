"""Copies that beat NumPy's own on short rows, and scratch that suits BLAS."""

from functools import lru_cache
from math import prod

import numpy as np

from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Shape

LINE_BYTES = 64
_FEW_ROWS, _LONG_ROW = 256, 1024


@lru_cache(maxsize=256)
def _opaque(size: int) -> DType:
    return np.dtype((np.void, size))


def by_rows(target: np.ndarray, source: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Views in which a contiguous row is one element, if both have such rows. That halves the cost per row."""
    item, length = target.itemsize, target.shape[-1]
    short_and_many = length < _LONG_ROW and _FEW_ROWS * length < target.size
    alike = target.dtype == source.dtype and source.shape[-1] == length
    if short_and_many and alike and target.strides[-1] == source.strides[-1] == item:
        row = _opaque(length * item)
        return target.view(row), source.view(row)
    return target, source


def copy(target: np.ndarray, source: np.ndarray) -> None:
    target, source = by_rows(target, source)
    target[...] = source


def aligned(shape: Shape, dtype: DType) -> np.ndarray:
    """Uninitialised, and starting on a cache line."""
    memory = np.empty(prod(shape) * dtype.itemsize + LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % LINE_BYTES)
