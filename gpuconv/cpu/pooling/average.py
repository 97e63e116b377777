"""Average pooling."""

from collections.abc import Sequence
from functools import lru_cache, reduce
from math import prod
from typing import Any, TypeGuard

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import Arrays, add_up, at, by_shape, cover, native
from gpuconv.cpu.copying import writer
from gpuconv.cpu.pooling import plane_sums
from gpuconv.cpu.pooling.lines import plan_lines, reduce_lines
from gpuconv.cpu.pooling.planning import Pooling, PoolPlan, along_axes, plan_pool
from gpuconv.cpu.pooling.reduction import cells_under, is_one_window, reduce_cells, reduce_windows
from gpuconv.cpu.pooling.sweep import Sweep, plan_window_sweep
from gpuconv.cpu.replay import assign, constant, do
from gpuconv.cpu.tiles.axes import AnyAxis, TileAxis, real_cells, starts
from gpuconv.cpu.tiles.padded import in_space, load
from gpuconv.geometry.boxes import Box, boxes
from gpuconv.geometry.dtypes import FLOAT64, DType, accumulator
from gpuconv.geometry.problems import Pool
from gpuconv.geometry.window import Axis, Shape, Window


def _padded_count(axis: Axis, positions: range) -> np.ndarray:
    return np.minimum(-((starts(axis, positions) - axis.size - axis.after) // axis.dilation), axis.taps)


def divisors_at(problem: Pooling, axes: Sequence[AnyAxis], positions: Box, dtype: DType) -> np.ndarray:
    if isinstance(problem, Pool) and (problem.divisor or not any(axis.leaves_input for axis in problem.window)):
        return np.array(problem.divisor or float(prod(axis.taps for axis in problem.window)), dtype)
    if isinstance(problem, Pool) and problem.count_padding:
        counts = list(map(_padded_count, problem.window, positions))
    else:
        counts = [real_cells(axis, part)[1] for axis, part in zip(axes, positions)]
    # Dividing by one number is quicker than by an array of them.
    counts = [count[:1] if count.min() == count.max() else count for count in counts]
    return np.maximum(reduce(np.multiply, along_axes(counts), np.ones(())), 1).astype(dtype)


def real_parts(source: np.ndarray, result: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Real and imaginary parts go separately, so that an infinity in one stays out of the other."""
    return [(source.real, result.real), (source.imag, result.imag)] if result.dtype.kind == "c" else [(source, result)]


def is_global(problem: Pooling) -> TypeGuard[Pool]:
    """Whether each plane is one window."""
    return isinstance(problem, Pool) and all(
        axis.taps == axis.size == axis.covered and not axis.before for axis in problem.window
    )


def _window_sums(x: np.ndarray, axes: Sequence[TileAxis], dtype: DType) -> np.ndarray:
    """In an array of their own."""
    tile = load(x, axes, dtype)
    if is_one_window(axes) and plane_sums.can_run(tile):
        return plane_sums.plane_sums(tile)
    sums = reduce_windows(np.add, tile, axes, FLOAT64)
    return scratch.copy_of(sums) if sums is tile else sums


def _tile_sums(x: np.ndarray, plan: PoolPlan, positions: Box, dtype: DType) -> np.ndarray | None:
    if plan.by_axis:
        cells = scratch.as_type(in_space(x, at(*cells_under(plan, positions))), dtype)
        return reduce_cells(np.add, cells, plan, positions)
    return add_up(_window_sums(x, axes, dtype) for _, axes in plan.tile_axes(positions))


def _divide_as(sums: np.ndarray, divisors: np.ndarray, out: np.ndarray, dtype: DType) -> None:
    np.divide(sums, divisors, out, dtype=dtype, casting="unsafe")


def divide_in_blocks(problem: Pooling, sums: np.ndarray, axes: Sequence[AnyAxis], positions: Box, out: Any) -> None:
    """For a large box of positions, whose divisors would take too much scratch at once."""
    dtype = accumulator(native(out.dtype))
    for box in boxes(out.shape[2:], blocks.CACHE_BYTES // 8):
        divisors = divisors_at(problem, axes, tuple(run[part] for run, part in zip(positions, at(*box))), dtype)
        do(_divide_as, in_space(sums, at(*box)), constant(divisors), in_space(out, at(*box)), dtype)


def divide(sums: Any, divisors: np.ndarray, out: np.ndarray) -> None:
    np.divide(sums, divisors, out, casting="unsafe")


def _average_by_lines(problem: Pooling, window: Window, x: np.ndarray, y: np.ndarray, dtype: DType) -> None:
    plan = plan_lines(y, window, dtype.itemsize)
    for box in cover(y.shape, plan.block):
        parts, out = plan.parts(box[2:]), y[at(*box)] if plan.is_one_part else None
        sums = add_up(reduce_lines(np.add, x[at(*box[:2], *cells)], axes, dtype, 0, out) for cells, axes in parts)
        if sums is None:
            assign(y[at(*box)], 0)
        else:
            divide_in_blocks(problem, sums, window, box[2:], y[at(*box)])
        del sums  # before the next block's scratch is taken


def _average(problem: Pooling, x: np.ndarray, y: np.ndarray) -> None:
    dtype = accumulator(native(y.dtype))
    if x.dtype == dtype and is_global(problem) and plane_sums.can_run(x):
        do(divide, plane_sums.plane_sums(x), constant(divisors_at(problem, problem.window, (), dtype)), y)
        return
    plan = plan_pool(problem, x)
    if plan.by_lines:
        _average_by_lines(problem, plan.by_lines, x, y, dtype)
        return

    @lru_cache(4)
    def sweep_for(counts: Shape, window: Window) -> Sweep:
        return Sweep(np.add, plan_window_sweep(counts, window, plan.channels_last, False), dtype, 0)

    for positions in cover(y.shape[2:], plan.block[2:]):
        cells, local, _ = plan.around(positions)
        sources, targets = in_space(x, at(*cells)), in_space(y, at(*positions))
        divisors = constant(divisors_at(problem, plan.axes, positions, dtype))
        for counts, alike in by_shape(y.shape[:2], plan.block):
            if local.swept:
                sweep = sweep_for(counts, local.swept)
                add, store = sweep.over(sources), writer(targets, sweep.results)
            for planes in alike:
                target = targets[planes]
                if not local.swept:
                    sums = _tile_sums(sources[planes], plan, positions, dtype)
                else:
                    add(planes)
                    sums = sweep.results
                    if target.dtype == dtype:  # copying short rows is quicker than dividing them
                        store(planes)
                        sums = target
                do(divide, 0 if sums is None else sums, divisors, target)


def forward(problem: Pooling, arrays: Arrays) -> None:
    for x, y in real_parts(arrays["x"], arrays["y"]):
        _average(problem, x, y)
