"""The input gradient of a strided window as one forward pass, with a filter for every channel and phase.

The phases then share their windows of the output's gradient, and fill BLAS's registers between them. Those with fewer
taps get zeros for the rest.
"""

from dataclasses import replace
from functools import lru_cache
from itertools import product
from math import prod

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import Slices, around, at, chunks, cover, fit
from gpuconv.cpu.conv.guard import is_finite, repaired
from gpuconv.cpu.conv.matrices import reshaped
from gpuconv.cpu.conv.operands import Fill, Operand, Output, has_zero_padding
from gpuconv.cpu.conv.phases import sliding
from gpuconv.cpu.copying import copy
from gpuconv.cpu.replay import holds
from gpuconv.cpu.tiles.padded import in_space, restrided
from gpuconv.geometry.boxes import even_length, pieces
from gpuconv.geometry.dtypes import DType, accumulator
from gpuconv.geometry.phases import all_phases, phases, phases_cover
from gpuconv.geometry.problems import Conv
from gpuconv.geometry.window import Axis, Shape, Window, ceil_div, taps

LONG_ROW = 8  # neighbouring phases, from which they are stored as a row rather than one by one


def padded_taps(window: Window) -> Shape:
    return tuple(len(run.first) * run.steps for run in map(all_phases, window))


def has_long_rows(window: Window) -> bool:
    return window[-1].dilation == 1 and len(all_phases(window[-1]).first) >= LONG_ROW


def _sizes(window: Window, strides: Shape) -> tuple[int, int]:
    """Of a block that is so many strides long: the cells that its phases span, and the positions that they read."""
    cells, grads = 1, 1
    for axis, run, count in zip(window, map(all_phases, window), strides):
        reach = run.first[-1] * axis.dilation
        qs = count + reach // axis.stride
        cells *= (qs - 1) * axis.stride + max(reach + 1, min(axis.stride, axis.size + reach + 1))
        grads *= min(qs + run.steps * run.position_step, axis.positions)
    return cells, grads


def can_run(p: Conv) -> bool:
    cells, grads = _sizes(p.window, (1,) * len(p.window))
    size = max(cells, p.filters * grads, p.filters * prod(padded_taps(p.window)))
    return has_zero_padding(p) and size * accumulator(p.dtype).itemsize <= blocks.MAX_BYTES


def _weight(w: Operand, window: Window) -> np.ndarray:
    """As (groups, channels, *phases, filters, *steps), with the steps reversed."""
    weight, rank = w.converted(w.array), len(window)
    if padded_taps(window) != taps(window):
        padded = scratch.zeros((*weight.shape[:3], *padded_taps(window)), w.dtype)
        copy(in_space(padded, map(slice, taps(window))), weight)
        weight = padded
    split = weight.reshape(*weight.shape[:3], *[n for r in map(all_phases, window) for n in (r.steps, len(r.first))])
    steps = tuple(range(3, 3 + 2 * rank, 2))
    turned = np.flip(split, steps).transpose(0, 2, *[i + 1 for i in steps], 1, *steps)
    return reshaped(turned, (len(turned), -1, *turned.shape[2 + rank :])).reshape(turned.shape)


def _sums(batch: int, members: Shape, qs: Shape, dtype: DType, phases_last: bool) -> np.ndarray:
    """Scratch (batch, groups, channels, *phases, *qs), whose `members` are the middle ones."""
    if not phases_last:
        return scratch.empty((batch, *members, *qs), dtype)
    memory = scratch.empty((members[0], batch, *qs, *members[1:]), dtype)
    return memory.transpose(1, 0, *range(2 + len(qs), memory.ndim), *range(2, 2 + len(qs)))


def _correlate(forward: Fill, y: np.ndarray, weight: np.ndarray, window: Window, phases_last: bool) -> np.ndarray:
    rank = len(window)
    qs = tuple(axis.positions for axis in window)
    sums = _sums(len(y), weight.shape[: 2 + rank], qs, weight.dtype, phases_last)
    filters = reshaped(weight, (len(weight), -1, *weight.shape[2 + rank :]))
    results = Output(sums.reshape(*sums.shape[:2], -1, *qs, copy=False), weight.dtype)
    forward(Operand(y, weight.dtype), Operand(filters, weight.dtype), results, window)
    return sums


def _all_sums(forward: Fill, y: Operand, weight: np.ndarray, window: Window) -> np.ndarray | None:
    """As (batch, groups, channels, *phases, *q), or None if no window reaches these cells."""
    every, phases_last, whole = list(map(all_phases, window)), has_long_rows(window), (slice(None),) * 3
    if not all(run.q for run in every):
        return None
    cells, local = zip(*[around(sliding(axis, run, run.q), range(len(run.q))) for axis, run in zip(window, every)])
    grads = in_space(y.array, at(*cells))
    if not grads.size:
        return None
    if padded_taps(window) == taps(window):
        return _correlate(forward, grads, weight, local, phases_last)
    grads = scratch.copy_of(grads, weight.dtype)

    def multiply() -> np.ndarray:
        return _correlate(forward, grads, weight, local, phases_last)

    def plainly() -> np.ndarray:
        """The phases with fewer taps go by themselves."""
        shape = tuple(len(run.q) for run in every)
        plain = scratch.filled(_sums(len(grads), weight.shape[: 2 + len(window)], shape, weight.dtype, phases_last))
        for runs in product(*[phases(axis, merged=True) for axis in window]):
            some = at(*[run.first for run in runs])
            filters = weight[:, :, *some, :, *[slice(-run.steps, None) for run in runs]]
            axes = tuple(sliding(axis, run, each.q) for axis, run, each in zip(window, runs, every))
            plain[*whole, *some] = _correlate(forward, y.array, filters, axes, phases_last)
        return plain

    return multiply() if holds(is_finite, grads) else repaired(multiply, grads, plainly)


def _store(x: Output, sums: np.ndarray, window: Window) -> None:
    """Interleaves the phases, in scratch if some of their cells lie outside the input."""
    every, rank = list(map(all_phases, window)), len(window)
    starts = [run.q.start * axis.stride - axis.before for axis, run in zip(window, every)]
    ends = [s + (len(r.q) - 1) * a.stride + r.first[-1] * a.dilation + 1 for s, a, r in zip(starts, window, every)]
    spans = [range(min(start, 0), max(end, axis.size)) for start, end, axis in zip(starts, ends, window)]
    shape = (*x.array.shape[:3], *map(len, spans))
    cells = x.array if shape == x.array.shape and x.array.dtype == x.dtype else scratch.empty(shape, x.dtype)
    if not all(map(phases_cover, window)):
        scratch.filled(cells)
    steps = [step * n for axis, step in zip(window, cells.strides[3:]) for n in (axis.stride, axis.dilation)]
    source = sums.transpose(0, 1, 2, *[i for axis in range(3, 3 + rank) for i in (axis + rank, axis)])
    first = in_space(cells, [slice(start - span.start, None) for start, span in zip(starts, spans)])
    target = restrided(first, source.shape, (*cells.strides[:3], *steps))
    for phase in [slice(None)] if has_long_rows(window) else range(source.shape[-1]):
        copy(target[..., phase], source[..., phase])
    inside: Slices = tuple(slice(-span.start, axis.size - span.start) for span, axis in zip(spans, window))
    x.finish(cells if cells is x.array else in_space(cells, inside))


def _from_phase_zero(axis: Axis) -> range:
    """The cells, and those before them back to the start of a stride."""
    return range(-(axis.before % axis.stride), axis.size)


@lru_cache(maxsize=256)
def _block(shape: Shape, filters: int, window: Window, itemsize: int) -> Shape:
    """Of x's (batch, groups, channels, *space), with the space counted in strides."""
    room, weights = blocks.PRODUCT_BYTES // itemsize, filters * prod(padded_taps(window))
    least, grads = _sizes(window, (1,) * len(window))
    channels = max(min(shape[2], blocks.MAX_BYTES // itemsize // weights, room // least), 1)

    def size(block: Shape) -> int:
        cells, grads = _sizes(window, block[2:])
        return block[0] * (block[1] * (channels * cells + filters * grads) + channels * weights)

    strides = [ceil_div(len(_from_phase_zero(axis)), axis.stride) for axis in window]
    groups, batch, *space = fit((shape[1], shape[0], *strides), size, room + channels * weights + filters * grads)
    return batch, groups, channels, *map(even_length, strides, space)


def input_gradient(forward: Fill, y: Operand, w: Operand, x: Output, window: Window) -> None:
    shape = x.array.shape
    block = _block(shape, y.array.shape[2], window, x.dtype.itemsize)
    cuts = [
        [range(max(part.start, 0), part.stop) for part in chunks(_from_phase_zero(axis), count * axis.stride)]
        for axis, count in zip(window, block[3:])
    ]
    for groups, channels in cover(shape[1:3], block[1:3]):
        weight = _weight(w.part(*at(groups), slice(None), *at(channels)), window)
        for images, *cells in product(pieces(shape[0], block[0]), *cuts):
            local = tuple(replace(a, size=len(c), before=a.before + c.start) for a, c in zip(window, cells))
            target = x.part(*at(images, groups, channels, *cells))
            if (sums := _all_sums(forward, y.part(*at(images, groups)), weight, local)) is None:
                target.finish(None)
            else:
                _store(target, sums, local)
            del sums  # before the next block's scratch is taken
        del weight
