"""A sweep reduces windows one axis at a time, by adding or comparing shifted runs of a flattened tile."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpuconv.cpu import scratch
from gpuconv.cpu.blocks import Slices
from gpuconv.cpu.copying import Action, in_turn
from gpuconv.cpu.replay import do
from gpuconv.cpu.scratch import CACHE_LINE, strided_view
from gpuconv.cpu.tiles.flat import FlatAxis, FlatTile, flat_axis, unstrided_flat_axis
from gpuconv.geometry.boxes import dense_strides
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Shape, Window, ceil_div, round_up


@cache
def into(operation: np.ufunc) -> Callable[..., object]:
    """With the result as its third argument, which NumPy deprecates for a maximum."""
    return operation if operation is np.add else lambda a, b, out: operation(a, b, out=out)


class Stage(NamedTuple):
    """Combines runs of the previous stage's result."""

    axis: int
    taps: Sequence[int]
    starts: Sequence[int]  # of each tap's run
    length: int
    odd: int | None  # where the run of a left-over tap starts, in the input of this axis's first stage


class SweepPlan(NamedTuple):
    axes: Sequence[FlatAxis]
    steps: Shape  # in cells, along (batch, channels, *space)
    length: int  # cells for each combination of phases
    stages: list[Stage]
    shape: Shape  # of the true windows
    strides: Shape  # in cells, between them


def halvings(taps: int, overlap: bool) -> list[tuple[Sequence[int], int | None]]:
    """Each stage's `taps` and `odd`. A long window is combined from its two halves, so n taps take log(n) stages.

    The halves of an odd window may `overlap` for a maximum. For a sum they leave out the last tap, which is added too.
    """
    if taps <= 3:
        return [(range(taps), None)] if taps > 1 else []
    odd = taps - 1 if taps % 2 and not overlap else None
    return [*halvings(taps // 2 if odd else ceil_div(taps, 2), overlap), ((0, taps // 2), odd)]


def plan_sweep(planes: Shape, axes: Sequence[FlatAxis], skip: int, channels_last: bool, overlap: bool) -> SweepPlan:
    """Of every `skip` windows along the last axis, one is true."""
    space = range(2, 2 + len(axes))
    order = (0, *space, 1) if channels_last else (0, 1, *space)
    steps = dense_strides((*planes, *[along.pitch for along in axes]), order)
    needed = 1 + sum((count - 1) * step for count, step in zip((*planes, *[s.positions for s in axes]), steps))
    reaches = [along.reach * step for along, step in zip(axes, steps[2:])]
    cells, stages = round_up(needed + sum(reaches), CACHE_LINE), []
    for axis, (along, step) in enumerate(zip(axes, steps[2:])):
        count, later = len(along.phases), prod(len(other.phases) for other in axes[axis + 1 :])
        length = (later - 1) * cells + needed + sum(reaches[axis:])
        for taps, odd in halvings(along.taps, overlap) if count == 1 else [(range(along.taps), None)]:
            shifts = [tap // count * along.phases[tap % count].dilation * step for tap in taps]
            unit = along.phases[0].dilation * step
            length -= max(shifts) + unit * bool(odd)
            starts = [tap % count * later * cells + shift for tap, shift in zip(taps, shifts)]
            stages.append(Stage(axis, taps, starts, length, odd and odd * unit))
    shape = (*planes, *[along.positions for along in axes[:-1]], ceil_div(axes[-1].positions, skip))
    return SweepPlan(axes, steps, cells, stages, shape, (*steps[:-1], steps[-1] * skip))


@lru_cache(maxsize=256)
def plan_window_sweep(planes: Shape, window: Window, channels_last: bool, overlap: bool) -> SweepPlan:
    """The last axis gets a window at every cell, which is cheaper than splitting it into phases."""
    *others, last = window
    return plan_sweep(planes, [*map(flat_axis, others), unstrided_flat_axis(last)], last.stride, channels_last, overlap)


class Sweep:
    """The scratch and the operations that serve every block with one plan."""

    def __init__(self, operation: np.ufunc, plan: SweepPlan, dtype: DType, padding: Any) -> None:
        self._plan, self._tile = plan, FlatTile(plan.shape[:2], plan.axes, plan.steps, plan.length, dtype, padding)
        self.run = self._tile.memory.ravel()  # and after the loop below, the last stage's result
        self._calls: list[Callable[[], Any]] = []
        self._stages = []
        sources: dict[int, np.ndarray] = {}
        for stage in plan.stages:
            terms = [self.run[start : start + stage.length] for start in stage.starts]
            source = sources.setdefault(stage.axis, self.run)
            terms += [source[stage.odd : stage.odd + stage.length]] if stage.odd else []
            self.run = scratch.empty((stage.length,), dtype)
            self._stages.append((terms, self.run))
            for i, term in enumerate(terms[1:]):
                self._calls.append(partial(do, into(operation), self.run if i else terms[0], term, self.run))
        self.results = strided_view(self.run, plan.shape, plan.strides)

    def _reduce(self, _: Slices) -> None:
        for call in self._calls:
            call()

    def over(self, x: np.ndarray) -> Action:
        """Fills `results`, those of the true windows, from some planes of `x`."""
        return in_turn([self._tile.loader(x), self._reduce])

    def finder(self, jumps: Sequence[int], with_nan: bool) -> Callable[[], np.ndarray]:
        """Gives each window's first tap that holds its maximum, as the sum of its `jumps` along each axis.

        Each stage notes how far before the last tap each maximum lies, and keeps the furthest.
        """
        plan, calls = self._plan, list[Callable[[], Any]]()
        whole = sum((along.taps - 1) * jump for along, jump in zip(plan.axes, jumps))
        dtype = np.min_scalar_type(whole)
        longest = plan.stages[0].length if plan.stages else len(self.run)
        hits, nans = scratch.empty((2, round_up(longest, CACHE_LINE)), np.dtype(bool))
        others, earlier = scratch.empty((longest,), dtype), None
        for stage, (terms, best) in zip(plan.stages, self._stages):
            hit, other, found = hits[: stage.length], others[: stage.length], scratch.empty((stage.length,), dtype)
            for tap, start, term in zip(stage.taps, stage.starts, terms):
                distance: Any = dtype.type((stage.taps[-1] - tap) * jumps[stage.axis])
                target = other if tap else found
                if earlier is None and tap == stage.taps[-1]:
                    break
                if earlier is not None:
                    before = earlier[start : start + stage.length]
                    calls += [partial(do, np.add, before, distance, target)] * bool(distance)
                    distance = target if distance else before
                calls.append(partial(do, np.equal, term, best, hit))
                if with_nan:  # which is the maximum of any window that holds it
                    nan = nans[: stage.length]
                    calls += [partial(do, np.not_equal, term, term, nan), partial(do, np.logical_or, hit, nan, hit)]
                calls.append(partial(do, np.multiply, hit.view("B"), distance, target))
                calls += [partial(do, into(np.maximum), found, other, found)] * bool(tap)
            earlier = found
        earlier = scratch.zeros((longest,), dtype) if earlier is None else earlier
        calls.append(partial(do, np.subtract, dtype.type(whole), earlier, earlier))
        offsets = strided_view(earlier, plan.shape, plan.strides)

        def find() -> np.ndarray:
            for call in calls:
                call()
            return offsets

        return find
