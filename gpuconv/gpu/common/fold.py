"""Launches of kernels/common/fold.cu, which adds the gradient of padded cells to the cells that they read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import gcd, prod
from typing import Any, NamedTuple

from gpuconv.geometry.boxes import slowest_first
from gpuconv.geometry.window import Padding, ceil_div
from gpuconv.gpu.cost import elementwise
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Kernel, Launch
from gpuconv.gpu.tensor import Tensor, index_type

_THREADS = 256
MOST_TERMS = 256  # that one thread adds up; longer sums are shortened beforehand
_SHORTENING = 64  # by one launch


class Coordinate(NamedTuple):
    length: int = 1
    step: int = 1  # in cells
    stride: int = 0  # in elements of the padded gradient


class _Run(NamedTuple):
    """Values of a coordinate, of which those a whole `cycle` apart read the same cell."""

    values: range
    cycle: int

    @property
    def terms(self) -> int:
        return ceil_div(len(self.values), self.cycle)


@dataclass(frozen=True)
class Folding:
    """An axis of x, and the padded cells along it: `first`, plus a multiple of each coordinate's step."""

    size: int
    mode: Padding
    first: int
    coordinates: tuple[Coordinate, Coordinate]
    margin: int  # the padding reads no cell further than this from both ends
    gap: int = 0  # more cells that lie in memory between the two halves of the axis

    @staticmethod
    def unpadded(count: int, stride: int) -> "Folding":
        return Folding(count, Padding.zeros, 0, (Coordinate(count, 1, stride), Coordinate()), 0)

    @property
    def period(self) -> int:
        mirrored = {Padding.reflect: 2 * self.size - 2, Padding.symmetric: 2 * self.size}
        return mirrored.get(self.mode, self.size) if self.size > 1 else 1

    @property
    def last(self) -> int:
        return self.first + sum((count - 1) * step for count, step, _ in self.coordinates)

    @property
    def touched(self) -> range:
        """Includes every cell of x that is read, and is never empty."""
        low, high, end = self.first, self.last, self.size - 1
        if self.mode not in (Padding.zeros, Padding.replicate):
            low, high = low % self.period, low % self.period + high - low
            if high >= self.period:
                return range(self.size)
            if high > end:
                mirror = self.period - (self.mode is Padding.symmetric)
                low, high = min(low, mirror - high), mirror - low
        return range(min(max(low, 0), end), min(max(high, 0), end) + 1)

    def longest_run(self, which: int) -> _Run:
        """Along one coordinate, whatever the other is."""
        count, step, _ = self.coordinates[which]
        if self.mode is Padding.zeros:
            return _Run(range(1), 1)
        if self.mode is not Padding.replicate or self.size == 1:
            return _Run(range(count), self.period // gcd(step, self.period))
        before = range(min(count, count + -self.last // step))
        after = range(max(0, ceil_div(self.size - 1 - self.first, step)), count)
        return _Run(max(range(1), before, after, key=len), 1)


def _params(axis: Folding, touched: range, x_stride: int) -> dict[str, Any]:
    """`Folding` in fold.cu."""
    inner, outer = sorted(axis.coordinates, key=lambda coordinate: coordinate.length)
    step = outer.step if outer.length > 1 else 1
    common = gcd(step, axis.period)
    return {
        "extent": len(touched),
        "corner": touched.start,
        "size": axis.size,
        "gap": axis.gap,
        "margin": axis.margin,
        "x_stride": x_stride,
        "first": axis.first,
        "count": outer.length,
        "step": step,
        "stride": outer.stride,
        "rows": inner.length,
        "row_step": inner.step,
        "row_stride": inner.stride,
        "period": axis.period,
        "shift": -axis.first % axis.period,
        "row_shift": -inner.step % axis.period,
        "common": common,
        "cycle": axis.period // common,
        "inverse": pow(step // common, -1, axis.period // common),
    }


def _launch(padded: Tensor, x: Tensor, axes: Sequence[Folding], accumulate: bool, device: Device) -> Launch:
    order = slowest_first(x.strides)[0]
    found = [_params(axes[a], axes[a].touched if accumulate else range(axes[a].size), x.strides[a]) for a in order]
    sparse = [axis["step"] > 1 or axis["rows"] > 1 for axis in found]
    products = [
        (axis["period"] + 1) * max(axis["cycle"], axis["rows"]) for axis, wanted in zip(found, sparse) if wanted
    ]
    furthest = max(2 * (axis.period + abs(axis.first) + abs(axis.last)) for axis in axes)
    modes = [Padding.circular if axis.size == 1 and axis.mode is not Padding.zeros else axis.mode for axis in axes]
    kernel = Kernel.of(
        "fold",
        index_t=index_type(x.reach, x.size, furthest, *products),
        THREADS=_THREADS,
        AXES=len(order),
        MODES=tuple(list(Padding).index(modes[a]) for a in order),
        SPARSE=tuple(map(int, sparse)),
        Acc=padded.dtype,
        Out=x.dtype,
    )
    cells = prod(axis["extent"] for axis in found)
    params = {"axes": found, "padded_offset": padded.offset, "x_offset": x.offset, "cells": cells}
    blocks, read = ceil_div(cells, _THREADS), prod(axis["count"] * axis["rows"] for axis in found)
    moved = read * padded.dtype.itemsize + cells * x.dtype.itemsize
    work = elementwise(device, blocks, _THREADS, moved, 150 + 30 * sum(axis["rows"] - 1 for axis in found))
    return Launch(kernel, blocks, _THREADS, (padded.buffer, x.buffer), params | {"accumulate": accumulate}, work)


def _shortened(
    padded: Tensor, axes: Sequence[Folding], place: tuple[int, int], device: Device
) -> tuple[Launch, Tensor, Folding]:
    """Sums one run in place, onto its values nearest the input. That is a circular fold, with a thread for each sum."""
    axis, which = axes[place[0]], place[1]
    run, (count, step, stride) = axis.longest_run(which), axis.coordinates[which]
    kept = run.cycle * ceil_div(run.terms, _SHORTENING)
    dropped = len(run.values) - kept
    skipped = dropped if run.values.stop < count else 0
    summed = Folding(kept, Padding.circular, -skipped, (Coordinate(len(run.values), 1, stride), Coordinate()), kept)
    others = [c for a, each in enumerate(axes) for i, c in enumerate(each.coordinates) if (a, i) != place]
    parts = [summed, *(Folding.unpadded(c.length, c.stride) for c in others if c.length > 1)]
    source = replace(padded, offset=padded.offset + run.values.start * stride)
    shape, strides = zip(*((part.size, part.coordinates[0].stride) for part in parts))
    target = replace(source, shape=shape, strides=strides, offset=source.offset + skipped * stride)
    shorter = Coordinate(count - dropped, step, stride), axis.coordinates[1 - which]
    return (
        _launch(source, target, parts, False, device),
        replace(padded, offset=padded.offset + skipped * stride),
        replace(axis, first=axis.first + skipped * step, coordinates=shorter),
    )


def fold(padded: Tensor, x: Tensor, axes: Sequence[Folding], accumulate: bool, device: Device) -> Iterator[Launch]:
    """Writes all of x, or adds to it. `axes` include the batch and the channels. `padded` is overwritten."""
    axes = list(axes)
    while True:
        terms = {(a, which): axis.longest_run(which).terms for a, axis in enumerate(axes) for which in range(2)}
        if prod(terms.values()) <= MOST_TERMS:
            break
        place = max(terms, key=terms.__getitem__)
        launch, padded, axes[place[0]] = _shortened(padded, axes, place, device)
        yield launch
    yield _launch(padded, x, axes, accumulate, device)
