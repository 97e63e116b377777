"""The input gradient through reflected, replicated or circular padding.

The gradient of the padded input is an ordinary one. It is computed in boxes, which kernels/common/fold.cu adds back.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from math import prod

from gpuconv.geometry.boxes import Box, boxes, slowest_first
from gpuconv.geometry.dtypes import accumulator
from gpuconv.geometry.problems import Conv
from gpuconv.geometry.window import Axis, Padding, ceil_div, span
from gpuconv.gpu.cost import elementwise
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Kernel, Launch, Plan
from gpuconv.gpu.tensor import Tensor, Tensors, channels_last, dense, index_type

PADDED_BYTES = 64 << 20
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


def _padded_cells(axis: Axis) -> range:
    return range(axis.size) if axis.mode is Padding.zeros else range(-axis.before, axis.covered - axis.before)


def _fold(problem: Conv, padded: Tensor, x: Tensor, cells: Box, accumulate: bool, device: Device) -> Launch:
    order = slowest_first(x.strides)[0]
    box = (range(x.shape[0]), range(x.shape[1]), *cells)
    modes = [Padding.zeros, Padding.zeros, *(axis.mode for axis in problem.window)]
    periods = list(map(_period, x.shape, modes))
    # An image's first box writes all of it. A later one with no padding along an axis touches only its own cells there.
    touched = [
        part if accumulate and part.start >= 0 and part.stop <= size else range(size)
        for part, size in zip(box, x.shape)
    ]
    count = prod(map(len, touched))
    by_axis = {
        "corner": [part.start for part in touched],
        "extent": list(map(len, touched)),
        "size": x.shape,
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


def _box_plans(problem: Conv, tensors: Tensors, device: Device, box: Box, planner: Planner) -> Iterator[Plan]:
    batch, groups, channels, *spatial = box
    cells = tuple(_padded_cells(axis)[part.start : part.stop] for axis, part in zip(problem.window, spatial))
    filters = range(groups.start * problem.filters, groups.stop * problem.filters)
    first = groups.start * problem.channels + channels.start
    x = tensors["x"].cut((batch, range(first, first + len(groups) * len(channels))))
    layout = channels_last if x.channels_innermost else dense
    padded = layout("padded", accumulator(problem.dtype), (*x.shape[:2], *map(len, cells)))
    window = tuple(
        replace(
            axis,
            size=len(part),
            before=axis.before + part.start,
            after=axis.covered - axis.before - part.stop,
            mode=Padding.zeros,
        )
        for axis, part in zip(problem.window, cells)
    )
    inner = replace(problem, batch=len(batch), groups=len(groups), channels=len(channels), window=window)
    operands = {"y": tensors["y"].cut((batch, filters)), "w": tensors["w"].cut((filters, channels))}
    launch = _fold(problem, padded, x, cells, any(part.start for part in spatial), device)
    for plan in planner(inner, operands | {"x": padded}, device):
        yield plan.then(Plan("", (launch,), {padded.buffer: padded.nbytes}))


def plans(problem: Conv, tensors: Tensors, device: Device, planner: Planner) -> Iterable[Plan]:
    """`planner` plans input gradients with zero padding."""
    problem = replace(problem, window=tuple(map(_compact, problem.window)))
    extents = (problem.batch, problem.groups, problem.channels, *(len(_padded_cells(x)) for x in problem.window))
    first, *rest = (
        _box_plans(problem, tensors, device, box, planner)
        for box in boxes(extents, PADDED_BYTES // accumulator(problem.dtype).itemsize)
    )
    others = [min(options, key=lambda plan: plan.seconds) for options in rest]
    return [plan.then(*others) for plan in first]
