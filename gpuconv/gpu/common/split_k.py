"""Split-K: into how many slices a sum is cut, and the launches of split_k_reduce.cu that add them up."""

from collections.abc import Callable
from dataclasses import replace
from math import gcd

from gpuconv.geometry.dtypes import FLOAT32, DType
from gpuconv.geometry.problems import Conv
from gpuconv.geometry.window import ceil_div, round_up
from gpuconv.gpu.common.destination import Destination
from gpuconv.gpu.common.matrix import Dimension, Matrix, Steps, whole
from gpuconv.gpu.cost import Phase, Work, seconds
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Kernel, Launch
from gpuconv.gpu.tensor import WIDEST_ACCESS, Tensor, index_type

PARTIAL_BYTES = 64 << 20  # of scratch, for the slices' partial sums
_THREADS, _OCCUPANCY, _BATCH = 256, 4, 8  # as in split_k_reduce.cu
_MOST_WAVES = 4  # beyond those that the fewest slices take


def longest_chain(dtype: DType, on_tensor_cores: bool) -> int:
    """The most K that one accumulator may take before its rounding errors near the bound for the result's dtype."""
    if dtype.itemsize == 2 or (on_tensor_cores and dtype == FLOAT32):
        # Tensor cores round every term toward zero, so on Ampere n positive ones lose up to n * 1.3e-8 of their sum.
        return 16384
    # n additions lose about 0.3 * sqrt(n) roundings, and the bounds allow 33. A complex term is two additions.
    return 4608 // (2 if dtype.kind == "c" else 1)


def slice_count(work: Callable[[int], Work], *, steps: int, chain: int, slice_bytes: int) -> int:
    """The number of split-K slices that finishes soonest, among those that fill whole waves of blocks.

    `work(n)` describes the launch with n slices. K has `steps` indivisible steps, of which one slice may take `chain`
    (see `longest_chain`). Each slice writes `slice_bytes`. Only the chain limit can take them past PARTIAL_BYTES.
    """
    fewest, most = ceil_div(steps, chain), min(steps, PARTIAL_BYTES // slice_bytes)
    if most <= fewest:
        return fewest
    least_split = work(fewest)
    device, occupancy, tiles = least_split.device, least_split.occupancy, ceil_div(least_split.blocks, fewest)
    first_wave = ceil_div(least_split.blocks, device.sm_count * occupancy)
    blocks_per_sm = {1, 2, occupancy // 2, *(occupancy * (first_wave + i) for i in range(_MOST_WAVES))}
    counts = {fewest, *(max(fewest, min(most, blocks * device.sm_count // tiles)) for blocks in blocks_per_sm)}

    def total_seconds(slices: int) -> float:
        """Adding up the slices reads them from DRAM, or about twice as fast from the L2 cache."""
        launch = least_split if slices == fewest else work(slices)
        return seconds(launch) + (slices * slice_bytes + device.spilled(slices * slice_bytes)) / 2 / device.bandwidth

    return min(sorted(counts), key=total_seconds)


def _has_whole_runs(partials: Matrix, slice_stride: int, run: int) -> bool:
    """Whether each row is contiguous and starts a run, so that the last run of one cannot reach the next."""
    starts = (stride for _, stride, _ in partials.rows.moves)
    aligned = gcd(run, partials.offset, partials.group_stride, slice_stride, *starts) == run
    return aligned and partials.columns.moves == Steps.evenly(partials.columns.dimension, 1).moves


def split_k_reduce(to: Destination, partials: Matrix, slices: int, slice_stride: int, device: Device) -> Launch:
    itemsize = to.accumulator_type.itemsize
    run, lines = WIDEST_ACCESS // itemsize, partials if to.along_n else partials.transposed
    whole_vectors = all(x.vector(to.along_n, run) == run for x in (to.out, to.residual) if x)
    wide_loads = _has_whole_runs(lines, slice_stride, run)
    run = run if wide_loads else 1
    rows, columns = round_up(to.m.size, 1 if to.along_n else run), round_up(to.n.size, run if to.along_n else 1)
    runs = to.out.groups * rows * columns // run
    # Threads share a run only while the device has room for them, and each has several slices left.
    team = min(_THREADS, max(1, slices // 4), max(1, device.sm_count * _THREADS * _OCCUPANCY // runs, slices // 4096))
    team_bits = team.bit_length() - 1
    blocks = ceil_div(runs, _THREADS >> team_bits)
    index = index_type(to.reach, runs * run, partials.reach + slices * abs(slice_stride))
    params = {
        "to": to.params(),
        "partials": partials.params(),
        "rows": rows,
        "columns": columns,
        "slices": slices,
        "slice_stride": slice_stride,
        "elements": runs * run,
        "team_bits": team_bits,
        "wide_loads": wide_loads,
        "whole_vectors": whole_vectors,
    }
    batches, read = ceil_div(slices, _BATCH << team_bits), slices * to.slice_bytes
    scattered = (not whole_vectors) * run / (1 << team_bits)  # stores of single elements, for each thread
    instructions = _THREADS / 32 * (140 + _BATCH * (5 + run) * batches + 20 * team_bits + 30 * scattered)
    moved = read * max(1, lines.overfetch(True)) ** (not wide_loads) / blocks
    phases = (
        Phase(instructions, 0, moved / 64, moved, round_trips=batches),
        Phase(l2_bytes=to.traffic * (1 if whole_vectors else run) / blocks),
    )
    return Launch(
        Kernel.of("split_k_reduce", index_t=index, THREADS=_THREADS, **to.constants()),
        blocks,
        _THREADS,
        (partials.tensor.buffer, *to.buffers()),
        params,
        Work(device, blocks, _THREADS, _OCCUPANCY, device.spilled(read) + to.out.size * to.out.dtype.itemsize, phases),
        _THREADS * run * itemsize,
    )


def sum_partials(problem: Conv, partials: Tensor, w: Tensor, device: Device) -> Launch:
    """Finishes a weight gradient from `partials` (slices, *w.shape)."""
    first = replace(partials, shape=partials.shape[1:], strides=partials.strides[1:])
    slices = partials.shape[0]
    # Many slices are read in their own order, even if that scatters the writes.
    columns = Dimension.of(w.shape[1], w.shape[2:], (first if slices >= _BATCH else w).channels_innermost)

    def by_filter(tensor: Tensor) -> Matrix:
        steps = Steps.over(tensor, columns, 1, (1,) * len(columns.extents))
        return replace(whole(tensor, channels_last=False), columns=steps, read_along_columns=True)

    return split_k_reduce(Destination(problem, by_filter(w)), by_filter(first), slices, partials.strides[0], device)
