"""Small windows, reduced one axis at a time by whole-run operations on a sheet."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpuconv.cpu.copying import LINE_BYTES, Key, Move, aligned, in_turn, laid_out, writer
from gpuconv.cpu.sheets import Spread, spread, spread_everywhere
from gpuconv.cpu.slabs import loader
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


class Layout(NamedTuple):
    spreads: Sequence[Spread]
    steps: Shape  # in cells, along (batch, channels, *space)
    sheet: int  # cells for each combination of phases
    stages: list[Stage]
    shape: Shape  # of the true windows
    strides: Shape  # in cells, between them


def _rounds(taps: int, overlapping: bool) -> list[tuple[Sequence[int], int | None]]:
    """A long window is two shorter ones. If it is odd they share a tap, or else they leave out the last."""
    if taps <= 3:
        return [(range(taps), None)] if taps > 1 else []
    odd = taps - 1 if taps % 2 and not overlapping else None
    return [*_rounds(taps // 2 if odd else ceil_div(taps, 2), overlapping), ((0, taps // 2), odd)]


def layout(planes: Shape, spreads: Sequence[Spread], skip: int, channels_last: bool, overlapping: bool) -> Layout:
    """Of every `skip` windows along the last axis, one is true."""
    space = range(2, 2 + len(spreads))
    order = (0, *space, 1) if channels_last else (0, 1, *space)
    steps = dense_strides((*planes, *[along.pitch for along in spreads]), order)
    needed = 1 + sum((count - 1) * step for count, step in zip((*planes, *[s.positions for s in spreads]), steps))
    reaches = [along.reach * step for along, step in zip(spreads, steps[2:])]
    sheet, stages = round_up(needed + sum(reaches), LINE_BYTES), []
    for axis, (along, step) in enumerate(zip(spreads, steps[2:])):
        count, later = len(along.lines), prod(len(other.lines) for other in spreads[axis + 1 :])
        length = (later - 1) * sheet + needed + sum(reaches[axis:])
        for taps, odd in _rounds(along.taps, overlapping) if count == 1 else [(range(along.taps), None)]:
            shifts = [tap // count * along.lines[tap % count].dilation * step for tap in taps]
            unit = along.lines[0].dilation * step
            length -= max(shifts) + unit * bool(odd)
            starts = [tap % count * later * sheet + shift for tap, shift in zip(taps, shifts)]
            stages.append(Stage(axis, taps, starts, length, odd and odd * unit))
    shape = (*planes, *[along.positions for along in spreads[:-1]], ceil_div(spreads[-1].positions, skip))
    return Layout(spreads, steps, sheet, stages, shape, (*steps[:-1], steps[-1] * skip))


@lru_cache(maxsize=256)
def window_layout(planes: Shape, window: Window, channels_last: bool, overlapping: bool) -> Layout:
    """Taking a window at every cell of the last axis is cheaper than dealing its cells out into phases."""
    *others, last = window
    spreads = [
        *[spread(axis, range(axis.positions)) for axis in others],
        spread_everywhere(last, range(last.positions)),
    ]
    return layout(planes, spreads, last.stride, channels_last, overlapping)


class Sweep:
    """The scratch and the operations that serve every block of one layout."""

    def __init__(self, operation: np.ufunc, plan: Layout, dtype: DType, fill: Any) -> None:
        phases = list(product(*[along.lines for along in plan.spreads]))
        self._plan, self.run = plan, aligned((len(phases) * plan.sheet,), dtype)
        self.run.fill(fill)
        self._slabs = [
            (laid_out(self.run, (*plan.shape[:2], *[a.length for a in lines]), plan.steps, i * plan.sheet), lines)
            for i, lines in enumerate(phases)
        ]
        self._steps: list[Callable[[], Any]] = []
        self._stages = []
        sources: dict[int, np.ndarray] = {}
        for stage in plan.stages:
            terms = [self.run[start : start + stage.length] for start in stage.starts]
            source = sources.setdefault(stage.axis, self.run)
            terms += [source[stage.odd : stage.odd + stage.length]] if stage.odd else []
            self.run = (roomy := aligned((stage.length + 8,), dtype))[: stage.length]
            self._stages.append((terms, self.run))
            for i, term in enumerate(terms[1:]):
                self._steps.append(partial(operation, self.run if i else terms[0], term, out=self.run))
        self.results = self._narrowed = laid_out(self.run, plan.shape, plan.strides)
        pair = self.results.strides[-1]
        if plan.stages and dtype.itemsize < pair and pair in (2, 4, 8):
            self._narrowed = np.ndarray(plan.shape, f"<u{pair}", roomy, 0, self.results.strides)

    def _reduce(self, _: Key) -> None:
        for step in self._steps:
            step()

    def over(self, x: np.ndarray) -> Move:
        """Fills `results`, those of the true windows, from some planes of `x`."""
        return in_turn([*[loader(slab, lines, x) for slab, lines in self._slabs], self._reduce])

    def into(self, y: np.ndarray) -> Move:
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
        whole = sum((along.taps - 1) * jump for along, jump in zip(plan.spreads, jumps))
        dtype = np.min_scalar_type(whole)
        longest = plan.stages[0].length if plan.stages else len(self.run)
        hits, others, earlier = np.empty(longest, bool), np.empty(longest, dtype), None
        for stage, (terms, best) in zip(plan.stages, self._stages):
            hit, other, found = hits[: stage.length], others[: stage.length], np.empty(stage.length, dtype)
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
        offsets = laid_out(earlier, plan.shape, plan.strides)

        def find() -> np.ndarray:
            for step in steps:
                step()
            return offsets

        return find
