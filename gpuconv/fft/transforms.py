"""A tile's transform on NumPy, one axis at a time.

NumPy makes a new plan for each run of evenly spaced lines, and takes several lines of a run at once. So each axis is
first or last in memory when its turn comes, which makes one run of all its lines, and its transform moves it to the
end. A large tile has long runs anyway, and stays in one array. No transform goes over lines that are still all zeros,
or whose results are not wanted.
"""

from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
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

_LARGE_CELLS = 1 << 18
_ALIASING_BYTES, _CACHED_CELLS = 512, 32  # more cells than this, a multiple of that apart, evict each other
_LONG_RUN = 32  # lines, beside which a plan costs little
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
        # The last step serves only to set the planes apart for their products.
        stays = tiling.cells > _LARGE_CELLS or (axis == tiling.axes[-1] and prod(tiling.planes) == 1)
        after = order if stays else (*[other for other in order if other != axis], axis)
        steps.append(_Step(axis, tiling.cuts[axis], order, order := after))
    return steps


@lru_cache(maxsize=256)
def _layout(shape: Shape, itemsize: int, order: Shape, across: Shape) -> tuple[int, list[int]]:
    """The size and steps, in cells. Gaps keep a line along one of the axes `across` out of one set of the cache."""
    steps, size, gap = [0] * len(shape), 1, scratch.CACHE_LINE // itemsize
    for axis in reversed(order):
        is_aliased = axis in across and shape[axis] > _CACHED_CELLS and size * itemsize % _ALIASING_BYTES == 0
        if is_aliased and not 1 < size // shape[order[-1]] < _LONG_RUN:  # a gap ends a run
            size += gap
        if size > 1 and shape[axis] > 1:
            gap = size  # NumPy copies an array that it transforms in place, unless each step divides the next
        steps[axis], size = size, size * shape[axis]
    return size, steps


def _empty(shape: Sequence[int], dtype: DType, order: Shape, across: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The array and its memory."""
    size, steps = _layout(shape := tuple(shape), dtype.itemsize, order, across)
    return scratch.strided_view(memory := scratch.empty([size], dtype), shape, steps), memory


def _along(array: np.ndarray, axis: int, cells: slice) -> np.ndarray:
    return array[(..., cells) + (slice(None),) * (-1 - axis)]


def _occupied(array: np.ndarray, steps: list[_Step], places: Places) -> np.ndarray:
    """Without the zeros that these steps' axes have been given."""
    for axis, cut, *_ in steps:
        if (place := places[axis]) and array.shape[axis] == cut.length:
            array = _along(array, axis, place)
    return array


def _padded(shape: list[int], dtype: DType, steps: list[_Step], places: Places, is_full: bool = True) -> np.ndarray:
    """The input of these steps. Its `_occupied` part is zeros too, unless it `is_full`."""
    padded = [(axis, place) for axis, *_ in steps if (place := places[axis])]
    for axis, cut, *_ in steps:
        shape[axis] = cut.length if places[axis] else shape[axis]
    array, memory = _empty(shape, dtype, order := steps[0].before, tuple(step.axis for step in steps))
    if is_full and len(padded) == 1 and memory.nbytes > _FILLED_WHOLE:
        ((axis, place),) = padded
        if axis == order[0] and place.step in (None, 1):
            pitch = len(memory) // shape[axis]
            for margin in filter(len, (memory[: place.start * pitch], memory[place.stop * pitch :])):
                scratch.filled(margin)
            return array
    if padded or not is_full:
        scratch.filled(memory)
    return array


@lru_cache(maxsize=256)
def gain(tiling: Tiling, dtype: DType) -> float:
    """It undoes the factors of two transforms and one inverse, with their rounding errors, which would add up."""
    lengths = [tiling.cuts[axis].length for axis in tiling.axes]
    lengths = [tiling.columns, tiling.cells // tiling.columns] if tiling.columns else lengths
    return float(1 / prod([length * Fraction(float(lines.factor(length, dtype))) ** 3 for length in lengths]))


def tile(shape: Shape, dtype: DType, tiling: Tiling, places: Places, is_full: bool) -> tuple[np.ndarray, np.ndarray]:
    """An array for `forward`, and the part of it that takes the cells."""
    if not tiling.axes:
        return (array := (scratch.empty if is_full else scratch.zeros)(shape, dtype)), array
    steps = _steps(tiling, len(shape))
    steps = steps if dtype.kind == "c" and tiling.cells > _LARGE_CELLS else steps[:1]
    return (array := _padded(list(shape), dtype, steps, places, is_full)), _occupied(array, steps, places)


def forward(
    array: np.ndarray, tiling: Tiling, places: Places, overwrite: bool = True, correlating: bool = False
) -> np.ndarray:
    """If `correlating`, the inverse transform, with the forward one's layout. Complex lines to fold come conjugated."""
    for done, step in enumerate(steps := _steps(tiling, array.ndim), 1):
        is_complex, later = array.dtype.kind == "c", steps[done:]
        if tiling.columns:
            array = out = folded.forward(array, tiling.columns, overwrite)
        else:
            served = later if tiling.cells > _LARGE_CELLS else later[:1]  # by this step's result
            grows = any(array.shape[axis] < cut.length for axis, cut, *_ in served)
            source = out = _occupied(array, later, places)
            if grows or step.before != step.after or not (is_complex and overwrite):
                shape, dtype = lines.spectrum_of(source, step.axis)
                array = _padded(shape, dtype, served, places) if later else _empty(shape, dtype, step.after, ())[0]
                out = _occupied(array, later, places)
            (lines.inverse if correlating and is_complex else lines.forward)(source, step.axis, out)
            del source
        if correlating and (tiling.columns or not is_complex):
            do(np.conjugate, out, out)
    return array


def inverse(spectrum: np.ndarray, tiling: Tiling, dtype: DType) -> np.ndarray:
    for axis, cut, before, after in reversed(_steps(tiling, len(tiling.cuts) + 4)):
        is_halved = dtype.kind != "c" and axis == tiling.axes[0]
        if tiling.columns:
            spectrum = folded.inverse(spectrum, cut.length, dtype)
        elif before == after and not is_halved:
            lines.inverse(spectrum, axis, spectrum)
        else:
            shape = list(spectrum.shape)
            shape[axis] = cut.length
            out = _empty(shape, dtype if is_halved else spectrum.dtype, before, (axis,))[0]
            spectrum = lines.inverse(spectrum, axis, out)
        spectrum = _along(spectrum, axis, cut.results)
    return spectrum
