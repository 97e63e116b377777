"""A kernel too large for the quick methods, as a sum of smaller kernels that suit them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import prod

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import SHORT_SUM, add_up, around, at, fit, halved, sum_along, within
from gpuconv.cpu.conv import bands, toeplitz
from gpuconv.cpu.conv.operands import Fill, Operand, Output, weight_shape
from gpuconv.cpu.tiles.axes import exchanged, real_taps
from gpuconv.cpu.tiles.flat import phase_stride
from gpuconv.cpu.tiles.padded import in_space
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.problems import Conv, Pass
from gpuconv.geometry.window import Axis, Shape, Window, positions

_FEW_FILTERS = 16  # with more, im2col's copying is small beside its products
_TAPS_PER_FILTER = 7  # and one for each step of the stride
_MANY_LINES = 16  # in the batch, which then fill the vectors of `bands`
_MAX_TERMS = 1024  # for each result of a part, so that a block of bands has many results and still fits the cache
_MIN_WORK = 1 << 20  # multiplications that repay setting up a part
_MANY_POSITIONS = 256
_MANY_CHANNELS = SHORT_SUM  # that go at once
_TALL = 4  # bands copy only the later axes' taps, so a part keeps its first axis this much longer


def _is_line(taps: Sequence[int]) -> bool:
    return prod(taps[:-1]) == 1


def _channels_as_groups(weight: Shape) -> bool:
    """Toeplitz matrices take one channel, but many groups at once."""
    return _is_line(weight[3:]) and weight[2] > weight[0]


@lru_cache(maxsize=256)
def _part(weight: Shape, window: Window, direction: Pass) -> Shape:
    """Of the weight."""
    groups, filters, channels, *taps = weight
    if _is_line(taps) and channels == 1 and toeplitz.has_long_stride(window[-1]):
        return (*weight[:-1], min(taps[-1], window[-1].stride))  # then BLAS reads the windows in place
    if _is_line(taps):
        members = (1, 1, min(channels, _MANY_CHANNELS)) if _channels_as_groups(weight) else (groups, 1, 1)
        return (*members, *taps[:-1], min(taps[-1], toeplitz.MAX_TAPS[direction]))
    part, most = (channels, *taps), max(min(_MAX_TERMS, bands.MAX_WEIGHTS // filters), 1)
    while prod(part) > most:
        part = halved(part, (0, _TALL, *[1] * (len(window) - 1)))
    return (groups, filters, *part)


def can_run(p: Conv) -> bool:
    weight = weight_shape(p)
    return p.batch > 0 and (_channels_as_groups(weight) or _part(weight, p.window, p.direction) != weight)


def pays(p: Conv) -> bool:
    groups, filters, channels, *taps = part = _part(weight_shape(p), p.window, p.direction)
    window, last = tuple(replace(axis, taps=count) for axis, count in zip(p.window, taps)), p.window[-1]
    if _is_line(taps) and p.channels == 1 and toeplitz.has_long_stride(last):
        return p.filters == 1 and last.positions >= _MANY_POSITIONS
    if p.filters > _FEW_FILTERS:
        return False
    if _is_line(taps):
        each = replace(p, groups=groups * channels, filters=1, channels=1, window=window)
        return toeplitz.can_run(each) and toeplitz.pays(each) and _suits_toeplitz(p)
    each = replace(p, filters=filters, channels=channels, window=window)
    return p.batch * prod(part) * prod(positions(window)) >= _MIN_WORK and bands.can_run(each) and bands.pays(each)


def _suits_toeplitz(p: Conv) -> bool:
    """Each filter has its own pass over the input, where im2col and bands copy it once for all."""
    if p.batch >= _MANY_LINES and p.batch * p.channels >= 8 * _MANY_LINES and bands.can_run(p) and bands.pays(p):
        return False
    return p.window[-1].taps >= p.filters * (_TAPS_PER_FILTER + phase_stride(p.window[-1])) - _TAPS_PER_FILTER


def _under(x: Operand, window: Window, positions: Box, taps: Box) -> tuple[Operand, Window]:
    """The cells that these taps read at these positions, and the windows over those cells alone."""

    def shifted(axis: Axis, some: range) -> Axis:
        return replace(axis, taps=len(some), before=axis.before - some.start * axis.dilation)

    cells, local = zip(*map(around, map(shifted, window, taps), positions))
    return x.part(*[slice(None)] * 3, *at(*cells)), local


def _reached(window: Window, positions: Box, taps: Box) -> Box:
    """Those of the positions at which these taps meet more than zero padding."""
    real = map(real_taps, map(exchanged, window), taps)
    return tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(positions, real))


def result_blocks(y: Output, filters: int, groups: int, copies: int = 1) -> Iterator[Box]:
    """Boxes of the result, with up to so many filters and groups, of which scratch can keep so many copies."""
    shape, room = y.array.shape, blocks.PRODUCT_BYTES // y.dtype.itemsize // copies
    filters = max(min(filters, room), 1)
    batch, groups, *space = fit((shape[0], groups, *shape[3:]), prod, room // filters)
    return within(tuple(map(range, shape)), (batch, groups, filters, *space))


def _correlate_channels(forward: Fill, x: Operand, w: Operand, y: Output, window: Window) -> None:
    """For one group and filter, with its channels as groups."""
    terms = y.blank((len(y.array), x.array.shape[2], *y.array.shape[2:]), y.dtype)
    forward(x.swapped(1, 2), w.swapped(0, 2), terms, window)
    y.finish(sum_along(terms.array, 1)[:, None])


def correlate(forward: Fill, x: Operand, w: Operand, y: Output, window: Window) -> None:
    part, spread = _part(w.array.shape, window, Pass.forward), _channels_as_groups(w.array.shape)
    forward = partial(_correlate_channels, forward) if spread else forward

    def products(box: Box) -> Iterator[np.ndarray]:
        for channels, *taps in within((range(w.array.shape[2]), *map(real_taps, window, box[3:])), part[2:]):
            reached = _reached(window, box[3:], tuple(taps))
            if not all(reached):
                continue
            cells, local = _under(x.part(*at(*box[:2], channels)), window, reached, tuple(taps))
            if cells.array.size:
                sums = (scratch.empty if reached == box[3:] else scratch.zeros)(tuple(map(len, box)), y.dtype)
                some = [slice(each.start - run.start, each.stop - run.start) for each, run in zip(reached, box[3:])]
                weights = w.part(*at(*box[1:3], channels, *taps))
                forward(cells, weights, Output(in_space(sums, some), y.dtype), local)
                yield sums

    for box in result_blocks(y, part[1], part[0], part[2] if spread else 1):
        y.part(*at(*box)).finish(add_up(products(box)))


def _channels_gradient(gradient: Fill, y: Operand, x: Operand, w: Output, window: Window) -> None:
    """Likewise."""
    grads = np.broadcast_to(y.array, (len(y.array), x.array.shape[2], *y.array.shape[2:]))
    gradient(y._replace(array=grads), x.swapped(1, 2), w._replace(array=w.array.swapaxes(0, 2)), window)


def weight_gradient(gradient: Fill, y: Operand, x: Operand, w: Output, window: Window) -> None:
    part, whole = _part(w.array.shape, window, Pass.backward_weight), slice(None)
    gradient = partial(_channels_gradient, gradient) if _channels_as_groups(w.array.shape) else gradient
    for groups, filters, channels, *taps in within(tuple(map(range, w.array.shape)), part):
        target = w.part(*at(groups, filters, channels, *taps))
        if all(reached := _reached(window, tuple(map(range, positions(window))), tuple(taps))):
            cells, local = _under(x.part(whole, *at(groups, channels)), window, reached, tuple(taps))
            if cells.array.size:
                gradient(y.part(whole, *at(groups, filters, *reached)), cells, target, local)
                continue
        scratch.filled(target.array)
