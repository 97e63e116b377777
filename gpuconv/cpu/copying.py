"""Copies that beat NumPy's own on short rows and on transpositions."""

import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpuconv.cpu import halves, scratch
from gpuconv.cpu.blocks import Slices
from gpuconv.cpu.replay import assign, do
from gpuconv.cpu.scratch import CACHE_LINE
from gpuconv.geometry.dtypes import DType

Action = Callable[[Slices], object]  # does one thing for the block at these slices of the leading axes

_ALIASING_BYTES = 512  # a transposition that reads at multiples of this uses only a sliver of the cache
_CACHED_ROWS = 48  # so few stay in cache even then
_MANY = 1 << 16  # elements, that repay a look at how best to copy them
_SHORT_ROW, _PAIRED_ROW = 4, 24
_CAST_ROW = 32  # elements, from which the several passes of `halves` pay
_FEW_ROWS, _LONG_ROW = 256, 1024  # treating a row as one element pays only for many rows, and short ones
_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)
_CASTS: dict[tuple[DType, DType], Callable[..., None]] = {
    (_HALF, _SINGLE): halves.widen,
    (_SINGLE, _HALF): halves.narrow,
}


@lru_cache(maxsize=256)
def _opaque(size: int) -> DType:
    return np.dtype((np.void, size))


def _rows(target: np.ndarray, source: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    item, length = target.itemsize, target.shape[-1]
    if length and target.dtype == source.dtype and target.strides[-1] == source.strides[-1] == item:
        row = _opaque(length * item)
        return target.view(row), source.view(row)
    return None


def by_rows(target: np.ndarray, source: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Views in which a contiguous row is one element, if both have such rows. That halves the cost per row."""
    length = target.shape[-1]
    return (length < _LONG_ROW and _FEW_ROWS * length < target.size and _rows(target, source)) or (target, source)


def _staggered(source: np.ndarray, axis: int) -> np.ndarray:
    """A copy in the same memory order, whose steps along `axis` fall in different sets of the cache."""
    order = sorted(range(source.ndim), key=lambda i: -abs(source.strides[i]))
    ordered = source.transpose(order)
    inner = prod(ordered.shape[order.index(axis) + 1 :])
    apart = scratch.empty((source.size // inner, inner | 1), source.dtype)[:, :inner].reshape(ordered.shape)
    assign(*by_rows(apart, ordered))
    return apart.transpose(np.argsort(order))


def _every_other(target: np.ndarray, source: np.ndarray) -> None:
    """Takes the low half of each pair of elements, in a cast that NumPy vectorises. The last has no other half."""
    item, head = source.itemsize, source[..., :-1]
    pairs = as_strided(head.view(f"u{item}"), (*head.shape, 2), (*head.strides, item)).view(f"u{2 * item}")[..., 0]
    assign(target[..., :-1].view(f"u{item}"), pairs)
    assign(target[..., -1], source[..., -1])


def _copy_many(target: np.ndarray, source: np.ndarray) -> None:
    item, length, step = target.itemsize, target.shape[-1], source.strides[-1]
    narrowing = step == 2 * item <= 8 and target.dtype == source.dtype and sys.byteorder == "little"
    if target.strides[-1] != item or step == item:
        assign(*by_rows(target, source))
    elif 1 < length <= _SHORT_ROW and target.shape[-2] > 2 * _SHORT_ROW:
        for i in range(length):  # or NumPy would start its inner loop anew for each row
            copy(target[..., i], source[..., i])
    elif narrowing and length >= _PAIRED_ROW:
        _every_other(target, source)
    else:
        assign(target, source)


def _has_long_rows(array: np.ndarray) -> bool:
    return array.size >= _FEW_ROWS * CACHE_LINE and array.shape[-1] >= _CAST_ROW and abs(array.strides[-1]) < CACHE_LINE


def copy(target: np.ndarray, source: np.ndarray) -> None:
    """Both have the same shape. A transposition that would thrash the cache goes by way of a staggered copy."""
    if (cast := _CASTS.get((source.dtype, target.dtype))) and _has_long_rows(target) and _has_long_rows(source):
        do(cast, target, source)
        return
    if source.size > _FEW_ROWS * CACHE_LINE and abs(source.strides[-1]) + abs(target.strides[-1]) >= CACHE_LINE:
        inner = min(range(target.ndim), key=lambda i: (target.shape[i] == 1, abs(target.strides[i])))
        if (
            target.shape[inner] > _CACHED_ROWS
            and source.strides[inner]
            and source.strides[inner] % _ALIASING_BYTES == 0
        ):
            source = _staggered(source, inner)
    if source.size >= _MANY:
        _copy_many(target, source)
    else:
        assign(*by_rows(target, source))


def contiguous(array: np.ndarray) -> np.ndarray:
    """`array` itself if it is in C order, or else such a copy in scratch."""
    if array.flags.c_contiguous:
        return array
    copy(packed := scratch.empty(array.shape, array.dtype), array)
    return packed


def reader(target: np.ndarray, source: np.ndarray) -> Action:
    """`copy(target, source[key])`, with less Python for each block."""
    if rows := _rows(target, source):
        to, of = rows
        return lambda key: assign(to, of[key])
    return lambda key: copy(target, source[key])


def writer(target: np.ndarray, source: np.ndarray) -> Action:
    """Likewise `copy(target[key], source)`."""
    if rows := _rows(target, source):
        to, of = rows
        return lambda key: assign(to[key], of)
    return lambda key: copy(target[key], source)


def in_turn(actions: Sequence[Action]) -> Action:
    def all_of_them(key: Slices) -> None:
        for action in actions:
            action(key)

    return actions[0] if len(actions) == 1 else all_of_them
