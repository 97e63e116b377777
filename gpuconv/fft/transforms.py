"""A tile's transform on NumPy, one axis at a time.

NumPy makes a new plan for each run of evenly spaced lines, and takes four lines of a run at once. So each axis is first
or last in memory when its turn comes, which makes one run of all its lines, and its transform moves it to the end. The
zeros of an axis are added, and its unwanted results dropped, while it is first, and the other axes never go over them.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from gpuconv.cpu import scratch
from gpuconv.cpu.replay import do
from gpuconv.fft import folded, lines
from gpuconv.fft.tiling import Cut, Tiling
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Shape

Places = Sequence[slice | None]  # for each axis whose zeros are yet to be added, where its cells go

_FILLED_WHOLE = 1 << 15  # bytes, up to which that is quicker than filling two margins


class _Step(NamedTuple):
    axis: int  # from the end
    cut: Cut
    before: Shape  # the axes in the order of memory, likewise from the end
    after: Shape


@lru_cache(maxsize=256)
def _steps(tiling: Tiling, ndim: int) -> list[_Step]:
    first = [axis for axis in tiling.axes if axis != -1]
    order, steps = (*first, *[axis for axis in range(-ndim, 0) if axis not in first]), []
    for axis in tiling.axes:
        stays = axis == tiling.axes[-1] and prod(tiling.planes) == 1  # with no planes to keep apart, it works in place
        after = order if stays else (*[other for other in order if other != axis], axis)
        steps.append(_Step(axis, tiling.cuts[axis], order, order := after))
    return steps


def _along(array: np.ndarray, axis: int, cells: slice) -> np.ndarray:
    return array[(..., cells) + (slice(None),) * (-1 - axis)]


@cache
def _undone(order: Shape) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _empty(shape: Sequence[int], dtype: DType, order: Shape) -> np.ndarray:
    return scratch.empty([shape[axis] for axis in order], dtype).transpose(_undone(order))


def _zero(array: np.ndarray, order: Shape) -> None:
    if array.size:
        scratch.filled(array.transpose(order))


def _padded(
    shape: Sequence[int], dtype: DType, step: _Step, places: Places, is_full: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """The input of a step, and the part of it that is not zeros. That is zeros too, unless it `is_full`."""
    shape, place = list(shape), places[step.axis]
    shape[step.axis] = step.cut.length if place else shape[step.axis]
    array = _empty(shape, dtype, step.before)
    if not is_full or (place and (place.step not in (None, 1) or step.axis == -1 or array.nbytes <= _FILLED_WHOLE)):
        _zero(array, step.before)
    elif place:
        for margin in (slice(place.start), slice(place.stop, None)):
            _zero(_along(array, step.axis, margin), step.before)
    return array, _along(array, step.axis, place) if place else array


def tile(shape: Shape, dtype: DType, tiling: Tiling, places: Places, is_full: bool) -> tuple[np.ndarray, np.ndarray]:
    """An array for `forward`, and the part of it that takes the cells."""
    if tiling.axes:
        return _padded(shape, dtype, _steps(tiling, len(shape))[0], places, is_full)
    array = (scratch.empty if is_full else scratch.zeros)(shape, dtype)
    return array, array


def forward(
    array: np.ndarray, tiling: Tiling, places: Places, overwrite: bool = True, correlating: bool = False
) -> np.ndarray:
    """If `correlating`, the inverse transform, with the forward one's layout. Complex lines to fold come conjugated."""
    for step, following in zip(steps := _steps(tiling, array.ndim), [*steps[1:], None]):
        is_complex, is_padded = array.dtype.kind == "c", following and places[following.axis]
        if tiling.columns:
            array = out = folded.forward(array, tiling.columns, overwrite)
        else:
            if is_complex and overwrite and step.before == step.after and not is_padded:
                whole = out = array
            elif following:
                whole, out = _padded(*lines.spectrum_of(array, step.axis), following, places)
            else:
                whole = out = _empty(*lines.spectrum_of(array, step.axis), step.after)
            (lines.inverse if correlating and is_complex else lines.forward)(array, step.axis, out)
            array = whole
        if correlating and (tiling.columns or not is_complex):
            do(np.conjugate, out, out)
    return array


def inverse(spectrum: np.ndarray, tiling: Tiling, dtype: DType) -> np.ndarray:
    for step in reversed(_steps(tiling, len(tiling.cuts) + 4)):
        is_halved, cut = dtype.kind != "c" and step.axis == tiling.axes[0], step.cut
        if tiling.columns:
            spectrum = folded.inverse(spectrum, cut.length, dtype)
        elif step.before == step.after and not is_halved:
            lines.inverse(spectrum, step.axis, spectrum)
        else:
            shape = list(spectrum.shape)
            shape[step.axis] = cut.length
            spectrum = lines.inverse(
                spectrum, step.axis, _empty(shape, dtype if is_halved else spectrum.dtype, step.before)
            )
        spectrum = _along(spectrum, step.axis, cut.results)
    return spectrum
