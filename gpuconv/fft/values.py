"""Keeping a transform from spreading what it must not: NaN, infinity and overflow.

The sums are taken over the finite values alone, scaled by a power of two if they are extreme. The GPU adds the other
terms in `repair`, and the host those of NaNs in `nans`. For infinities the host takes two more convolutions, of small
integers: how many of a sum's terms are not finite, and by how many those that are +inf outnumber those that are -inf.
The sum is infinite if the two agree, and otherwise NaN.
"""

from collections.abc import Callable
from enum import Enum, auto
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpuconv.cpu.blocks import at
from gpuconv.cpu.replay import holds
from gpuconv.fft import tiling
from gpuconv.fft.library import Library
from gpuconv.geometry.boxes import boxes
from gpuconv.geometry.dtypes import Array, DType, is_inexact

_SMALL_BYTES = 1 << 19  # that may be copied to test them
_LONG_ROW = 16
_SAFE_EXPONENT = 30  # two such factors, and a sum over any tile and kernel, stay well within float32's range


class Code(Enum):
    """What is transformed in place of a cell. The GPU needs only the first."""

    finite = auto()
    one = auto()
    is_finite = auto()
    is_not_finite = auto()
    sign = auto()
    finite_sign = auto()
    infinite_sign = auto()


def _sign(x: np.ndarray) -> np.ndarray:
    return (x > 0).astype("i1") - (x < 0)


_ON_HOST: dict[Code, Callable[[np.ndarray], Any]] = {
    Code.finite: lambda x: np.where(np.isfinite(x), x, x.dtype.type(0)),
    Code.one: lambda x: 1,
    Code.is_finite: np.isfinite,
    Code.is_not_finite: lambda x: ~np.isfinite(x),
    Code.sign: _sign,
    Code.finite_sign: lambda x: _sign(x) * np.isfinite(x),
    Code.infinite_sign: lambda x: _sign(x) * np.isinf(x),
}


def encode(code: Code, dtype: DType, cells: np.ndarray, out: np.ndarray) -> None:
    """The cells are first converted to `dtype`, in which they may overflow."""
    out[...] = _ON_HOST[code](cells.astype(dtype, copy=False))


def parts(array: Array) -> list[Array]:
    return [array.real, array.imag] if array.dtype.kind == "c" else [array]


class Survey(NamedTuple):
    """What an operand may hold. Asking a GPU would make the host wait for it, so there it may hold anything."""

    shifts: Array | None  # for each index of the first two axes, the power of two that is taken out
    non_finite: bool
    infinite: bool

    def part(self, *index: slice) -> "Survey":
        return self if self.shifts is None else self._replace(shifts=self.shifts[index])

    @property
    def swapped(self) -> "Survey":
        return self if self.shifts is None else self._replace(shifts=self.shifts.T)


_ORDINARY = Survey(None, False, False)


def _is_ordinary(array: np.ndarray, dtype: DType) -> bool:
    """The quick test, which most pass: each plane's sum of squares is finite, and neither huge nor tiny."""
    least, most = array.size / prod(array.shape[:2]) / 4.0**_SAFE_EXPONENT, 4.0**_SAFE_EXPONENT
    if array.shape[:2] == (1, 1) and array.nbytes <= _SMALL_BYTES:
        run = array.astype(dtype, copy=False).ravel("K")
        return bool(least < np.vdot(run, run).real < most)
    if array.dtype.char not in "fdFD" or not (array.dtype.isnative and array.flags.aligned):
        return False
    # BLAS takes a row only forwards.
    rows = array[:, :, *[slice(None, None, 1 if step > 0 else -1) for step in array.strides[2:]]]
    rows = rows.swapaxes(-1, min(range(2, rows.ndim), key=lambda i: (rows.shape[i] < _LONG_ROW, rows.strides[i])))
    if rows.size // rows.shape[-1] * rows.itemsize > _SMALL_BYTES:
        return False
    squares = np.vecdot(rows, rows).real.reshape(*rows.shape[:2], -1).sum(2)
    return bool(least < squares.min() and squares.max() < most)


def _peaks(part: np.ndarray) -> tuple[np.ndarray, bool, bool]:
    """Each plane's largest finite magnitude, whether any value is not finite, and whether any is infinite."""
    others = tuple(range(2, part.ndim))
    peaks = np.fmax(np.fmax.reduce(part, others, initial=0), -np.fmin.reduce(part, others, initial=0))
    if np.isfinite(peaks).all():
        return peaks, bool(np.isnan(part).any()), False
    return abs(_ON_HOST[Code.finite](part)).max(others), True, True


def survey(library: Library, array: Array, dtype: DType) -> Survey:
    is_moderate = not is_inexact(array.dtype) and (array.itemsize < 4 or dtype.char in "dD")
    if is_moderate or (library.on_host and holds(_is_ordinary, array, dtype)):
        return _ORDINARY
    if library.kernels:
        return Survey(library.kernels.shifts(array, dtype, _SAFE_EXPONENT), True, True)
    peaks, non_finite, infinite = np.zeros(array.shape[:2], dtype.char.lower()), False, False
    for box in boxes(array.shape, max(tiling.TILE_BYTES // 32 // dtype.itemsize, 1)):
        for part in parts(array[at(*box)].astype(dtype, "C", copy=False)):
            peak, *found = _peaks(part)
            non_finite, infinite = non_finite or found[0], infinite or found[1]
            np.maximum(peaks[at(*box[:2])], peak, out=peaks[at(*box[:2])])
    exponents = np.frexp(peaks)[1]
    shifts = exponents - exponents.clip(-_SAFE_EXPONENT, _SAFE_EXPONENT)
    return Survey(shifts if shifts.any() else None, non_finite, infinite and dtype.kind != "c")


def scale(library: Library, array: Array, shifts: Array, sign: int) -> None:
    """Multiplies by 2 ** (sign * shifts), in place. `shifts` go with the leading axes."""
    if library.kernels:
        library.kernels.scale(array, shifts, sign)
        return
    for part in parts(array):
        np.ldexp(part, sign * shifts.reshape(*shifts.shape, *[1] * (array.ndim - shifts.ndim)), out=part)


def counting_codes(x: Survey, w: Survey) -> list[list[tuple[Code, Code]]]:
    """The pairs whose convolutions add up to the count of terms that are not finite, and those for their balance."""
    counts = [(Code.is_not_finite, Code.one, x.non_finite), (Code.is_finite, Code.is_not_finite, w.non_finite)]
    balances = [(Code.infinite_sign, Code.sign, x.infinite), (Code.finite_sign, Code.infinite_sign, w.infinite)]
    return [[(of_x, of_w) for of_x, of_w, needed in pairs if needed] for pairs in (counts, balances)]


def nan_of(dtype: DType) -> Any:
    """A complex one is NaN in both parts."""
    return dtype.type(complex("nan+nanj") if dtype.kind == "c" else float("nan"))


def restore(sums: np.ndarray, count: Array, balance: np.ndarray | None) -> None:
    """Both are integers but for their rounding errors."""
    np.copyto(sums, nan_of(sums.dtype), where=(reached := count > 0.5))
    if balance is not None:
        np.copyto(sums, float("inf"), where=reached & (count - balance < 0.5))
        np.copyto(sums, -float("inf"), where=reached & (count + balance < 0.5))
