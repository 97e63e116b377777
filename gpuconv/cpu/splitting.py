"""Splits a problem into smaller problems of its own kind, for threads to take. Methods never know.

The split depends only on the problem, the layout and the thread count, and so do the result's bits.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import product
from math import prod
from typing import NamedTuple

from gpuconv.cpu import blocks, scratch, threads
from gpuconv.cpu.blocks import Arrays, Method, Slices, add_up, around, at, has_channels_last
from gpuconv.cpu.effort import is_plane_sum, is_tiny, nanoseconds
from gpuconv.cpu.replay import assign, in_a_part, is_replayed, replayed, side_by_side
from gpuconv.cpu.tiles.axes import reaching
from gpuconv.geometry.dtypes import accumulator
from gpuconv.geometry.problems import Algorithm, Columns, Conv, Pass, Pool, Problem, Resampling
from gpuconv.geometry.window import Axis, Padding, ceil_div

Chooser = Callable[[Problem], Method]
Run = Callable[[Arrays], None]
Direction = str | int  # a count among the problem's fields, or a spatial axis

# The least work that repays a thread. Python is slow when threads take turns at it, and a replay runs little.
_THREAD_NS, _REPLAYED_THREAD_NS = 800_000, 180_000
_SET_UP_NS = 30_000  # of a part, in Python
_LONG_NS = 40_000_000  # an interrupt waits for the parts that have begun, and the last part for the slowest thread
_VERY_LONG_NS, _THICK = 1_000_000_000, 8  # only a part so long is cut down to fewer than so many windows
_MAX_PARTS = 1024
_LONG_PIXEL = 64  # channels of a part, if they come last. With fewer, a pool is slower in parts than whole.
# Of a problem's time, the most that each part may take. An FFT that stays whole spreads its transforms instead.
_WORTH_SPLITTING, _WORTH_SPLITTING_FFT, _WORTH_HALVING = 0.75, 0.6, 0.53


class Part(NamedTuple):
    problem: Problem
    views: Mapping[str, Slices]  # by role
    term: int  # of a weight gradient, which is the sum of those of parts of the batch or the positions


def _is(problem: Problem, direction: Pass) -> bool:
    return isinstance(problem, Conv) and problem.direction is direction


def _directions(problem: Problem, count: int, channels_last: bool, has_indices: bool) -> list[Direction]:
    """The ways in which it can be split, the best first."""
    if isinstance(problem, Resampling):
        return ["batch", "positions", "channels"]
    if not isinstance(problem, Conv):
        by_rows = isinstance(problem, Pool) and not problem.backward and not has_indices
        space = list(range(len(problem.window))) if isinstance(problem, Pool) and by_rows else []
        if not channels_last:
            return ["batch", "channels", *space]
        is_wide = problem.channels >= _LONG_PIXEL * count and not is_plane_sum(problem)
        return ["batch", *space, *["channels"] * is_wide]
    backward = problem.direction is Pass.backward_input
    space = [
        i for i, a in enumerate(problem.window) if not backward or (a.mode is Padding.zeros and a.span >= a.stride)
    ]
    if problem.groups > 1:
        return ["batch", *space, "groups"] if channels_last else ["groups", "batch", *space]
    members = ["channels"] * (problem.direction is not Pass.forward) + ["filters"] * (not backward)
    return ["batch", *space, *members]


def _extent(problem: Problem, direction: Direction) -> int:
    if isinstance(direction, str):
        return getattr(problem, direction)
    assert isinstance(problem, Conv | Pool)
    axis = problem.window[direction]
    return axis.size if _is(problem, Pass.backward_input) else axis.positions


def _can_split(problem: Problem, direction: Direction, parts: int) -> bool:
    """No part along an axis may be mostly padding."""
    shortest = _extent(problem, direction) // parts
    if isinstance(direction, str) or not shortest:
        return shortest > 0
    assert isinstance(problem, Conv | Pool)
    axis = problem.window[direction]
    overhang = axis.covered - axis.before - axis.size
    if _is(problem, Pass.backward_input):
        return shortest > max(-overhang, -axis.before)
    return (shortest - 1) * axis.stride + axis.span > max(axis.before, overhang)


def _is_thin(problem: Problem, direction: Direction, parts: int) -> bool:
    """Whether the parts would share so many cells that methods lose their speed."""
    if isinstance(direction, str):
        return False
    assert isinstance(problem, Conv | Pool)
    return problem.window[direction].covered < _THICK * problem.window[direction].span * parts


def _at_positions(axis: Axis, positions: range) -> tuple[range, range, Axis]:
    """The cells, the positions, and the axis over them alone."""
    cells, local = around(axis, positions)
    overhang = local.covered - local.before - local.size
    return cells, positions, replace(local, after=max(min(overhang, axis.after), 0), mode=axis.mode)


def _at_cells(axis: Axis, cells: range) -> tuple[range, range, Axis]:
    (positions,) = reaching(axis, cells)
    before = axis.before + cells.start - positions.start * axis.stride
    local = replace(axis, size=len(cells), before=before, positions=len(positions))
    return cells, positions, replace(local, after=local.covered - before - len(cells))


def _part(problem: Problem, box: Mapping[Direction, range]) -> tuple[Problem, dict[str, Slices]]:
    whole = slice(None)
    counts = {name: run for name, run in box.items() if isinstance(name, str)}
    part = replace(problem, **{name: len(run) for name, run in counts.items()})  # type: ignore[arg-type]
    batch, channels, filters = (at(counts[n])[0] if n in counts else whole for n in ("batch", "channels", "filters"))
    if isinstance(part, Resampling):
        some = counts.get("positions", range(part.positions))
        views = {"x": (batch, channels), "w": (), "y": (batch, channels, *at(some))}
        return replace(part, start=part.start + some.start * part.down), views
    cells: list[slice] = []
    positions: list[slice] = []
    if isinstance(part, Conv | Pool):
        window, narrowed = list(part.window), _at_cells if _is(problem, Pass.backward_input) else _at_positions
        cells, positions = [whole] * len(window), [whole] * len(window)
        for i, run in box.items():
            if isinstance(i, int):
                some_cells, some_positions, window[i] = narrowed(window[i], run)
                cells[i], positions[i] = at(some_cells, some_positions)
        part = replace(part, window=tuple(window))
    if not isinstance(problem, Conv):
        x, y = (batch, channels, *cells), (batch, channels, *positions)
        return part, {"x": x, "dx": x, "y": y, "dy": y, "indices": y, "columns": (batch, _rows(problem, channels))}
    w = (filters, channels)
    if groups := counts.get("groups"):
        channels, filters = (slice(groups.start * n, groups.stop * n) for n in (problem.channels, problem.filters))
        w = (filters, whole)
    index = {"x": (batch, channels, *cells), "w": w, "y": (batch, filters, *positions)}
    return part, index | {"residual": index[problem.result], "bias": index[problem.result][1:2]}


def _rows(problem: Problem, channels: slice) -> slice:
    """Of im2col's matrix."""
    if not isinstance(problem, Columns) or channels.stop is None:
        return channels
    count = prod(axis.taps for axis in problem.window)
    return slice(channels.start * count, channels.stop * count)


def _runs(extent: int, parts: int) -> list[range]:
    return [range(extent * i // parts, extent * (i + 1) // parts) for i in range(parts)]


def _summed(problem: Problem, direction: Direction) -> bool:
    return _is(problem, Pass.backward_weight) and (direction == "batch" or isinstance(direction, int))


def _part_ns(problem: Problem, split: Mapping[Direction, int]) -> float | None:
    """The time of one of the largest parts, or None if there can be no such split."""
    if not all(_can_split(problem, *each) for each in split.items()):
        return None
    terms, adding = prod(parts for direction, parts in split.items() if _summed(problem, direction)), 0.0
    if isinstance(problem, Conv) and terms > 1:
        weights = problem.groups * problem.filters * problem.channels * prod(axis.taps for axis in problem.window)
        if (nbytes := terms * weights * accumulator(problem.dtype).itemsize) > blocks.MAX_BYTES:
            return None
        adding = nbytes / 10
    box = {}
    for direction, parts in split.items():
        extent = _extent(problem, direction)
        start = extent * (parts // 2) // parts
        box[direction] = range(start, min(start + ceil_div(extent, parts), extent))
    return nanoseconds(_part(problem, box)[0]) + adding


def _prime_factors(number: int) -> Iterator[int]:
    """The largest first."""
    factor = next((n for n in range(2, number + 1) if number % n == 0), None)
    if factor:
        yield from _prime_factors(number // factor)
        yield factor


def _split(problem: Problem, directions: list[Direction], count: int) -> dict[Direction, int]:
    """The number of parts in each direction: one for each thread that there is work for, and more if they are long."""
    split: dict[Direction, int] = {}
    time = nanoseconds(problem)

    def divide(factor: int, gain: float, directions: list[Direction] = directions) -> bool:
        """A later direction must be clearly quicker than an earlier one."""
        nonlocal split, time
        best, limit = split, time * gain
        for direction in directions:
            trial = split | {direction: split.get(direction, 1) * factor}
            if (found := _part_ns(problem, trial)) is not None and found < limit:
                best, time, limit = trial, found, 0.97 * found
        split, changed = best, best is not split
        return changed

    is_fft = isinstance(problem, Conv) and problem.algorithm is Algorithm.fft
    worthwhile = _WORTH_SPLITTING_FFT if is_fft else _WORTH_SPLITTING
    count = min(count, int((time / _SET_UP_NS) ** 0.5))
    for factor in _prime_factors(count):
        for smaller in range(factor, 1, -1):
            if divide(smaller, worthwhile):
                break
    while split and time > _LONG_NS and prod(split.values()) < _MAX_PARTS:
        thick = [d for d in directions if time > _VERY_LONG_NS or not _is_thin(problem, d, 2 * split.get(d, 1))]
        if not divide(2, _WORTH_HALVING, thick):
            break
    return split


def _parts(problem: Problem, split: Mapping[Direction, int]) -> Iterator[Part]:
    terms: dict[tuple[range, ...], int] = {}
    for runs in product(*[_runs(_extent(problem, direction), n) for direction, n in split.items()]):
        summed = tuple(run for direction, run in zip(split, runs) if _summed(problem, direction))
        yield Part(*_part(problem, dict(zip(split, runs))), terms.setdefault(summed, len(terms)))


def _run_part(part: Part, method: Method, arrays: Arrays) -> None:
    in_a_part.set(True)  # a task has a context of its own
    method.run({role: array[part.views[role]] for role, array in arrays.items()})


def _in_parts(choose: Chooser, problem: Problem, count: int, channels_last: bool, has_indices: bool) -> Run:
    parts = list(_parts(problem, _split(problem, _directions(problem, count, channels_last, has_indices), count)))
    methods, spread = [choose(part.problem) for part in parts], partial(threads.spread, appetite=threads.Appetite())

    def run(arrays: Arrays) -> None:
        if not parts[-1].term:
            side_by_side(spread, [partial(_run_part, *each, arrays) for each in zip(parts, methods)])
            return
        assert isinstance(problem, Conv)
        terms = scratch.empty((parts[-1].term + 1, *arrays["w"].shape), accumulator(problem.dtype))
        tasks: list[threads.Task] = [
            partial(_run_part, part, method, {**arrays, "w": terms[part.term]}) for part, method in zip(parts, methods)
        ]
        side_by_side(spread, tasks)
        assign(arrays["w"], add_up(terms))

    if len(parts) == 1:
        return methods[0].run
    return replayed(run) if all(is_replayed(method.run) for method in methods) else run


def on_every_core(choose: Chooser, problem: Problem) -> Method:
    """The method that `choose` gives, or for a large problem those that it gives for its parts."""
    whole = choose(problem)
    if is_tiny(problem):
        return whole
    most = int(nanoseconds(problem) // (_REPLAYED_THREAD_NS if is_replayed(whole.run) else _THREAD_NS))
    if most < 2:  # BLAS's threads would gain little, and then spin in the way of ours
        return whole._replace(run=partial(threads.with_threads, whole.run))
    in_parts = cache(partial(_in_parts, choose, problem))

    def run(arrays: Arrays) -> None:
        if (count := min(threads.count(), most)) == 1:
            whole.run(arrays)
        else:
            in_parts(count, has_channels_last(arrays["x" if "x" in arrays else "dx"]), "indices" in arrays)(arrays)

    return whole._replace(run=partial(threads.with_threads, run))
