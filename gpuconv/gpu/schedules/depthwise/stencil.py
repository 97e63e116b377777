"""The variants of kernels/stencil.cu and kernels/stencil_gradient.cu that suit a layer."""

from collections.abc import Iterator
from math import gcd, lcm

from gpuconv.geometry.window import ceil_div, round_up, span
from gpuconv.gpu.card import Unit
from gpuconv.gpu.matrix import SECTOR
from gpuconv.gpu.schedules.depthwise.layer import CHANNEL, Layer, inner_axis
from gpuconv.gpu.schedules.depthwise.scheme import Scheme, chunk, column_multiple
from gpuconv.gpu.tensor import WIDEST_ACCESS

_MOST_PRODUCTS = 1600  # unrolled; more would compile slowly and overflow the instruction cache
_MOST_SUM_REGISTERS = 112
_MOST_TAP_BYTES = 256  # in one thread's registers
_MOST_ROWS, _MOST_COLUMNS = 48, 160  # under one patch
_MOST_TAPS_WITH_LANES = 125  # beyond it, transposing a tile costs less than that many halos would
_MOST_CELL_BYTES = 256


def _layouts(layer: Layer) -> Iterator[tuple[int, int]]:
    """(lanes, ring). Channels-last tiles keep their layout, with one or two sectors in a cell."""
    groups, depth, narrow = layer.problem.groups, layer.sweeps[0], SECTOR // layer.source.dtype.itemsize
    if (
        inner_axis(layer.source) != CHANNEL
        or layer.sources * layer.filters > 1
        or groups < 8
        or layer.filter_taps > _MOST_TAPS_WITH_LANES
    ):
        yield 1, 1
        return
    counts = [narrow, 2 * narrow] if round_up(groups, 2 * narrow) <= 1.2 * groups else [narrow]
    yield from ((lanes, 1) for lanes in counts)
    if depth.taps > 1 and depth.stride * depth.dilation * depth.spread == 1:
        # A ring leaves room for wider cells, which cut fewer sectors of an unaligned array. All channels cut none.
        widest = groups if groups * layer.source.dtype.itemsize <= _MOST_CELL_BYTES else 4 * narrow
        yield from ((lanes, depth.taps) for lanes in sorted({counts[-1], widest}))


def _scheme(layer: Layer, rows: int, columns: int, lanes: int, band: int, ring: int) -> Scheme | None:
    depth, down, across = layer.sweeps
    itemsize, words = layer.source.dtype.itemsize, layer.sums.itemsize // 4
    taps, band_rows = band * across.taps, min(band, down.taps)
    products = rows * columns * taps / (down.spread * across.spread)
    width = chunk(columns * across.stride // across.spread, itemsize, lanes)
    columns_read = round_up(across.cells(columns, column_multiple(layer)), width)
    if (
        products > _MOST_PRODUCTS
        or rows * columns * words > _MOST_SUM_REGISTERS
        or taps * layer.sums.itemsize > _MOST_TAP_BYTES
        or rows * down.stride + span(band_rows, down.dilation) > _MOST_ROWS
        or columns_read > _MOST_COLUMNS
    ):
        return None
    cell_rows = min(rows * band, band // band_rows * down._replace(taps=band_rows).cells(rows))
    cells = min(columns * across.taps, across.cells(columns))
    loads = cell_rows * min(cells, columns_read // width)
    conversions = cell_rows * cells if itemsize == 2 else 0
    instructions = products + loads + conversions + cell_rows + 20
    wavefronts: float = loads * ceil_div(width * itemsize, 4)
    if not layer.is_gradient:
        bands = layer.filter_rows // band / depth.spread
        products, instructions, wavefronts = (bands * n for n in (products, instructions + taps, wavefronts + taps))
    live_rows = min(rows, span(band_rows, down.dilation)) if layer.is_gradient else rows
    moves = rows * columns // chunk(columns, layer.staged.itemsize, lanes)
    return Scheme(
        "stencil",
        rows,
        columns,
        lanes,
        Unit.fma64 if words == 2 else Unit.fma32,
        32 * products,
        instructions + moves + rows * columns * (itemsize == 2),
        wavefronts + max(moves, rows * columns * layer.staged.itemsize / 4),
        words * (live_rows * columns + taps + cells) + (40 if layer.is_gradient else 20),
        columns_read,
        band,
        ring,
    )


def schemes(layer: Layer) -> Iterator[Scheme]:
    _, down, across = layer.sweeps
    # A band must start on a whole source row.
    bands = [
        band
        for band in range(down.taps, 0, -1)
        if band == down.taps or (down.taps % band == 0 and band * down.dilation % down.spread == 0)
    ]
    widest = WIDEST_ACCESS // layer.source.dtype.itemsize
    for lanes, ring in _layouts(layer):
        # Patches that lie 16 bytes or an odd number of cells apart start in different banks.
        if lanes == 1:
            columns = lcm(widest // gcd(widest, across.stride), across.spread)
        else:
            columns = across.spread * (7 if across.spread <= 2 else 3)
        # A strided patch of channels-last cells needs so much shared memory that it must be low.
        roomy = lanes == 1 or across.stride * across.spread == 1
        heights = (7, 4, 1) if down.taps == 1 else (7, 4) if roomy and down.spread <= 2 else (3, 2)
        # A ring's tile has few patches but many lanes, which leaves a gradient no threads for several bands.
        choices = [layer.filter_rows] if ring > 1 and layer.is_gradient else bands
        for rows in dict.fromkeys(round_up(height, down.spread) for height in heights):
            fitting = filter(None, (_scheme(layer, rows, columns, lanes, band, ring) for band in choices))
            if scheme := next(fitting, None):
                yield scheme
