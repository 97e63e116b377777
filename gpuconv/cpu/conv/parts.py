"""A kernel too large for the quick methods, as a sum of smaller kernels that suit them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from math import prod

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import add_up, around, at, fit, halved, within
from gpuconv.cpu.conv import bands, toeplitz
from gpuconv.cpu.conv.matrices import MAX_K
from gpuconv.cpu.conv.operands import Fill, Operand, Output, weight_shape
from gpuconv.cpu.tiles.axes import real_taps
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.problems import Conv, Pass
from gpuconv.geometry.window import Axis, Shape, Window, positions

_FEW_FILTERS = 16  # with more, im2col's copying is small beside its products
_TAPS_PER_FILTER = 16  # from which Toeplitz matrices, one filter at a time, beat im2col
_MIN_WORK = 1 << 22  # multiplications that repay setting up a part
_MANY_POSITIONS = 256
_TALL = 4  # bands copy only the later axes' taps, so a part keeps its first axis this much longer


@lru_cache(maxsize=256)
def _part(weight: Shape, window: Window, direction: Pass) -> Shape:
    """Of (filters, channels, *taps)."""
    filters, channels, *taps = weight[1:]
    if toeplitz.has_long_stride(window[-1]) and prod(taps[:-1]) == channels == 1:
        return (filters, 1, *taps[:-1], min(taps[-1], window[-1].stride))  # then BLAS reads the windows in place
    if prod(taps[:-1]) == 1:
        return (1, 1, *taps[:-1], min(taps[-1], toeplitz.MAX_TAPS[direction]))
    part, most = (channels, *taps), max(min(MAX_K, bands.MAX_WEIGHTS // filters), 1)
    while prod(part) > most:
        part = halved(part, (0, _TALL, *[1] * (len(window) - 1)))
    return (filters, *part)


def can_run(p: Conv) -> bool:
    return p.batch > 0 and _part(weight_shape(p), p.window, p.direction) != weight_shape(p)[1:]


def pays(p: Conv) -> bool:
    filters, channels, *taps = part = _part(weight_shape(p), p.window, p.direction)
    window = tuple(replace(axis, taps=count) for axis, count in zip(p.window, taps))
    each = replace(p, filters=filters, channels=channels, window=window)
    if toeplitz.has_long_stride(p.window[-1]) and prod(taps[:-1]) == p.channels == 1:
        return p.filters == 1 and p.window[-1].positions >= _MANY_POSITIONS
    if p.filters > _FEW_FILTERS or p.batch * p.groups * prod(part) * prod(positions(window)) < _MIN_WORK:
        return False
    if prod(taps[:-1]) == 1:
        return taps[-1] >= _TAPS_PER_FILTER * p.filters and toeplitz.can_run(each) and toeplitz.pays(each)
    return bands.can_run(each) and bands.pays(each)


def _under(x: Operand, window: Window, positions: Box, taps: Box) -> tuple[Operand, Window]:
    """The cells that these taps read at these positions, and the windows over those cells alone."""

    def shifted(axis: Axis, some: range) -> Axis:
        return replace(axis, taps=len(some), before=axis.before - some.start * axis.dilation)

    cells, local = zip(*map(around, map(shifted, window, taps), positions))
    return x.part(*[slice(None)] * 3, *at(*cells)), local


def result_blocks(y: Output, filters: int) -> Iterator[Box]:
    """Boxes of the result that can be kept in scratch, with up to so many filters."""
    shape, room = y.array.shape, blocks.PRODUCT_BYTES // y.dtype.itemsize
    filters = max(min(filters, room), 1)
    batch, groups, *space = fit((*shape[:2], *shape[3:]), prod, room // filters)
    return within(tuple(map(range, shape)), (batch, groups, filters, *space))


def correlate(forward: Fill, x: Operand, w: Operand, y: Output, window: Window) -> None:
    part = _part(w.array.shape, window, Pass.forward)

    def products(box: Box) -> Iterator[np.ndarray]:
        for channels, *taps in within((range(w.array.shape[2]), *map(real_taps, window, box[3:])), part[1:]):
            cells, local = _under(x.part(*at(*box[:2], channels)), window, box[3:], tuple(taps))
            if cells.array.size:
                sums = scratch.empty(tuple(map(len, box)), y.dtype)
                forward(cells, w.part(*at(*box[1:3], channels, *taps)), Output(sums, y.dtype), local)
                yield sums

    for box in result_blocks(y, part[0]):
        y.part(*at(*box)).finish(add_up(products(box)))


def weight_gradient(gradient: Fill, y: Operand, x: Operand, w: Output, window: Window) -> None:
    part, whole = _part(w.array.shape, window, Pass.backward_weight), slice(None)
    for box in within(tuple(map(range, w.array.shape[1:])), part):
        cells, local = _under(x.part(whole, whole, *at(box[1])), window, tuple(map(range, positions(window))), box[2:])
        target = w.part(whole, *at(*box))
        if cells.array.size:
            gradient(y.part(whole, whole, *at(box[0])), cells, target, local)
        else:
            scratch.filled(target.array)
