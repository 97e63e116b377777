"""What differs between NumPy and CuPy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuconv.cpu import scratch
from gpuconv.cpu.conv.operands import Output
from gpuconv.geometry.dtypes import Array, DType


class Library(NamedTuple):
    xp: Any  # numpy or cupy
    output: type[Output]  # adds the bias and residual, and applies the activation
    on_host: bool  # so a branch on the data waits for nothing, and a transform can overwrite its input

    def empty(self, shape: Sequence[int], dtype: DType) -> Array:
        return scratch.empty(shape, dtype) if self.on_host else self.xp.empty(shape, dtype)

    def zeros(self, shape: Sequence[int], dtype: DType) -> Array:
        return scratch.zeros(shape, dtype) if self.on_host else self.xp.zeros(shape, dtype)

    def transform(self, array: Array, axis: int, *, inverse: bool, overwrite: bool = True) -> Array:
        """Divided by the length in either direction: with no factor, NumPy takes float32 in double precision, slowly.

        A real array gives the first half of its spectrum, and cannot be overwritten.
        """
        fft, is_real = self.xp.fft, array.dtype.kind != "c"
        options: dict[str, Any] = {"axis": axis, "norm": "backward" if inverse and not is_real else "forward"}
        if self.on_host and is_real:
            options["out"] = self._like(array, axis, array.shape[axis] // 2 + 1, np.promote_types(array.dtype, "c8"))
        elif self.on_host:
            options["out"] = array if overwrite else self.empty(array.shape, array.dtype)
        if not is_real:
            return (fft.ifft if inverse else fft.fft)(array, **options)
        half = fft.rfft(array, **options)
        return self.xp.conjugate(half, out=half) if inverse else half

    def to_real(self, half: Array, axis: int, length: int) -> Array:
        options = {"out": self._like(half, axis, length, half.real.dtype)} if self.on_host else {}
        return self.xp.fft.irfft(half, length, axis, **options)

    def _like(self, array: Array, axis: int, length: int, dtype: DType) -> Array:
        shape = list(array.shape)
        shape[axis] = length
        return self.empty(shape, dtype)


HOST = Library(np, Output, on_host=True)
