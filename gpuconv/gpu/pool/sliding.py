"""Plans on pool_sliding.cu and pool_sliding_backward.cu, for small windows."""

from collections.abc import Iterator
from dataclasses import replace
from math import gcd, prod
from typing import Any

from gpuconv.geometry.boxes import even_length
from gpuconv.geometry.dtypes import INT64, is_inexact
from gpuconv.geometry.problems import Pool
from gpuconv.geometry.window import Shape, ceil_div, taps
from gpuconv.gpu.cost import Phase, Work, seconds, with_refetches
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Kernel, Launch, Plan
from gpuconv.gpu.pool.layouts import by_planes, is_packed
from gpuconv.gpu.pool.strips import SlidingPool, Strip, as_sliding
from gpuconv.gpu.pool.tiles import MOST_WARPS, NO_LAYOUT, StagedTile, best_warp, largest_tile
from gpuconv.gpu.shared_layout import WAVEFRONT_BYTES
from gpuconv.gpu.tensor import WIDEST_ACCESS, Tensor, Tensors, index_type

_THREADS = 128  # without staging
_TILE_BYTES = (24 << 10, 44 << 10, 55 << 10)
_SMALLEST_TILE_BYTES = 8 << 10


def plans(problem: Pool, tensors: Tensors, device: Device) -> Iterator[Plan]:
    work = as_sliding(problem, tensors)
    if not work:
        return
    direct = _direct_strips(work)
    long_rows = work.window[2].size * work.dtype.itemsize >= 96 and any(strip.row_vectors for strip in direct)
    staged = [] if long_rows else _staged_strips(work)
    rows = work.shape[2]
    for strip in direct:
        heights = {even_length(rows, 1 << i) for i in range(6)}
        for height in sorted(heights, key=lambda height: seconds(_direct_work(strip, height, device)))[:2]:
            yield replace(_direct(strip, height, device), spare=strip is not direct[0])
    # A small problem gets small tiles, so that every SM has several.
    share = max(sum(tensor.nbytes for tensor in tensors.values()) // (6 * device.sm_count), _SMALLEST_TILE_BYTES)
    sizes = sorted({min(size, share, device.shared_bytes) for size in _TILE_BYTES})
    for warp in map(best_warp, staged):
        for tile in {tile.steps: tile for size in sizes if (tile := largest_tile(warp, size))}.values():
            yield _staged(tile, device)


def _can_stage(work: SlidingPool) -> bool:
    is_plain = is_inexact(work.dtype) and all(tensor.dtype == work.dtype for tensor in work.values.values())
    return is_plain and not work.problem.reads_padding and all(map(is_packed, work.tensors.values()))


def _staged_strips(work: SlidingPool) -> list[Strip]:
    """Narrow strips need few planes in a tile. Wide ones repeat less work, and are an odd number of words across."""
    choices = (2, 1), (6,) if work.dtype.itemsize == 2 else (5, 3)
    fitting = [[strip for width in widths if (strip := Strip(work, width, staged=True)).fits] for widths in choices]
    return [strips[0] for strips in fitting if strips] if _can_stage(work) else []


def _has_row_vectors(work: SlidingPool, width: int) -> bool:
    row = work.window[2]
    for role, tensor in work.tensors.items():
        core, widest = width * work.reach[role][2].scale, WIDEST_ACCESS // tensor.dtype.itemsize
        vector = min(core, widest)
        if tensor.strides[-1] != 1 or tensor.vector(-1) < vector or gcd(core, widest) < vector:
            return False
    return row.size == row.positions * row.stride and row.positions % width == 0


def _direct_strips(work: SlidingPool) -> list[Strip]:
    """The two widest that fit."""
    if work.tensors[work.roles[2]].channels_innermost:
        most = min(tensor.vector(1) for tensor in work.values.values())
        if (indices := work.tensors.get("indices")) and indices.vector(1) * indices.dtype.itemsize < WIDEST_ACCESS:
            most = min(most, indices.vector(1))
        overlap = work.window[2].taps > work.window[2].stride
        strips = [Strip(work, width, most >> i) for i in range(most.bit_length()) for width in (2, 1)[1 - overlap :]]
    else:
        vector = WIDEST_ACCESS // work.dtype.itemsize
        least = vector // gcd(vector, work.window[2].stride)
        # The cells of a whole vector of bytes may be too many to hold.
        widths = (
            (least, 2 * least) if is_inexact(work.dtype) else (least >> i for i in range(min(least.bit_length(), 3)))
        )
        strips = [Strip(work, width, row_vectors=True) for width in widths if _has_row_vectors(work, width)]
        strips = [strip for strip in strips if strip.fits]
        # On unaligned rows staging mostly wins, unless a gradient would find each maximum several times.
        is_narrow = _can_stage(work) and not (work.problem.backward and work.is_extreme and work.window[2].taps > 4)
        strips = strips or [Strip(work, width) for width in ((1,) if is_narrow else (4, 2, 1))]
    return [strip for strip in strips if strip.fits][:2]


def _inner_channels(strip: Strip) -> int:
    """How many adjacent threads differ only in channel. Few enough leave a block room to share columns."""
    result = strip.work.tensors[strip.work.roles[2]]
    if not result.channels_innermost:
        return 1
    cells = result.shape[1] // strip.channels
    return next((n for n in (8, 12, 10, 6, 4) if cells % n == 0), cells)


def _strip_counts(strip: Strip, height: int) -> Shape:
    """Along the batch, the depth, the rows and the columns."""
    work = strip.work
    return tuple(map(ceil_div, (work.tensors[work.roles[0]].shape[0], *work.shape[1:]), (1, 1, height, strip.width)))


def _direct_work(strip: Strip, height: int, device: Device) -> Work:
    work, strips, rows = strip.work, _strip_counts(strip, height), height + strip.lead_in
    result, warps = work.tensors[work.roles[2]], _THREADS // 32
    blocks = ceil_div(prod(strips) * result.shape[1] // strip.channels, _THREADS)
    # A warp's access takes a wavefront for each cache line that it touches, which is more if it comes in short pieces.
    inner, size = _inner_channels(strip), work.dtype.itemsize * strip.channels
    spanned = size * (1 if inner > 1 else strip.width * work.window[2].stride)
    piece = inner * size if 1 < inner < result.shape[1] // strip.channels else inner * spanned * strips[3]
    wavefronts = sum(map(strip.accesses, work.tensors)) * max(32 * spanned / WAVEFRONT_BYTES, 2) * (1 + 64 / piece)
    dram_bytes = sum(tensor.nbytes for tensor in work.tensors.values())
    l2_bytes = dram_bytes + (dram_bytes - result.nbytes) * strip.lead_in / height
    written = strip.width * work.reach[work.roles[2]][2].scale * size
    if inner == 1 and written > (WIDEST_ACCESS if strip.row_vectors else size):
        l2_bytes += result.nbytes  # each write fills only part of its sectors
    # Other blocks have just read the frames that windows share, so those come from the L2 cache.
    shared = (dram_bytes - result.nbytes) * (ceil_div(work.window[0].taps, work.window[0].stride) - 1) * rows / height
    instructions = warps * (100 + rows * strip.instructions)
    phase = Phase(instructions, 0, warps * rows * wavefronts, (l2_bytes + shared) / blocks, rows)
    return Work(
        device,
        blocks,
        _THREADS,
        device.occupancy(_THREADS, 0, strip.registers),
        with_refetches(dram_bytes, l2_bytes),
        (phase,),
    )


def _direct(strip: Strip, height: int, device: Device) -> Plan:
    kind = "along rows" if strip.row_vectors else f"{strip.channels} channels"
    launch = _launch(strip, _strip_counts(strip, height), height, None, _direct_work(strip, height, device))
    return Plan(f"pool sliding, {kind}, strips of {height}x{strip.width}", (launch,))


def _staged(tile: StagedTile, device: Device) -> Plan:
    strip, rows, tensors = tile.warp.strip, tile.steps[2], tile.warp.strip.work.tensors
    blocks, dram_bytes = prod(map(ceil_div, strip.work.shape, tile.steps)), sum(t.nbytes for t in tensors.values())
    copying = Phase(
        instructions=tile.shared_bytes / 64 + 50 * sum(prod(placed.runs) for placed in tile.placements.values()),
        wavefronts=2 * tile.shared_bytes / WAVEFRONT_BYTES,
        l2_bytes=sum(prod(tile.extents(role)) * tensor.dtype.itemsize for role, tensor in tensors.items()),
        round_trips=2,
    )

    def work(height: int) -> Work:
        warps, walked = prod(tile.warps(height)), height + strip.lead_in
        walking = Phase(warps * (250 + walked * strip.instructions), 0, warps * walked * tile.warp.wavefronts)
        occupancy = device.occupancy(32 * warps, tile.shared_bytes, strip.registers)
        return Work(device, blocks, 32 * warps, occupancy, dram_bytes, (copying, walking))

    heights = (ceil_div(rows, n + 1) for n in range(MOST_WARPS // prod(tile.warps(rows))))
    height = min(heights, key=lambda height: seconds(work(height)))
    launch = _launch(strip, tile.warps(height), height, tile, work(height))
    return Plan(f"pool sliding, staged {'x'.join(map(str, tile.steps))}, strips of {height}x{strip.width}", (launch,))


def _operand(tensor: Tensor, layout: dict[str, Any]) -> dict[str, Any]:
    (planes, _, *sizes), (plane_step, channel_step, *steps) = tensor.shape, tensor.strides
    return {
        "offset": tensor.offset,
        "channel_step": channel_step,
        "steps": (plane_step, *steps),
        "sizes": (planes, *sizes),
        "tile": layout,
    }


def _kernel(strip: Strip, threads: int) -> Kernel:
    work = strip.work
    return Kernel.of(
        "pool_sliding_backward" if work.problem.backward else "pool_sliding",
        T=work.dtype,
        Result=work.tensors[work.roles[2]].dtype,
        Sum=work.total,
        MODE=work.mode,
        FILLED=work.problem.fill is not None,
        REDUCTION=work.problem.reduction,
        INDICES="indices" in work.tensors,
        Index=work.tensors["indices"].dtype if "indices" in work.tensors else INT64,
        COUNTED=strip.counts_taps,
        TAPS=taps(work.window),
        STRIDE=tuple(axis.stride for axis in work.window),
        DILATION=tuple(axis.dilation for axis in work.window),
        LEFT_PADDING=work.window[2].before,
        PADDED=strip.checks_cells,
        STRIP_WIDTH=strip.width,
        CHANNELS=strip.channels,
        ROW_VECTORS=strip.row_vectors,
        STAGED=strip.staged,
        MOST_THREADS=32 * MOST_WARPS if strip.staged else _THREADS,
        index_t=index_type(threads, *(max(tensor.reach, tensor.size) for tensor in work.tensors.values())),
    )


def _launch(strip: Strip, strips: Shape, height: int, tile: StagedTile | None, counted: Work) -> Launch:
    work, blocks, threads = strip.work, counted.blocks, counted.threads
    tensors = {role: by_planes(tensor) if tile else tensor for role, tensor in work.tensors.items()}
    source, inner, divisor = tensors[work.roles[0]], _inner_channels(strip), work.divisor or 1
    shape, layouts = (source.shape[0], *work.shape[1:]), tile.layouts(threads // 32) if tile else {}
    params = {
        name: _operand(tensors.get(role, source), layouts.get(role, NO_LAYOUT))
        for name, role in zip(("source", "other", "result"), work.roles)
    }
    params["strips"] = dict(zip(("frames", "rows", "columns"), strips[1:])) | {
        "first": (0, *(steps.start for steps in work.steps)),
        "end": (shape[0], *(steps.stop for steps in work.steps)),
        "tile": tile.steps if tile else shape,
        "tiles": tuple(map(ceil_div, shape, tile.steps if tile else shape)),
        "inner_channels": inner,
        "warp_columns": tile.warp.columns if tile else 1,
        "plane_step": tile.warp.plane_step if tile else 1,
        "warp_planes": tile.warp.planes if tile else 1,
        "outer_channels": source.shape[1] // strip.channels // inner,
        "height": height,
    }
    params["averaging"] = {
        "low": [cells.start for cells in work.counted],
        "high": [cells.stop for cells in work.counted],
        "count": divisor,
        "reciprocal": 1 / divisor,
    }
    return Launch(
        _kernel(strip, blocks * threads),
        blocks,
        threads,
        tuple(tensors[role].buffer if role in tensors else None for role in work.roles),
        params | {"before": [axis.before for axis in work.window], "fill": work.problem.fill or 0},
        counted,
        tile.shared_bytes if tile else 0,
    )
