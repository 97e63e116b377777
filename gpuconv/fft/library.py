"""What differs between NumPy and CuPy."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuconv.cpu import scratch, threads
from gpuconv.cpu.conv.operands import Output
from gpuconv.cpu.replay import do
from gpuconv.geometry.dtypes import Array, DType

_COMPLEX: dict[str, DType] = {"f": np.dtype("c8"), "d": np.dtype("c16")}
_REAL: dict[str, DType] = {"F": np.dtype("f4"), "D": np.dtype("f8")}
_THREAD_CELLS = 1 << 17  # the fewest that repay a thread
_APPETITE = threads.Appetite()


def _on_threads(
    transform: Callable[..., Array], array: Array, length: int | None, axis: int, norm: str | None, out: Array
) -> None:
    """Shares out the lines, if the problem was not split among the threads already."""
    if array.size < 2 * _THREAD_CELLS or threads.count() == 1 or array.size == array.shape[axis]:
        transform(array, length, axis, norm, out)
        return
    across = max((i for i in range(array.ndim) if i != axis % array.ndim), key=array.shape.__getitem__)
    count = min(threads.count(), array.size // _THREAD_CELLS, array.shape[across])
    parts = zip(np.array_split(array, count, across), np.array_split(out, count, across))
    threads.spread([partial(transform, some, length, axis, norm, results) for some, results in parts], _APPETITE)


class Kernels(NamedTuple):
    """What the GPU does in its own way; see `values`."""

    clean: Callable[[Array, Array, Array], object]  # of the cells, a flag to set for any that are dropped, and out
    shifts: Callable[[Array, DType, int], Array]  # of an operand, the sums' dtype and the largest safe exponent
    scale: Callable[[Array, Array, int], None]
    repair: Callable[..., None]


class Library(NamedTuple):
    xp: Any  # numpy or cupy
    output: type[Output]  # adds the bias and residual, and applies the activation
    on_host: bool  # so a branch on the data waits for nothing, and a transform can overwrite its input
    kernels: Kernels | None = None

    def empty(self, shape: Sequence[int], dtype: DType) -> Array:
        return scratch.empty(shape, dtype) if self.on_host else self.xp.empty(shape, dtype)

    def zeros(self, shape: Sequence[int], dtype: DType) -> Array:
        return scratch.zeros(shape, dtype) if self.on_host else self.xp.zeros(shape, dtype)

    def gain(self, cells: float) -> float:
        """What two transforms of so many cells and the inverse of their product must be multiplied by."""
        return cells**2 if self.on_host else 1 / cells

    def forward(self, array: Array, axis: int, overwrite: bool = True) -> Array:
        """On the host it is divided by the length: with no factor, NumPy takes float32 in double precision, slowly.

        A real array gives the first half of its spectrum, and cannot be overwritten.
        """
        is_real = array.dtype.kind != "c"
        transform = self.xp.fft.rfft if is_real else self.xp.fft.fft
        if not self.on_host:
            return transform(array, None, axis)
        if is_real:
            out = self._like(array, axis, array.shape[axis] // 2 + 1, _COMPLEX[array.dtype.char])
        else:
            out = array if overwrite else self.empty(array.shape, array.dtype)
        do(_on_threads, transform, array, None, axis, "forward", out)
        return out

    def inverse(self, array: Array, axis: int, real_length: int | None = None) -> Array:
        """Divided like `forward`. It may overwrite `array`, which is half a spectrum if there is a `real_length`."""
        transform = self.xp.fft.irfft if real_length else self.xp.fft.ifft
        if not self.on_host:
            return transform(array, real_length, axis, "forward")  # which spares it a pass to divide
        out = self._like(array, axis, real_length, _REAL[array.dtype.char]) if real_length else array
        do(_on_threads, transform, array, real_length, axis, None, out)
        return out

    def _like(self, array: Array, axis: int, length: int, dtype: DType) -> Array:
        shape = list(array.shape)
        shape[axis] = length
        return self.empty(shape, dtype)


HOST = Library(np, Output, on_host=True)
