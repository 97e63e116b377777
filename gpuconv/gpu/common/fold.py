"""The input gradient through reflected, replicated or circular padding.

The gradient of the padded input is an ordinary one. It is computed in boxes, which kernels/common/fold.cu adds back.
A large input with thin padding gets the gradient for zero padding instead, and then only its borders are redone so.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import product
from math import prod
from typing import NamedTuple

from gpuconv.geometry.boxes import Box, boxes, slowest_first
from gpuconv.geometry.dtypes import accumulator
from gpuconv.geometry.problems import Conv
from gpuconv.geometry.window import Axis, Padding, ceil_div, span
from gpuconv.gpu.cost import elementwise
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Kernel, Launch, Plan
from gpuconv.gpu.tensor import Tensor, Tensors, channels_last, dense, index_type

PADDED_BYTES = 64 << 20
BORDERS_FROM_BYTES = 12 << 20  # of x; folding less takes no longer than the borders' launches do
_THIN = 16  # an axis over its margin
_THREADS = 256

Planner = Callable[[Conv, Tensors, Device], Iterable[Plan]]


def _period(size: int, mode: Padding) -> int:
    return max(1, 2 * size - 2) if mode is Padding.reflect else 2 * size if mode is Padding.symmetric else size


def _shortened(size: int, step: int, count: int, width: int, before: int) -> tuple[int, int]:
    """A step and a `before` for `count` runs of `width` cells, which replicate the same cells as the given ones."""
    if step <= size + width:
        return step, before
    # Only this run can touch the input. Those around it stay wholly on their side.
    nearest = min((before + size - 1) // step, count - 1)
    return size + width, nearest * (size + width) - max(nearest * step - before, -width)


def _compact(axis: Axis) -> Axis:
    """An axis that reads the same cells, without long stretches of padding that no window reads."""
    if axis.mode is Padding.zeros:
        return axis
    if axis.mode is Padding.replicate:
        travel = (axis.positions - 1) * axis.stride + 1
        dilation, before = _shortened(axis.size, axis.dilation, axis.taps, travel, axis.before)
        stride, before = _shortened(axis.size, axis.stride, axis.positions, span(axis.taps, dilation), before)
    else:
        period = _period(axis.size, axis.mode)
        stride, dilation = ((step - 1) % period + 1 for step in (axis.stride, axis.dilation))
        before = axis.before % period
    return replace(axis, stride=stride, dilation=dilation, before=before)


class _Span(NamedTuple):
    """An axis of x, with a `gap` left out of its middle. Its two ends fold just as the whole axis does."""

    size: int
    padded: range
    gap: int = 0

    def parts(self, cells: range) -> Iterator[tuple[range, range]]:
        """Of these padded cells, each run on one side of the gap: its place among them, and where it really lies."""
        middle = self.size // 2 if self.gap else cells.stop
        for part, shift in (
            (cells[: max(0, middle - cells.start)], 0),
            (cells[max(0, middle - cells.start) :], self.gap),
        ):
            if part:
                yield (
                    range(part.start - cells.start, part.stop - cells.start),
                    range(part.start + shift, part.stop + shift),
                )


def _margin(axis: Axis) -> int:
    """No cell further than this from both ends is read through the padding."""
    return max(axis.before, axis.covered - axis.before - axis.size, 0) + 1


def _whole(axis: Axis) -> _Span:
    if axis.mode is Padding.zeros:
        return _Span(axis.size, range(axis.size))
    return _Span(axis.size, range(-axis.before, axis.covered - axis.before))


def _ends(axis: Axis) -> _Span:
    gap = axis.size - 2 * _margin(axis)
    return _Span(axis.size - gap, range(min(-axis.before, 0), max(axis.covered - axis.before, axis.size) - gap), gap)


def _zero_padded(axis: Axis, cells: range) -> Axis:
    """The axis whose input is these cells of the padded one."""
    after = axis.covered - axis.before - cells.stop
    return replace(axis, size=len(cells), before=axis.before + cells.start, after=after, mode=Padding.zeros)


def _fold(problem: Conv, padded: Tensor, x: Tensor, spans: list[_Span], cells: Box, device: Device) -> Launch:
    order = slowest_first(x.strides)[0]
    box, sizes = (range(x.shape[0]), range(x.shape[1]), *cells), (*x.shape[:2], *(span.size for span in spans))
    modes = [Padding.zeros, Padding.zeros, *(axis.mode for axis in problem.window)]
    periods = list(map(_period, sizes, modes))
    # An image's first box writes all of it. A later one with no padding along an axis touches only its own cells there.
    accumulate = any(part.start > span.padded.start for part, span in zip(cells, spans))
    touched = [
        part if accumulate and part.start >= 0 and part.stop <= size else range(size) for part, size in zip(box, sizes)
    ]
    count = prod(map(len, touched))
    by_axis = {
        "corner": [part.start for part in touched],
        "extent": list(map(len, touched)),
        "size": sizes,
        "gap": (0, 0, *(span.gap for span in spans)),
        "margin": (0, 0, *(min(_margin(axis), axis.size) for axis in problem.window)),
        "period": periods,
        "first": [part.start for part in box],
        "end": [part.stop for part in box],
        "shift": [-part.start % period for part, period in zip(box, periods)],
        "padded_stride": padded.strides,
        "x_stride": x.strides,
    }
    params = {name: [values[axis] for axis in order] for name, values in by_axis.items()}
    furthest = max(2 * period + max(-part.start, part.stop) for part, period in zip(box, periods))
    kernel = Kernel.of(
        "fold",
        index_t=index_type(x.reach, x.size, furthest),
        THREADS=_THREADS,
        AXES=len(order),
        MODES=tuple(list(Padding).index(modes[axis]) for axis in order),
        Acc=padded.dtype,
        Out=x.dtype,
    )
    blocks = ceil_div(count, _THREADS)
    scalars = {"x_offset": x.offset, "cells": count, "accumulate": accumulate}
    work = elementwise(device, blocks, _THREADS, padded.nbytes + count * x.dtype.itemsize, 150)
    return Launch(kernel, blocks, _THREADS, (padded.buffer, x.buffer), params | scalars, work)


def _quickest(plans: Iterable[Plan]) -> Plan:
    return min(plans, key=lambda plan: plan.seconds)


def _box_plans(
    problem: Conv, tensors: Tensors, device: Device, spans: list[_Span], box: Box, planner: Planner
) -> list[Plan]:
    batch, groups, channels, *spatial = box
    cells = tuple(span.padded[part.start : part.stop] for span, part in zip(spans, spatial))
    filters = range(groups.start * problem.filters, groups.stop * problem.filters)
    first = groups.start * problem.channels + channels.start
    x = tensors["x"].cut((batch, range(first, first + len(groups) * len(channels))))
    layout = channels_last if x.channels_innermost else dense
    padded = layout("padded", accumulator(problem.dtype), (*x.shape[:2], *map(len, cells)))
    operands = {"y": tensors["y"].cut((batch, filters)), "w": tensors["w"].cut((filters, channels))}
    options = []
    for parts in product(*map(_Span.parts, spans, cells)):
        window = tuple(_zero_padded(axis, real) for axis, (_, real) in zip(problem.window, parts))
        inner = replace(problem, batch=len(batch), groups=len(groups), channels=len(channels), window=window)
        target = padded.cut((*map(range, x.shape[:2]), *(place for place, _ in parts)))
        options.append(planner(inner, operands | {"x": target}, device))
    folding = Plan("", (_fold(problem, padded, x, spans, cells, device),), {padded.buffer: padded.nbytes})
    others = list(map(_quickest, options[1:]))
    return [plan.then(*others, folding) for plan in options[0]]


def _boxes(problem: Conv, spans: list[_Span]) -> Iterator[Box]:
    extents = (problem.batch, problem.groups, problem.channels, *(len(span.padded) for span in spans))
    return boxes(extents, PADDED_BYTES // accumulator(problem.dtype).itemsize)


def _folded(problem: Conv, tensors: Tensors, device: Device, spans: list[_Span], planner: Planner) -> list[Plan]:
    first, *rest = (_box_plans(problem, tensors, device, spans, box, planner) for box in _boxes(problem, spans))
    others = list(map(_quickest, rest))
    return [plan.then(*others) for plan in first]


def plans(problem: Conv, tensors: Tensors, device: Device, planner: Planner) -> Iterable[Plan]:
    """`planner` plans input gradients with zero padding."""
    problem = replace(problem, window=tuple(map(_compact, problem.window)))
    spans = list(map(_whole, problem.window))
    moded = {i: axis for i, axis in enumerate(problem.window) if axis.mode is not Padding.zeros}
    if tensors["x"].nbytes < BORDERS_FROM_BYTES or any(axis.size < _THIN * _margin(axis) for axis in moded.values()):
        return _folded(problem, tensors, device, spans, planner)
    borders = [
        _quickest(_folded(problem, tensors, device, [*spans[:i], _ends(axis), *spans[i + 1 :]], planner))
        for i, axis in moded.items()
    ]
    window = tuple(_zero_padded(axis, range(axis.size)) for axis in problem.window)
    return [plan.then(*borders) for plan in planner(replace(problem, window=window), tensors, device)]
