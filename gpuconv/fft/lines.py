"""NumPy's transforms along one axis. Each divides by the length."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from gpuconv.cpu import threads
from gpuconv.cpu.replay import do
from gpuconv.geometry.dtypes import DType

_Transform = Callable[[np.ndarray, Any, np.ndarray], object]  # of the lines, the factor and out

_COMPLEX: dict[str, DType] = {"f": np.dtype("c8"), "d": np.dtype("c16")}
_THREAD_CELLS = 1 << 17  # the fewest that repay a thread
_APPETITE = threads.Appetite()
_UFUNCS = getattr(np.fft, "_pocketfft_umath", None)


@lru_cache(maxsize=256)
def _transform(name: str, length: int, axis: int) -> _Transform:
    """The ufunc behind a function of `numpy.fft`, whose checks take as long as a small transform.

    That is not public, so the function itself serves if it is missing.
    """
    ufunc = getattr(_UFUNCS, f"rfft_n_{'odd' if length % 2 else 'even'}" if name == "rfft" else name, None)
    if isinstance(ufunc, np.ufunc) and ufunc.nin == 2:
        return partial(ufunc, axes=[(axis,), (), (axis,)])
    norm = "backward" if name.startswith("i") else "forward"  # with no factor, it takes float32 in double, slowly
    return lambda array, _, out: getattr(np.fft, name)(array, length, axis, norm, out)


def factor(length: int, dtype: DType) -> Any:
    """What a transform multiplies by."""
    return (np.float32 if dtype.char in "fF" else np.float64)(1 / length)


def _on_threads(transform: _Transform, axis: int, array: np.ndarray, scale: Any, out: np.ndarray) -> None:
    """Shares out the lines, if the problem was not split among the threads already."""
    if threads.count() == 1 or array.size == array.shape[axis]:
        transform(array, scale, out)
        return
    across = max((i for i in range(array.ndim) if i != axis % array.ndim), key=array.shape.__getitem__)
    count = min(threads.count(), array.size // _THREAD_CELLS, array.shape[across])
    parts = zip(np.array_split(array, count, across), np.array_split(out, count, across))
    threads.spread([partial(transform, some, scale, results) for some, results in parts], _APPETITE)


def _run(name: str, array: np.ndarray, axis: int, out: np.ndarray) -> None:
    length = max(array.shape[axis], out.shape[axis])
    if length > 1:  # the ufunc takes time for each axis
        array, axis, out = array.squeeze(), array.shape[axis:].count(1) + axis, out.squeeze()
    transform = _transform(name, length, axis)
    if array.size >= 2 * _THREAD_CELLS:
        transform = partial(_on_threads, transform, axis)
    do(transform, array, factor(length, out.dtype), out)


def spectrum_of(array: np.ndarray, axis: int) -> tuple[list[int], DType]:
    """Its shape and dtype. A real array gives the first half."""
    shape = list(array.shape)
    if array.dtype.kind == "c":
        return shape, array.dtype
    shape[axis] = shape[axis] // 2 + 1
    return shape, _COMPLEX[array.dtype.char]


def forward(array: np.ndarray, axis: int, out: np.ndarray) -> np.ndarray:
    _run("fft" if array.dtype.kind == "c" else "rfft", array, axis, out)
    return out


def inverse(array: np.ndarray, axis: int, out: np.ndarray) -> np.ndarray:
    _run("ifft" if out.dtype.kind == "c" else "irfft", array, axis, out)
    return out
