"""The estimated time of a tiling."""

from math import prod

from gpuconv.geometry.window import Padding, ceil_div
from gpuconv.gpu.depthwise.layer import CHANNEL, DEPTH
from gpuconv.gpu.depthwise.tiling import Tiling
from gpuconv.gpu.device import CACHE_BYTES_PER_CLOCK, CLOCK
from gpuconv.gpu.tensor import WIDEST_ACCESS

# Estimates from instruction listings and published latencies, not from measurements.
_ISSUE_RATE = 3.4  # instructions of warps, per clock and SM
_WARP_CLOCKS = 2  # per instruction, for a warp on its own
_WAIT_CLOCKS = 1200  # for a tile's first load and its barriers
_REFETCH_DELAY = 0.4  # of a byte that a second block fetches again, against one from device memory
_CONFLICT_DELAY = 0.25  # a conflict holds up its warp, even while the banks have time to spare
_WARP_INSTRUCTIONS = 130  # to find its tile and subtile
_TAP_INSTRUCTIONS = 25  # to box one weight in, or one partial sum out


def _bottleneck(*clocks: float) -> float:
    """Near the largest. Unlike `overlapped`, it lets one term contain the others without counting them twice."""
    return sum(part**4 for part in clocks) ** 0.25


def _passes(tiling: Tiling) -> float:
    """Over a subtile, for each tile. Carried sums meet a walk's extra source frames too, but for leading padding."""
    walk, depth = tiling.scheme.walk, tiling.layer.axes[0]
    if walk.carried == 1:
        return 1
    blank = min(walk.lag, max(0, depth.before)) * (depth.mode is Padding.zeros)
    return 1 + (walk.lag - blank / tiling.tiles[DEPTH]) / tiling.steps


def seconds(tiling: Tiling) -> float:
    layer, scheme, device, walk = tiling.layer, tiling.scheme, tiling.device, tiling.scheme.walk
    warps, tile_step, (source_traffic, positions_traffic) = tiling.threads // 32, tiling.tile_step, tiling.traffic_parts
    blocks, rounds = tile_step * tiling.tiles[CHANNEL], ceil_div(tiling.tiles_per_channel, tile_step) * tiling.steps
    each = (tiling.subtiles, ceil_div(tiling.subtiles, warps)) if scheme.on_tensor_cores else (warps, 1)
    work, turns = (_passes(tiling) * n for n in each)
    loads = 1 + walk.lag / tiling.steps
    moving, wavefronts = (
        loads * a + b for a, b in zip(tiling.source.cost(tiling.threads), tiling.positions.cost(tiling.threads))
    )
    taps = tiling.shape[CHANNEL] * layer.filter_taps / 32 * _TAP_INSTRUCTIONS
    summing = warps * (3 * tiling.own_taps + 100) if layer.is_gradient and not scheme.on_tensor_cores else 0
    clearing = (
        tiling.clears
        * prod(tiling.cells)
        * layer.source.dtype.itemsize
        * (walk.ring + walk.prefetch)
        / (32 * WIDEST_ACCESS)
        * 4
    )
    overhead = moving + warps * _WARP_INSTRUCTIONS + (taps + summing + clearing) / rounds
    issuing = (overhead + work * scheme.instructions) / _ISSUE_RATE
    multiplying = work * scheme.multiply_adds / device.multiply_adds(scheme.unit) * CLOCK
    reading = scheme.wavefronts - tiling.paired * scheme.saved_by_pairs
    sharing = wavefronts + clearing / rounds + work * reading * tiling.conflicts
    traffic = source_traffic + positions_traffic
    fetching = traffic / (tiling.tiles_per_channel * tiling.tiles[CHANNEL] * tiling.steps) / CACHE_BYTES_PER_CLOCK
    computing = _bottleneck(max(issuing, multiplying), sharing)
    # A block loads, computes and stores in turn. Only other blocks fill the gaps, and copies that start prefetch.
    working = max(computing, _WARP_CLOCKS * (overhead / warps + turns * scheme.instructions))
    alone = _WAIT_CLOCKS * (1 + (walk.carried - 1) / tiling.steps) + fetching + working
    if walk.prefetch:
        early = source_traffic * tiling.source.can_be_async
        early += positions_traffic * (layer.is_gradient and tiling.positions.can_be_async)
        alone -= min(working, bool(early) * _WAIT_CLOCKS + fetching * early / traffic) * (1 - 1 / tiling.steps)
    together = min(tiling.occupancy, ceil_div(blocks, device.sm_count))
    clocks = rounds * _bottleneck(computing, fetching, alone / together)
    once = layer.source.nbytes + layer.positions.nbytes
    memory = once + (layer.residual.nbytes if layer.residual else 0) + tiling.partials_bytes
    refetching = _REFETCH_DELAY * max(0, traffic - once) / device.bandwidth
    return device.seconds(blocks, clocks / CLOCK, memory) * (1 + _CONFLICT_DELAY * (tiling.conflicts - 1)) + refetching
