"""The gradient of average pooling. A window's share, its gradient over its divisor, goes to each of its cells."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import prod

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import Arrays, add_up, at, by_shape, cover, native
from gpuconv.cpu.copying import writer
from gpuconv.cpu.pooling import segments, times
from gpuconv.cpu.pooling.average import divide_in_blocks, divisors_at, is_global, real_parts
from gpuconv.cpu.pooling.lines import plan_lines, reduce_lines
from gpuconv.cpu.pooling.planning import Pooling, PoolPlan, layout_of, plan_pool, plans
from gpuconv.cpu.pooling.reduction import cells_under, reduce_cells
from gpuconv.cpu.pooling.sweep import Sweep, plan_sweep
from gpuconv.cpu.replay import assign, constant, do, refuse
from gpuconv.cpu.scatter import fold, scatter, sum_type, summing_into
from gpuconv.cpu.tiles.axes import Index, TileAxis, reaching, simplified
from gpuconv.cpu.tiles.flat import flat_axis_of
from gpuconv.cpu.tiles.padded import in_space
from gpuconv.geometry.boxes import Box, boxes
from gpuconv.geometry.dtypes import accumulator
from gpuconv.geometry.problems import Pool
from gpuconv.geometry.window import Axis, Shape, ceil_div, positions, sizes

Share = Callable[[np.ndarray, np.ndarray], None]  # from dy to dx


def _sweep_shares(problem: Pool, plan: PoolPlan, dy: np.ndarray, dx: np.ndarray) -> None:
    """With the shares a stride apart and zeros between them, each cell's gradient is the sum of a window."""
    window, dtype = problem.window, accumulator(native(dx.dtype))

    @lru_cache(4)
    def sweep_for(counts: Shape, *shares: tuple[int, range]) -> Sweep:
        axes = []
        for axis, (count, places) in zip(window, shares):
            moves: list[tuple[Index, Index]] = [(slice(places[0], places[-1] + 1, places.step), slice(None))]
            axes.append(flat_axis_of(TileAxis(count, axis.taps, 1, axis.dilation, count + axis.span - 1, moves, True)))
        return Sweep(np.add, plan_sweep(counts, axes, 1, plan.channels_last, False), dtype, 0)

    for cells in cover(dx.shape[2:], plan.block[2:]):
        positions = tuple(reaching(axis, part)[0] for axis, part in zip(window, cells))
        sources, targets = in_space(dy, at(*positions)), in_space(dx, at(*cells))
        if not all(positions):
            scratch.filled(targets)
            continue
        divisors, shares = constant(divisors_at(problem, window, positions, dtype)), []
        for axis, part, over in zip(window, cells, positions):
            first = over.start * axis.stride + axis.span - 1 - axis.before - part.start
            shares.append((len(part), range(first, first + len(over) * axis.stride, axis.stride)))
        for counts, alike in by_shape(dx.shape[:2], plan.block):
            sweep = sweep_for(counts, *shares)
            divided = scratch.empty_like(sources[: counts[0], : counts[1]], dtype)
            add, store = sweep.over(divided), writer(targets, sweep.results)
            for planes in alike:
                do(np.divide, scratch.as_type(sources[planes], dtype), divisors, divided)
                add(())
                store(planes)


def _spaced(axis: Axis) -> Axis:
    """A window for each cell, over the shares a stride apart."""
    size = (axis.positions - 1) * axis.stride + 1
    return Axis(size, axis.taps, 1, axis.dilation, axis.span - 1 - axis.before, 0, axis.size)


def _spaced_line(axis: Axis, along: TileAxis, cells: range) -> tuple[range, TileAxis]:
    """From a line over these `cells` of `_spaced(axis)`, the positions that they hold, and a line over those."""
    positions = range(ceil_div(cells.start, axis.stride), ceil_div(cells.stop, axis.stride))
    if axis.stride == 1:
        return positions, along
    moves: list[tuple[Index, Index]] = []
    for targets, sources in along.moves:
        shares, between = np.divmod(np.arange(cells.start, cells.stop)[sources], axis.stride)
        moves.append(
            simplified((np.arange(along.length)[targets][between == 0], shares[between == 0] - positions.start))
        )
    return positions, along._replace(moves=moves, padded=True)


def _share_by_lines(problem: Pool, dy: np.ndarray, dx: np.ndarray) -> None:
    """As in `_sweep_shares`."""
    window, dtype = problem.window, accumulator(native(dx.dtype))
    plan = plan_lines(dx, tuple(map(_spaced, window)), dtype.itemsize, copied=True)

    def shares(grads: np.ndarray, positions: Box) -> np.ndarray:
        divide_in_blocks(problem, grads, window, positions, divided := scratch.empty_like(grads, dtype))
        return divided

    def sums(box: Box, out: np.ndarray | None) -> Iterator[np.ndarray]:
        for cells, spaced in plan.parts(box[2:]):
            positions, axes = zip(*map(_spaced_line, window, spaced, cells))
            if all(positions):
                yield reduce_lines(np.add, shares(dy[at(*box[:2], *positions)], positions), axes, dtype, 0, out)

    for box in cover(dx.shape, plan.block):
        target = dx[at(*box)]
        if (total := add_up(sums(box, target if plan.is_one_part else None))) is not target:
            assign(target, 0 if total is None else total)
        del total  # before the next block's scratch is taken


def _share_evenly(problem: Pool, dy: np.ndarray, dx: np.ndarray) -> None:
    """One window covers each plane."""
    dtype = accumulator(native(dx.dtype))
    divisor = constant(divisors_at(problem, problem.window, (), dtype))
    for box in boxes(dy.shape[:2], blocks.CACHE_BYTES // dtype.itemsize):
        grads = scratch.as_type(dy[at(*box)], dtype)
        do(np.divide, grads, divisor, shares := scratch.empty_like(grads, dtype))
        assign(dx[at(*box)], scratch.as_type(shares, dx.dtype))


def _scatter_shares(problem: Pooling, plan: PoolPlan, dy: np.ndarray, dx: np.ndarray) -> None:
    refuse()
    dtype = sum_type(plan.axes, accumulator(native(dx.dtype)))
    divisors = lru_cache(1)(partial(divisors_at, problem, plan.axes, dtype=dtype))

    def tile(grads: np.ndarray, _: Box, positions: Box, axes: Sequence[TileAxis]) -> np.ndarray:
        shares = in_space(grads, at(*positions)).astype(dtype, copy=False) / divisors(positions)
        return fold(shares[(None,) * len(axes)], axes, dtype)

    for box in plan.input_boxes(dx.shape):
        with summing_into(dx[at(*box)], dtype) as total:
            scatter(total, box[2:], plan.axes, plan.block[2:], plan.taps, partial(tile, dy[at(*box[:2])]))


def _gather_shares(problem: Pooling, plan: PoolPlan, dy: np.ndarray, dx: np.ndarray) -> None:
    axes, dtype = plan_pool(problem, dx).axes, accumulator(native(dx.dtype))
    for box in cover(dx.shape, plan.block):
        positions = cells_under(plan, box[2:])
        grads, divisors = (
            scratch.as_type(dy[at(*box[:2], *positions)], dtype),
            divisors_at(problem, axes, positions, dtype),
        )
        do(np.divide, grads, constant(divisors), shares := scratch.empty_like(grads, dtype))
        assign(dx[at(*box)], reduce_cells(np.add, shares, plan, box[2:]))


@lru_cache(maxsize=256)
def _quickest(problem: Pool, layout: times.Layout, cache_bytes: int) -> Share:
    """Each way takes about as long as the forward pass that it resembles, and what is added here."""
    if is_global(problem):
        return partial(_share_evenly, problem)
    window, last, (time, tiled) = problem.window, problem.window[-1], plans(problem, layout, cache_bytes)["tiles"]
    cells, shares = (layout.planes * prod(counts(window)) for counts in (sizes, positions))
    time = 40_000 + 1.2 * time + 0.4 * cells * layout.words + 29 * shares / layout.row(last.positions, last.stride)
    ways: dict[str, tuple[float, Share]] = {"tiles": (time, partial(_scatter_shares, problem, tiled))}
    time = times.by_lines(tuple(map(_spaced, window)), layout, positions(window))
    ways["lines"] = 0.87 * time + 0.13 * shares, partial(_share_by_lines, problem)
    by_cell = replace(problem, window=tuple(replace(axis, stride=1, positions=axis.size) for axis in window))
    if swept := plans(by_cell, layout, cache_bytes).get("sweep"):
        ways["sweep"] = 0.85 * swept[0] + 0.12 * shares, partial(_sweep_shares, problem, swept[1])
    if segments.can_run(window):
        ways["segments"] = segments.nanoseconds(window, layout), partial(do, segments.share, problem)
    return times.quickest(ways)


def _share(problem: Pooling, dy: np.ndarray, dx: np.ndarray) -> None:
    layout, cache_bytes = layout_of(problem, dx), blocks.cache_bytes()
    if isinstance(problem, Pool):
        return _quickest(problem, layout, cache_bytes)(dy, dx)
    # The windows over a cell are themselves an adaptive window, with sizes and positions swapped.
    swapped = plan_pool(replace(problem, sizes=problem.positions, positions=problem.sizes), dx)
    if swapped.by_axis:
        return _gather_shares(problem, swapped, dy, dx)
    return _scatter_shares(problem, plans(problem, layout, cache_bytes)["tiles"][1], dy, dx)


def backward(problem: Pooling, arrays: Arrays) -> None:
    for dy, dx in real_parts(arrays["dy"], arrays["dx"]):
        _share(problem, dy, dx)
