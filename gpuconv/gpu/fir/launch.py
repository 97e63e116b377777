"""Turns a tiling into a plan: the planning side of kernels/fir."""

from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from gpuconv.geometry.boxes import even_length, slowest_first
from gpuconv.geometry.dtypes import accumulator
from gpuconv.geometry.problems import Activation, Pass
from gpuconv.geometry.window import Padding, Shape, ceil_div, round_up
from gpuconv.gpu import shared_layout
from gpuconv.gpu.common import epilogue
from gpuconv.gpu.common.contraction import whole_result
from gpuconv.gpu.common.matrix import whole
from gpuconv.gpu.common.split_k import PARTIAL_BYTES, slice_count, split_k_reduce, sum_partials
from gpuconv.gpu.cost import Work
from gpuconv.gpu.fir.correlation import OUT, SOURCE, WEIGHTS, Array
from gpuconv.gpu.fir.tiling import LONGEST_CHAIN, MOST_THREADS, Tiling
from gpuconv.gpu.plan import Kernel, Launch, Plan
from gpuconv.gpu.tensor import WIDEST_ACCESS, Tensor, Tensors, dense, index_type

_MOST_SOLVED = 3  # pitches, since the solver tries all their combinations


def _unravel(count: int, extents: Shape) -> np.ndarray:
    """The coordinates, fastest first, of the first `count` points of a box."""
    return np.array(np.unravel_index(np.arange(min(count, prod(extents))), extents, order="F"))


def _access(coordinates: np.ndarray, nbytes: int) -> shared_layout.Access:
    """From a row for each coordinate. The solver has the slowest first, and gets one more, whose pitch is the size."""
    varying = 1 + np.flatnonzero(coordinates[1:].any(axis=1))
    coordinates[varying[_MOST_SOLVED:]] = 0
    return shared_layout.Access(np.pad(coordinates, ((0, 1), (0, 0)))[::-1].T, nbytes)


def _pitches(tiling: Tiling, which: int) -> tuple[Shape, int]:
    """Of a tile in shared memory, and its elements. The sums have one more coordinate, the member of the team."""
    sliding, order, rank = tiling.sliding, tiling.sliding.orders[which], len(tiling.tiles)
    extent = [*tiling.extents[which], tiling.team if which == OUT else 1]
    # Where the first warp's threads begin to slide, and which elements they copy first.
    *subtile, member = _unravel(32, (*tiling.subtiles, tiling.team))
    line = np.unravel_index(member, tiling.lines, order="F")
    points = [
        position * (tiling.run if i == 0 else 1) * bool(c.picks_weights if which == WEIGHTS else c.steps[which])
        + tap * (sliding.line_taps if i == 0 else 1) * (which != OUT)
        for i, (c, position, tap) in enumerate(zip(sliding.coordinates, subtile, line))
    ]
    copied = _unravel(32, (*(extent[i] for i in order), 1))[[*map(order.index, range(rank)), rank]]
    accesses = _access(np.array([*points, member * (which == OUT)]), WIDEST_ACCESS), _access(copied, sliding.itemsize)
    pitches = shared_layout.solve((1, *extent[::-1]), sliding.itemsize, WIDEST_ACCESS, *accesses).pitches
    return pitches[:0:-1], pitches[0]


def _run(extents: Shape, threads: int) -> tuple[int, int]:
    """Which of the extents, fastest first, threads run along, and how many of them take turns on it."""

    def cost(choice: tuple[int, int]) -> float:
        place, leap = choice
        rounds, together = ceil_div(prod(extents) // extents[place] * leap, threads), prod(extents[:place]) * leap
        return rounds * (2 * len(extents) + ceil_div(extents[place], leap)) * (1 + 8 / min(together, 32))

    choices = (
        (place, max(1, min(extent, rounds * threads * extent // prod(extents))))
        for place, extent in enumerate(extents)
        for rounds in (1, 2, 3, 4)
    )
    return min(choices, key=cost)


def _strides(tensor: Tensor) -> dict[str, Any]:
    return {"offset": tensor.offset, "step": tensor.strides}


def _lattice(tiling: Tiling, which: int, array: Array, pitch: Shape) -> dict[str, Any]:
    coordinates, order, extent = tiling.sliding.coordinates, tiling.sliding.orders[which], tiling.extents[which]
    place, leap = _run(tuple(extent[i] for i in order), tiling.threads)
    along = order[place]
    starts, axis = [leap if i == along else count for i, count in enumerate(extent)], coordinates[along].axis
    return {
        "strides": _strides(array.tensor),
        "start": array.start,
        "size": array.tensor.shape,
        "step": [c.steps[which] for c in coordinates],
        "byte": tiling.weights_byte if which == WEIGHTS else 0,
        "extent": extent,
        "pitch": pitch[: len(extent)],
        "starts": starts,
        "runs": prod(starts),
        "is_run_coordinate": [i == along for i in range(len(extent))],
        "is_run_axis": [i == axis for i in range(len(array.start))],
        "leap": leap,
        "run_axis": axis,
        "shared_leap": leap * pitch[along],
        "index_leap": leap * coordinates[along].steps[which],
        "run_size": array.tensor.shape[axis],
        "run_stride": array.tensor.strides[axis],
    }


def _spans(tiling: Tiling, which: int, counts: list[int]) -> list[int]:
    """How far so many steps along each coordinate move along each axis of an array."""
    spans = [0] * len(tiling.sliding.correlation.modes)
    for c, count in zip(tiling.sliding.coordinates, counts):
        spans[c.axis] += count * abs(c.steps[which])
    return spans


def _reach(tiling: Tiling, which: int, array: Array) -> int:
    """Bounds every index and offset that the kernel forms. A batch of loads looks eight leaps ahead."""
    counts = [c.positions + c.taps + 9 * n for c, n in zip(tiling.sliding.coordinates, tiling.extents[which])]
    indices = [abs(start) + span for start, span in zip(array.start, _spans(tiling, which, counts))]
    return max(array.tensor.reach, 2 * max(array.tensor.shape) + max(indices), *counts)


def _launch(tiling: Tiling, written: Tensors, slices: int, slice_step: int, work: Work) -> Launch:
    """`written` has the result, and the bias and the residual that this launch adds."""
    sliding, correlation = tiling.sliding, tiling.sliding.correlation
    problem, roles, result = correlation.problem, correlation.roles, written[correlation.roles[OUT]]
    source, weights, out = correlation.arrays
    arrays = source, weights, out._replace(tensor=correlation.view(result, roles[OUT]))
    bias, residual = written.get("bias"), written.get("residual", result)
    bias = (
        replace(bias, shape=result.shape, strides=(0, *bias.strides, *(0,) * len(problem.window))) if bias else result
    )
    pitches, elements = zip(*(_pitches(tiling, which) for which in range(3)))
    tiling.allocate(*elements)
    reaches = [_reach(tiling, which, array) for which, array in enumerate(arrays)]
    conjugated = {role for role in roles[:OUT] if role != "y" and problem.conjugate and problem.dtype.kind == "c"}
    kernel = Kernel.of(
        "fir",
        index_t=index_type(
            *reaches, bias.reach, residual.reach, slices * slice_step, 2 * tiling.stage_count, work.blocks
        ),
        COORDINATES=len(sliding.coordinates),
        AXES=len(correlation.modes),
        AXIS_OF=tuple(c.axis for c in sliding.coordinates),
        ORDERS=tuple(i for order in sliding.orders for i in order),
        SOURCE_MODES=sum(list(Padding).index(mode) << 3 * axis for axis, mode in enumerate(correlation.modes)),
        PICKS_WEIGHTS=tuple(int(c.picks_weights) for c in sliding.coordinates),
        Source=source.tensor.dtype,
        Weight=weights.tensor.dtype,
        OperandType=problem.dtype,
        CONJUGATE_SOURCE=roles[SOURCE] in conjugated,
        CONJUGATE_WEIGHTS=roles[WEIGHTS] in conjugated,
        HAS_FILL=bool(problem.fill),
        SKIPS_PADDING=correlation.is_commuted,
        RUN=tiling.run,
        LINE_TAPS=sliding.line_taps,
        MOST_THREADS=MOST_THREADS,
        BLOCKS_PER_SM=tiling.blocks_per_sm,
        **epilogue.constants(replace(problem, activation=Activation.none) if slices > 1 else problem, written),
    )
    params = {
        "fill": epilogue.fill(problem),
        **{name: _lattice(tiling, i, arrays[i], pitches[i]) for i, name in enumerate(("source", "weights", "out"))},
        "bias": _strides(correlation.view(bias, roles[OUT])),
        "residual": _strides(correlation.view(residual, roles[OUT])),
        "positions": [c.positions for c in sliding.coordinates],
        "taps": [c.taps for c in sliding.coordinates],
        "tiles": tiling.tiles,
        "stages": tiling.stages,
        "subtiles": tiling.subtiles,
        "lines": tiling.lines,
        "tap_step": sliding.coordinates[0].steps[WEIGHTS],
        "source_reach": _spans(tiling, SOURCE, [count - 1 for count in tiling.extents[SOURCE]]),
        "stage_count": tiling.stage_count,
        "slice_stages": ceil_div(tiling.stage_count, slices),
        "slice_step": slice_step,
        "line_count": tiling.line_count,
        "table_count": tiling.table_count,
        "table_byte": tiling.table_byte,
        "team": tiling.team,
        "member_pitch": pitches[OUT][-1],
    }
    buffers = (source.tensor.buffer, weights.tensor.buffer, *epilogue.buffers(problem, written))
    return Launch(kernel, work.blocks, tiling.threads, buffers, params, work, tiling.shared_bytes)


def plan_for(tiling: Tiling) -> Plan:
    sliding, stages, work = tiling.sliding, tiling.stage_count, partial(tiling.work, tiling.phases())
    problem, tensors = sliding.correlation.problem, sliding.correlation.tensors
    # Millions of taps over a large result leave no room for the slices that would keep the chain short.
    chain = max(LONGEST_CHAIN, ceil_div(stages, max(1, PARTIAL_BYTES // sliding.slice_bytes)))
    wanted = slice_count(work, steps=stages, chain=chain, slice_bytes=sliding.slice_bytes)
    slices = even_length(stages, wanted)
    label = f"fir {tiling.run}x{sliding.line_taps}" + ", commuted" * sliding.correlation.is_commuted
    if slices == 1:
        return Plan(label, (_launch(tiling, tensors, 1, 0, work(1)),))
    result = tensors[problem.result]
    first = dense("partials", accumulator(problem.dtype), result.shape, slowest_first(result.strides)[0])
    first, step = replace(first, is_scratch=True), round_up(first.size, sliding.vector)
    if problem.direction is Pass.backward_weight:
        partials = replace(first, shape=(slices, *first.shape), strides=(step, *first.strides))
        adding = sum_partials(problem, partials, result, sliding.device)
    else:
        adding = split_k_reduce(whole_result(problem, tensors), whole(first), slices, step, sliding.device)
    launches = _launch(tiling, {problem.result: first}, slices, step, work(slices)), adding
    return Plan(label + ", split-K", launches, {first.buffer: slices * step * sliding.itemsize})
