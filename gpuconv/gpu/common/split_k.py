"""Split-K: into how many slices a sum is cut, and the launches of split_k_reduce.cu that add them up."""

from collections.abc import Callable
from dataclasses import replace

from gpuconv.geometry.dtypes import FLOAT32, DType
from gpuconv.geometry.problems import Conv
from gpuconv.geometry.window import ceil_div
from gpuconv.gpu.common.destination import Destination
from gpuconv.gpu.common.matrix import Matrix, whole
from gpuconv.gpu.cost import Phase, Work, seconds
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Kernel, Launch
from gpuconv.gpu.tensor import WIDEST_ACCESS, Tensor, index_type

PARTIAL_BYTES = 64 << 20  # of scratch, for the slices' partial sums
_THREADS = 256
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


def split_k_reduce(to: Destination, partials: Matrix, slices: int, slice_stride: int, device: Device) -> Launch:
    elements = to.out.size
    # Threads share an element only while the device has room for them, and each has several slices left.
    team = min(_THREADS, max(1, slices // 4), max(1, device.sm_count * 2048 // elements, slices // 4096))
    team_bits = team.bit_length() - 1
    itemsize = to.accumulator_type.itemsize
    run, matrices = WIDEST_ACCESS // itemsize, filter(None, (partials, to.out, to.residual))
    whole_vectors = team_bits == slice_stride % run == 0 and all(x.vector(to.along_n, run) == run for x in matrices)
    blocks = ceil_div(elements // (run if whole_vectors else 1), _THREADS >> team_bits)
    index = index_type(to.reach, partials.reach + slices * abs(slice_stride))
    params = {
        "to": to.params(),
        "partials": partials.params(),
        "rows": to.m.size,
        "columns": to.n.size,
        "slices": slices,
        "slice_stride": slice_stride,
        "elements": elements,
        "team_bits": team_bits,
        "whole_vectors": whole_vectors,
    }
    loads = ceil_div(slices, 1 << team_bits)  # of a thread, which has four under way at a time
    read = slices * to.slice_bytes
    instructions = _THREADS / 32 * (100 + 6 * loads + 12 * team_bits)
    phase = Phase(instructions, l2_bytes=(read + to.traffic) / blocks, round_trips=ceil_div(loads, 4))
    return Launch(
        Kernel.of("split_k_reduce", index_t=index, THREADS=_THREADS, **to.constants()),
        blocks,
        _THREADS,
        (partials.tensor.buffer if slices else None, *to.buffers()),
        params,
        Work(device, blocks, _THREADS, device.occupancy(_THREADS, 0, 48), device.spilled(read) + to.traffic, (phase,)),
        _THREADS * itemsize,
    )


def fill(to: Destination, device: Device) -> Launch:
    """Writes the result of a sum with no terms."""
    return split_k_reduce(to, to.out, 0, 0, device)


def sum_partials(problem: Conv, partials: Tensor, w: Tensor, device: Device) -> Launch:
    """Finishes a weight gradient from `partials` (slices, *w.shape)."""
    first = replace(partials, shape=partials.shape[1:], strides=partials.strides[1:])
    to = Destination(problem, whole(w, channels_last=False))
    return split_k_reduce(to, whole(first, channels_last=False), partials.shape[0], partials.strides[0], device)
