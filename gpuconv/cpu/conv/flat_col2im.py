"""The input gradient with zero padding, as col2im on flattened planes.

One product gives every tap's terms for a plane of the output's gradient. Zeros keep its rows apart, so a phase of the
stride is a sum of shifted runs, and BLAS adds those up in place.
"""

from functools import cache, lru_cache, partial
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import Slices, by_shape
from gpuconv.cpu.conv.matrices import MAX_K, MAX_SERIAL_K, WIDE_N, matrices, multiply
from gpuconv.cpu.conv.operands import Operand, Output, has_zero_padding
from gpuconv.cpu.conv.phases import Phase, axis_phases, clear_gaps
from gpuconv.cpu.copying import Action, copy, in_turn, reader
from gpuconv.cpu.replay import constant, do
from gpuconv.cpu.scratch import strided_view, unaliased_pitch, whole_vectors
from gpuconv.geometry.boxes import dense_strides
from gpuconv.geometry.dtypes import accumulator
from gpuconv.geometry.problems import Conv
from gpuconv.geometry.window import Shape, Window, ceil_div, positions, taps

_MIN_RUNS = 1024  # rows of a product, that repay BLAS for packing y
_SLACK = 48  # about the cells that `unaliased_pitch` adds to a run


class _Margins(NamedTuple):
    """Zeros that the phases read around the positions, along each axis."""

    before: Shape
    after: Shape
    pitches: Shape  # neighbouring rows share theirs


@lru_cache(maxsize=256)
def _margins(window: Window) -> _Margins:
    sliding = [[phase.axis for phase in axis_phases(axis)] for axis in window]
    before = tuple(max([0, *[axis.before for axis in axes]]) for axes in sliding)
    after = tuple(max([0, *[axis.after for axis in axes]]) for axes in sliding)
    longest = (max([0, *[axis.positions for axis in axes]]) for axes in sliding)
    pitches = (max(axis.positions + max(a, b), most) for axis, a, b, most in zip(window, before, after, longest))
    return _Margins(before, after, tuple(pitches))


def cells(window: Window) -> int:
    """Of one image's run, margins included."""
    before, after, pitches = _margins(window)
    return (before[0] + window[0].positions + after[0]) * prod(pitches[1:])


def can_run(p: Conv) -> bool:
    count = prod(taps(p.window))
    if not has_zero_padding(p) or len(p.window) < 2 or count > MAX_SERIAL_K or p.filters > MAX_K:
        return False
    return max(count, p.filters) * cells(p.window) * accumulator(p.dtype).itemsize <= blocks.MAX_BYTES


class _Terms:
    """The scratch for blocks of some (images, groups, channels). A run has (first axis, images, later axes)."""

    def __init__(self, y: Operand, x: Output, window: Window, counts: Shape) -> None:
        (images, groups, channels), dtype, (before, after, pitches) = counts, x.dtype, _margins(window)
        row, image, *later = dense_strides((1, images, *pitches[1:]), range(len(window) + 1))
        filters, width = y.array.shape[2], whole_vectors(window[0].positions * row, dtype)
        self._images, self._image, self._steps = images, image, (row, *later)
        # NumPy does not use BLAS for a product with K = 1, so a lone filter gets a second one of zeros.
        grads = scratch.zeros((groups, max(filters, 2), unaliased_pitch(width, dtype)), dtype)
        self.grads, steps = grads[..., :width], (image, grads[0].size, grads.shape[2], *self._steps)
        self.load = reader(strided_view(grads, (images, groups, filters, *positions(window)), steps), y.array)

        self._start = whole_vectors(sum(map(prod, zip(before, self._steps))), dtype)
        end = sum(map(prod, zip(after, self._steps))) + row + whole_vectors(1, dtype)
        length = unaliased_pitch(self._start + width + end, dtype)
        self._terms = scratch.empty((groups, channels, *taps(window), length), dtype)
        runs = self._terms.reshape(groups, -1, length)
        scratch.filled(runs[..., : self._start])
        scratch.filled(runs[..., self._start + width :])
        self.products = runs[..., self._start : self._start + width]
        self._scratch = cache(partial(scratch.empty, dtype=dtype))  # shared by the phases
        self.store = in_turn([self._phase(x, phase) for phase in product(*map(axis_phases, window))])

    def _shifted(self, phase: tuple[Phase, ...]) -> tuple[int, list[tuple[int, int]]]:
        """Where a phase's first run starts among the terms, and the (count, step) of each axis with more than one."""
        terms, start, axes = self._terms, self._start, []
        for (_, part, axis), count, apart, step in zip(phase, terms.shape[2:], terms.strides[2:], self._steps):
            # A phase's taps come reversed, so its first in memory has the longest shift.
            numbers, far = range(count)[part], apart // terms.itemsize
            start += numbers[-1] * far + (axis.span - 1 - axis.before) * step
            axes += [(axis.taps, -numbers.step * far - axis.dilation * step)] * (axis.taps > 1)
        return start, axes

    def _phase(self, x: Output, phase: tuple[Phase, ...]) -> Action:
        sums, (start, axes), extents = self._terms, self._shifted(phase), [part.axis.positions for part in phase]
        lead, length, products = sums.shape[:2], whole_vectors(extents[0] * self._steps[0], sums.dtype), []
        apart = [stride // sums.itemsize for stride in sums.strides[:2]]
        if axes:
            counts, steps = zip(*axes[::-1])
            runs = strided_view(sums, (*lead, *counts, length), (*apart, *steps, 1), start)
            # One product adds up the first axis's taps, and a second those of all the others.
            for _ in axes[:2]:
                sums = self._scratch((*runs.shape[:-2], length))
                products.append((constant(np.ones(runs.shape[-2], sums.dtype)), runs, sums))
                runs = sums.reshape(*lead, -1, length)
            apart, start = [lead[1] * length, length], 0
        true = strided_view(sums, (self._images, *lead, *extents), (self._image, *apart, *self._steps), start)
        # With a single tap the sums are the terms themselves, and may include the zeros around them.
        finish = x.part(*[slice(None)] * 3, *[part.cells for part in phase]).finisher(true, intact=not axes)

        def store(index: Slices) -> None:
            for operands in products:
                do(np.matmul, *operands)
            finish(index)

        return store


def _block(shape: Shape, filters: int, window: Window, itemsize: int) -> Shape:
    """Of x's (images, groups, channels). Enough of the first and last repay BLAS for packing the other matrix."""
    (batch, groups, channels), count, length = shape[:3], prod(taps(window)), cells(window)
    room, most = (size // itemsize // (length + _SLACK) for size in (blocks.PRODUCT_BYTES, blocks.MAX_BYTES))  # in runs
    weights = max(blocks.MAX_BYTES // itemsize // (filters * count), 1)
    wanted = ceil_div(min(2 * WIDE_N, 16 * filters), length)  # images
    beside = max(most // min(wanted, batch) - filters, _MIN_RUNS)  # the runs that leave room for those
    members = min(max(min(max(room, 8 * filters), most, beside) // count, 1), channels, weights)
    runs = members * count + filters
    images = min(max(min(wanted, most // runs), room // (groups * runs), 1), batch)
    return images, max(min(room // (images * runs), weights // members), 1), members


def input_gradient(y: Operand, w: Operand, x: Output, window: Window) -> None:
    clear_gaps(x, window)
    filters = y.array.shape[2]
    for counts, places in by_shape(x.array.shape, _block(x.array.shape, filters, window, x.dtype.itemsize)):
        terms, loaded = _Terms(y, x, window, counts), None
        for place in places:
            if loaded != place[:2]:
                terms.load(loaded := place[:2])
            weights = matrices(w.converted(w.array[place[1], :, place[2]]), (counts[1], filters, -1))
            if filters == 1:
                lone, weights = weights, scratch.zeros((counts[1], 2, weights.shape[2]), x.dtype)
                copy(weights[:, :1], lone)
            multiply(weights.swapaxes(1, 2), terms.grads, terms.products)
            terms.store(place)
