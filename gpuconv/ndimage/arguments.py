"""Reads modes, origins, axes and dtypes. A bad one gets the type of error that SciPy gives it."""

import operator
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.filters import Chain, Reach, Stage
from gpuconv.geometry.problems import Reduction
from gpuconv.geometry.window import Padding

Axes = int | Sequence[int] | None
Ints = int | Sequence[int]
Modes = str | Sequence[str]

_MODES = {
    "reflect": Padding.symmetric,
    "mirror": Padding.reflect,
    "nearest": Padding.replicate,
    "wrap": Padding.circular,
    "constant": Padding.zeros,
    "grid-mirror": Padding.symmetric,
    "grid-wrap": Padding.circular,
    "grid-constant": Padding.zeros,
}


class Passes(NamedTuple):
    """What a function makes of its own arguments; see `geometry.filters.Filter`."""

    chains: tuple[Chain, ...]
    magnitude: bool = False


def in_turn(stages: Iterable[Stage]) -> Passes:
    return Passes((tuple(stages),))


def is_sequence(value: Any) -> bool:
    return not isinstance(value, str) and np.iterable(value)


def per_axis(name: str, value: Any, count: int) -> list[Any]:
    values = list(value) if is_sequence(value) else [value] * count
    if len(values) != count:
        raise RuntimeError(f"{name} has {len(values)} entries; give one value, or one for each of the {count} axes")
    return values


def chosen_axes(axes: Any, ndim: int) -> list[int]:
    if axes is None:
        return list(range(ndim))
    if not (np.isscalar(axes) or is_sequence(axes)):
        raise ValueError(f"axes must be None, an integer or a sequence of integers, not {axes!r}")
    found = [operator.index(axis) for axis in (axes if is_sequence(axes) else [axes])]
    if not all(-ndim <= axis < ndim for axis in found):
        raise np.exceptions.AxisError(f"axes={axes} is out of range for an input of {ndim} axes")
    if len({axis % ndim for axis in found}) < len(found):
        raise ValueError(f"axes must be unique, but axes={axes} names one twice")
    return [axis % ndim for axis in found]


def reach(taps: int, origin: Any, mode: Any, flipped: bool = False) -> Reach:
    """`flipped` is for a convolution, whose window is the mirror image of a correlation's."""
    before = taps // 2 + operator.index(origin)
    if not 0 <= before < taps:
        raise ValueError(
            f"origin={origin} lies outside {taps} taps; it may be from {-(taps // 2)} to {(taps - 1) // 2}"
        )
    if not (isinstance(mode, str) and mode in _MODES):
        raise RuntimeError(f"mode must be one of {', '.join(map(repr, _MODES))}, not {mode!r}")
    return Reach(taps, taps - 1 - before if flipped else before, _MODES[mode]) if taps > 1 else Reach()


def along(ndim: int, axis: Any, window: Reach, weights: Array = None, reduction: Reduction | None = None) -> Stage:
    """A stage that moves along one axis."""
    axis = normalize_axis_index(axis, ndim)
    windows = tuple(window if i == axis else Reach() for i in range(ndim))
    return Stage(windows, None if weights is None else weights.reshape([each.taps for each in windows]), reduction)


def fill_value(cval: Any, dtype: DType, result: DType) -> complex:
    if np.iscomplexobj(cval) and dtype.kind != "c":
        raise (ValueError if result.kind == "c" else TypeError)(f"cval={cval} is complex, but the input is {dtype}")
    if isinstance(cval, str | bytes | tuple) or cval is None:
        raise TypeError(f"cval must be a number, not {cval!r}")
    return complex(cval) if np.iscomplexobj(cval) else float(cval)


def check_dtype(name: str, dtype: DType) -> None:
    if not (dtype.kind in "biu" or dtype.char in "fdFD"):
        raise NotImplementedError(
            f"{name} has dtype {dtype}; use bool, an integer type, float32, float64, complex64 or complex128"
        )


def result_dtype(dtype: DType, output: Any, is_array: bool, is_complex: bool) -> DType:
    """Of an input of `dtype`. `output` is None, or the dtype that was asked for, or that of the array to fill."""
    check_dtype("input", dtype)
    result = dtype if output is None else np.dtype(output)
    if is_complex and result.kind != "c":
        if is_array or isinstance(output, str):
            raise RuntimeError(f"output is {result}, but the result is complex")
        if output is not None:
            warnings.warn(f"the result is complex, so output={result} is made complex too", stacklevel=4)
        result = np.promote_types(result, np.complex64)
    elif result.kind == "c" and not is_complex:
        raise RuntimeError(f"output is {result}, but the result is real")
    check_dtype("output", result)
    return np.dtype(result.type)
