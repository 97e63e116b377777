"""Small windows, reduced one axis at a time by whole-run operations on a flattened tile."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpuconv.cpu import scratch
from gpuconv.cpu.copying import Slices, Step, in_turn, writer
from gpuconv.cpu.scratch import CACHE_LINE, strided_view
from gpuconv.cpu.tiles.flat import FlatAxis, flat_axis, unstrided_flat_axis
from gpuconv.cpu.tiles.padded import loader
from gpuconv.geometry.boxes import dense_strides
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Shape, Window, ceil_div, round_up


class Stage(NamedTuple):
    """Combines runs of the previous stage's result."""

    axis: int
    taps: Sequence[int]
    starts: Sequence[int]  # of each tap's run
    length: int
    odd: int | None  # the start of one more run, in what the axis's first stage read


class SweepPlan(NamedTuple):
    flat_axes: Sequence[FlatAxis]
    steps: Shape  # in cells, along (batch, channels, *space)
    flat: int  # cells for each combination of phases
    stages: list[Stage]
    shape: Shape  # of the true windows
    strides: Shape  # in cells, between them


def _rounds(taps: int, overlapping: bool) -> list[tuple[Sequence[int], int | None]]:
    """A long window is two shorter ones. If it is odd they share a tap, or else they leave out the last."""
    if taps <= 3:
        return [(range(taps), None)] if taps > 1 else []
    odd = taps - 1 if taps % 2 and not overlapping else None
    return [*_rounds(taps // 2 if odd else ceil_div(taps, 2), overlapping), ((0, taps // 2), odd)]


def plan_sweep(
    planes: Shape, flat_axes: Sequence[FlatAxis], skip: int, channels_last: bool, overlapping: bool
) -> SweepPlan:
    """Of every `skip` windows along the last axis, one is true."""
    space = range(2, 2 + len(flat_axes))
    order = (0, *space, 1) if channels_last else (0, 1, *space)
    steps = dense_strides((*planes, *[along.pitch for along in flat_axes]), order)
    needed = 1 + sum((count - 1) * step for count, step in zip((*planes, *[s.positions for s in flat_axes]), steps))
    reaches = [along.reach * step for along, step in zip(flat_axes, steps[2:])]
    flat, stages = round_up(needed + sum(reaches), CACHE_LINE), []
    for axis, (along, step) in enumerate(zip(flat_axes, steps[2:])):
        count, later = len(along.tile_axes), prod(len(other.tile_axes) for other in flat_axes[axis + 1 :])
        length = (later - 1) * flat + needed + sum(reaches[axis:])
        for taps, odd in _rounds(along.taps, overlapping) if count == 1 else [(range(along.taps), None)]:
            shifts = [tap // count * along.tile_axes[tap % count].dilation * step for tap in taps]
            unit = along.tile_axes[0].dilation * step
            length -= max(shifts) + unit * bool(odd)
            starts = [tap % count * later * flat + shift for tap, shift in zip(taps, shifts)]
            stages.append(Stage(axis, taps, starts, length, odd and odd * unit))
    shape = (*planes, *[along.positions for along in flat_axes[:-1]], ceil_div(flat_axes[-1].positions, skip))
    return SweepPlan(flat_axes, steps, flat, stages, shape, (*steps[:-1], steps[-1] * skip))


@lru_cache(maxsize=256)
def plan_window_sweep(planes: Shape, window: Window, channels_last: bool, overlapping: bool) -> SweepPlan:
    """Taking a window at every cell of the last axis is cheaper than dealing its cells out into phases."""
    *others, last = window
    flat_axes = [
        *[flat_axis(axis, range(axis.positions)) for axis in others],
        unstrided_flat_axis(last, range(last.positions)),
    ]
    return plan_sweep(planes, flat_axes, last.stride, channels_last, overlapping)


class Sweep:
    """The scratch and the operations that serve every block of one layout."""

    def __init__(self, operation: np.ufunc, plan: SweepPlan, dtype: DType, fill: Any) -> None:
        phases = list(product(*[along.tile_axes for along in plan.flat_axes]))
        self._plan, self.run = plan, scratch.empty((len(phases) * plan.flat,), dtype)
        self.run.fill(fill)
        self._tiles = [
            (
                strided_view(self.run, (*plan.shape[:2], *[a.length for a in tile_axes]), plan.steps, i * plan.flat),
                tile_axes,
            )
            for i, tile_axes in enumerate(phases)
        ]
        self._steps: list[Callable[[], Any]] = []
        self._stages = []
        sources: dict[int, np.ndarray] = {}
        for stage in plan.stages:
            terms = [self.run[start : start + stage.length] for start in stage.starts]
            source = sources.setdefault(stage.axis, self.run)
            terms += [source[stage.odd : stage.odd + stage.length]] if stage.odd else []
            self.run = (roomy := scratch.empty((stage.length + 8,), dtype))[: stage.length]
            self._stages.append((terms, self.run))
            for i, term in enumerate(terms[1:]):
                self._steps.append(partial(operation, self.run if i else terms[0], term, out=self.run))
        self.results = self._narrowed = strided_view(self.run, plan.shape, plan.strides)
        pair = self.results.strides[-1]
        if plan.stages and dtype.itemsize < pair and pair in (2, 4, 8):
            self._narrowed = np.ndarray(plan.shape, f"<u{pair}", roomy, 0, self.results.strides)

    def _reduce(self, _: Slices) -> None:
        for step in self._steps:
            step()

    def over(self, x: np.ndarray) -> Step:
        """Fills `results`, those of the true windows, from some planes of `x`."""
        return in_turn([*[loader(tile, tile_axes, x) for tile, tile_axes in self._tiles], self._reduce])

    def into(self, y: np.ndarray) -> Step:
        """Stores `results`. Narrowing an integer to its first bytes is quicker than stepping over the others."""
        if self._narrowed is not self.results and y.dtype == self.run.dtype:
            target, source = y.view(f"<u{y.itemsize}"), self._narrowed
            return lambda planes: target.__setitem__(planes, source)
        return writer(y, self.results)

    def finder(self, jumps: Sequence[int]) -> Callable[[], np.ndarray]:
        """Gives each window's first tap that holds its maximum, as the sum of its `jumps` along each axis.

        Each stage notes how far short of the last tap the maximum lies. Unless there is a NaN, the most is the first.
        """
        plan, steps = self._plan, list[Callable[[], Any]]()
        whole = sum((along.taps - 1) * jump for along, jump in zip(plan.flat_axes, jumps))
        dtype = np.min_scalar_type(whole)
        longest = plan.stages[0].length if plan.stages else len(self.run)
        hits, others, earlier = scratch.empty((longest,), np.dtype(bool)), scratch.empty((longest,), dtype), None
        for stage, (terms, best) in zip(plan.stages, self._stages):
            hit, other, found = hits[: stage.length], others[: stage.length], scratch.empty((stage.length,), dtype)
            for tap, start, term in zip(stage.taps, stage.starts, terms):
                short: Any = np.array((stage.taps[-1] - tap) * jumps[stage.axis], dtype)
                target = other if tap else found
                if earlier is None and tap == stage.taps[-1]:
                    break
                if earlier is not None:
                    before = earlier[start : start + stage.length]
                    steps += [partial(np.add, before, short, target)] * bool(short)
                    short = target if short else before
                steps += [partial(np.equal, term, best, hit), partial(np.multiply, hit.view("B"), short, target)]
                steps += [partial(np.maximum, found, other, out=found)] * bool(tap)
            earlier = found
        earlier = np.zeros(longest, dtype) if earlier is None else earlier
        steps.append(partial(np.subtract, np.array(whole, dtype), earlier, earlier))
        offsets = strided_view(earlier, plan.shape, plan.strides)

        def find() -> np.ndarray:
            for step in steps:
                step()
            return offsets

        return find
