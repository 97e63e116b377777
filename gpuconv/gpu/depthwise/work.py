"""Counts the work of a launch over halo tiles, for the cost model."""

from collections.abc import Callable

from gpuconv.geometry.boxes import even_length
from gpuconv.geometry.window import ceil_div
from gpuconv.gpu.common.split_k import slice_count
from gpuconv.gpu.cost import Phase, Work, seconds, with_refetches
from gpuconv.gpu.depthwise.layer import CHANNEL
from gpuconv.gpu.depthwise.tiling import Tiling
from gpuconv.gpu.shared_layout import WAVEFRONT_BYTES

# Instructions of a warp, from the kernels' machine code.
_TILE_INSTRUCTIONS = 130  # to find its tile and subtile
_TAP_INSTRUCTIONS = 25  # to move one weight in, or one partial sum out
_FEW_TAPS = 64  # Toeplitz blocks with no more load their filters too quickly to gain by being persistent


def _once(tiling: Tiling) -> Phase:
    """What a block does whatever its number of tiles: load filters, or write partial sums."""
    layer, weights = tiling.layer, tiling.shape[CHANNEL] * tiling.layer.filter_taps
    instructions = weights / 32 * _TAP_INSTRUCTIONS
    if layer.is_gradient and not tiling.scheme.on_tensor_cores:
        instructions += tiling.threads // 32 * (3 * tiling.own_taps + 100)
    return Phase(instructions, 0, weights / 16, weights * layer.accumulator.itemsize, 1)


def _computing(tiling: Tiling) -> Phase:
    scheme, warps, (reading, staging) = tiling.scheme, tiling.threads // 32, tiling.conflicts
    # Warps that have no subtile left wait for the others.
    turns = ceil_div(tiling.subtiles, warps) if scheme.on_tensor_cores else 1
    busy = tiling.subtiles if scheme.on_tensor_cores else warps
    reads = scheme.read_wavefronts - tiling.paired * scheme.saved_by_pairs
    replays = busy * reads * (reading - 1)  # of conflicting reads, which hold up their warp
    return Phase(
        instructions=warps * (_TILE_INSTRUCTIONS + turns * scheme.instructions) + 4 * replays,
        multiply_adds=busy * scheme.multiply_adds,
        wavefronts=busy * (reads * reading + scheme.staging_wavefronts * staging),
    )


def _counter(tiling: Tiling) -> Callable[[int], Work]:
    """The work, by the number of blocks that share out the tiles of one range of channels."""
    layer, threads = tiling.layer, tiling.threads
    tiles = tiling.tile_count * tiling.tiles[CHANNEL]
    source_bytes, positions_bytes = tiling.traffic
    source = tiling.source.phase(threads, source_bytes / tiles)
    positions = tiling.positions.phase(threads, positions_bytes / tiles)
    if layer.is_gradient:
        # The asynchronous copies of x and y are in flight together.
        overlap = tiling.source.can_be_async or tiling.positions.can_be_async
        each = [source.plus(positions, Phase(round_trips=-overlap)), _computing(tiling)]
    else:
        each = [source, _computing(tiling), positions._replace(round_trips=layer.residual is not None)]
    clearing = Phase(tiling.cleared_bytes / WAVEFRONT_BYTES, 0, tiling.cleared_bytes / WAVEFRONT_BYTES)
    # Staged results overwrite the zeros, but a gradient stages none.
    once = [_once(tiling)]
    (once if layer.is_gradient else each).append(clearing)
    arrays = layer.source.nbytes + layer.positions.nbytes * (1 + (layer.residual is not None))

    def work(tile_step: int) -> Work:
        rounds = ceil_div(tiling.tile_count, tile_step)
        phases = (*once, *(phase.times(rounds) for phase in each))
        blocks, dram_bytes = (
            tile_step * tiling.tiles[CHANNEL],
            with_refetches(arrays, source_bytes + positions_bytes) + tile_step * tiling.slice_bytes,
        )
        return Work(tiling.device, blocks, threads, tiling.occupancy, dram_bytes, phases, tiling.scheme.unit)

    return work


def count_work(tiling: Tiling) -> Work:
    """This settles the number of blocks too. They are persistent to write fewer partial sums or load fewer filters."""
    work, tiles = _counter(tiling), tiling.tile_count
    if tiling.layer.is_gradient:
        wanted = slice_count(work, steps=tiles, chain=tiling.chain, slice_bytes=tiling.slice_bytes)
    elif tiling.scheme.filters > 1:
        wanted = max(1, tiling.device.sm_count * tiling.occupancy // tiling.tiles[CHANNEL])
    elif tiling.scheme.on_tensor_cores and tiling.layer.filter_taps > _FEW_TAPS:
        options = (even_length(tiles, max(1, tiles // each)) for each in (1, 2, 4, 8))
        return min(map(work, options), key=seconds)
    else:
        wanted = tiles
    return work(even_length(tiles, wanted))
