"""The six convolutions. Each is a part of the full convolution of two arrays, which `sums` computes."""

import operator
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from gpuconv.arguments.promotion import inexact, promote
from gpuconv.dispatch.isolation import quiet
from gpuconv.geometry.dtypes import FLOAT32, Array, DType, is_inexact
from gpuconv.geometry.window import Shape
from gpuconv.signal import arrays
from gpuconv.signal.sums import Part, sums

_NAMES = ("in1", "in2")
_BOUNDARIES = {
    **dict.fromkeys(("fill", "pad"), "zeros"),
    **dict.fromkeys(("wrap", "circular"), "circular"),
    **dict.fromkeys(("symm", "symmetric"), "symmetric"),
}


def _check_mode(mode: Any) -> None:
    if not isinstance(mode, str) or mode not in ("valid", "same", "full"):
        raise ValueError(f"acceptable mode flags are 'valid', 'same', or 'full', not mode={mode!r}")


def _check_ranks(in1: Array, in2: Array) -> None:
    if in1.ndim != in2.ndim:
        raise ValueError(
            f"in1 and in2 should have the same dimensionality, but have shapes {in1.shape} and {in2.shape}"
        )


@lru_cache(maxsize=256)
def _result_type(first: DType, second: DType) -> DType:
    return promote(first, second) if is_inexact(first) or is_inexact(second) else np.promote_types(first, second)


@lru_cache(maxsize=256)
def _part(first: Shape, second: Shape, mode: str, axes: Shape | None = None, late: bool = False) -> Part:
    """Along any but `axes`, the arrays only broadcast. A `late` "same" result is centred the other way."""
    summed = range(len(first)) if axes is None else axes
    if mode == "valid" and len({first[i] > second[i] for i in summed if first[i] != second[i]}) > 1:
        raise ValueError(
            "For 'valid' mode, one must be at least as large as the other in every dimension, but in1 and in2 have "
            f"shapes {first} and {second}"
        )
    box: list[range | None] = []
    for i, (n, k) in enumerate(zip(first, second)):
        if i not in summed and min(n, k) > 1:
            if n != k:
                raise ValueError(f"incompatible shapes for in1 and in2: {first} and {second}, on axis {i}")
            box.append(None)
        elif mode == "same":
            box.append(range(start := (k - 1 + late) // 2, start + n))
        else:
            box.append(range(n + k - 1) if mode == "full" else range(min(n, k) - 1, max(n, k)))
    return tuple(box)


def _reversed(array: Array) -> Array:
    return array[(slice(None, None, -1),) * array.ndim] if array.ndim else array


def _conjugate(array: Array) -> Array:
    return arrays.library(array).asarray(array.conj()) if array.dtype.kind == "c" else array


def _convolve(correlating: bool, mode: str, method: str, in1: Array, in2: Array) -> Array:
    _check_ranks(in1, in2)
    _check_mode(mode)
    if not isinstance(method, str) or method not in ("auto", "direct", "fft"):
        raise ValueError(f"method must be 'auto', 'direct' or 'fft', not {method!r}")
    if not (in1.size and in2.size):
        raise ValueError(f"in1 and in2 cannot be empty, but have shapes {in1.shape} and {in2.shape}")
    kernel = _reversed(_conjugate(in2)) if correlating else in2
    return sums(in1, kernel, _part(in1.shape, in2.shape, mode), _result_type(in1.dtype, in2.dtype), method)


def convolve(in1: Array, in2: Array, mode: str = "full", method: str = "auto", *, backend: str | None = None) -> Array:
    """The convolution of two arrays with the same number of axes.

    `mode` is "full", "valid", or "same" for the middle part, of the shape of `in1`. `method` is "direct", "fft", or
    "auto" for the quicker. Integers come out exactly by any method, and wrap around as their dtype does.
    """
    return arrays.run(partial(_convolve, False, mode, method), _NAMES, in1, in2, backend)


def correlate(in1: Array, in2: Array, mode: str = "full", method: str = "auto", *, backend: str | None = None) -> Array:
    """The cross-correlation: `convolve` with `in2` reversed and conjugated."""
    return arrays.run(partial(_convolve, True, mode, method), _NAMES, in1, in2, backend)


@quiet
def _fill(fillvalue: Any, dtype: DType) -> Any:
    """As a Python number that `dtype` holds."""
    value = np.asarray(fillvalue.get() if hasattr(fillvalue, "get") else fillvalue)
    if value.size != 1:
        raise ValueError(f"`fillvalue` must be scalar or an array with one element, not {fillvalue!r}")
    try:
        return np.array(value.item(), dtype).item()
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"could not cast `fillvalue` directly to the output type {dtype}: {fillvalue!r}") from None


def _convolve2d(correlating: bool, mode: str, boundary: str, fillvalue: Any, in1: Array, in2: Array) -> Array:
    if not in1.ndim == in2.ndim == 2:
        raise ValueError(f"in1 and in2 must both be 2-D arrays, but have shapes {in1.shape} and {in2.shape}")
    _check_mode(mode)
    if not isinstance(boundary, str) or boundary not in _BOUNDARIES:
        raise ValueError(f"boundary must be one of {', '.join(map(repr, _BOUNDARIES))}, not {boundary!r}")
    dtype, padding = _result_type(in1.dtype, in2.dtype), _BOUNDARIES[boundary]
    fill = 0 if padding != "zeros" or (type(fillvalue) is int and not fillvalue) else _fill(fillvalue, dtype)
    if mode == "valid":
        padding, fill = "zeros", 0
    part = _part(in1.shape, in2.shape, mode, None, correlating)
    if not (in1.size and in2.size):
        if fill or padding != "zeros":
            raise ValueError(f"in1 and in2 have shapes {in1.shape} and {in2.shape}; an empty one needs a fill of 0")
        return arrays.library(in1).zeros([len(run or ()) for run in part], dtype)
    if correlating and mode == "valid" and in2.size > in1.size:
        in1, in2 = _conjugate(in1), _reversed(in2)  # SciPy conjugates the smaller array here
    elif correlating:
        in2 = _reversed(_conjugate(in2))
    return sums(in1, in2, part, dtype, "direct", padding, fill)


def convolve2d(
    in1: Array,
    in2: Array,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: Any = 0,
    *,
    backend: str | None = None,
) -> Array:
    """The convolution of two 2-D arrays, never by FFT.

    Beyond its edges `in1` reads `fillvalue`, or by `boundary` repeats ("wrap") or is mirrored ("symm").
    """
    return arrays.run(partial(_convolve2d, False, mode, boundary, fillvalue), _NAMES, in1, in2, backend)


def correlate2d(
    in1: Array,
    in2: Array,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: Any = 0,
    *,
    backend: str | None = None,
) -> Array:
    """The cross-correlation of two 2-D arrays, with the arguments of `convolve2d`."""
    return arrays.run(partial(_convolve2d, True, mode, boundary, fillvalue), _NAMES, in1, in2, backend)


def _axes(axes: Any, ndim: int) -> Sequence[int]:
    if axes is None:
        return range(ndim)
    try:
        given = [operator.index(axis) for axis in (axes if np.iterable(axes) else [axes])]
    except TypeError:
        raise ValueError(f"axes must be a scalar or iterable of integers, not {axes!r}") from None
    if not given:
        raise ValueError("when provided, axes cannot be empty")
    if not all(-ndim <= axis < ndim for axis in given):
        raise ValueError(f"axes exceeds dimensionality of input: {axes!r}, for {ndim} axes")
    if len(found := sorted({axis % ndim for axis in given})) < len(given):
        raise ValueError(f"all axes must be unique, not {axes!r}")
    return found


def _fftconvolve(mode: str, axes: Any, in1: Array, in2: Array) -> Array:
    _check_ranks(in1, in2)
    _check_mode(mode)
    if not (in1.size and in2.size):
        return arrays.library(in1).empty(0)
    summed = tuple([i for i in _axes(axes, in1.ndim) if in1.shape[i] > 1 and in2.shape[i] > 1])
    dtype = _result_type(in1.dtype, in2.dtype)
    if summed:  # SciPy's result has the type of its transforms
        dtype = promote(promote(inexact(in1.dtype), FLOAT32), inexact(in2.dtype))
    return sums(in1, in2, _part(in1.shape, in2.shape, mode, summed), dtype, "auto")


def fftconvolve(in1: Array, in2: Array, mode: str = "full", axes: Any = None, *, backend: str | None = None) -> Array:
    """The convolution along `axes`, by FFT in overlap-save tiles, or directly where that is quicker.

    Along the other axes the arrays broadcast. The result is floating, of at least 32 bits.
    """
    return arrays.run(partial(_fftconvolve, mode, axes), _NAMES, in1, in2, backend)


def oaconvolve(in1: Array, in2: Array, mode: str = "full", axes: Any = None, *, backend: str | None = None) -> Array:
    """The same as `fftconvolve`, which already works in tiles."""
    return fftconvolve(in1, in2, mode, axes, backend=backend)
