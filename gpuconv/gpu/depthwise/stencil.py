"""The variants of kernels/depthwise/stencil.cu and kernels/depthwise/stencil_gradient.cu that suit a layer."""

from collections.abc import Iterator
from itertools import product
from math import gcd, lcm

from gpuconv.geometry.window import ceil_div, round_up, span
from gpuconv.gpu.common.matrix import SECTOR
from gpuconv.gpu.depthwise.layer import CHANNEL, Layer, inner_axis
from gpuconv.gpu.depthwise.scheme import Scheme, column_multiple, vector_size
from gpuconv.gpu.device import Unit
from gpuconv.gpu.tensor import WIDEST_ACCESS

_MOST_PRODUCTS = 1600  # unrolled; more would compile slowly and overflow the instruction cache
_MOST_ACCUMULATOR_REGISTERS = 112
_MOST_TAP_BYTES = 256  # in one thread's registers
_MOST_ROWS, _MOST_COLUMNS = 48, 160  # under one subtile
_MOST_NHWC_TAPS = 125  # beyond it, transposing a tile costs less than that many halos would


def _cell_channels(layer: Layer) -> list[int]:
    """The choices of CELL_CHANNELS. NHWC tiles keep their layout, with one or two sectors in a cell."""
    groups, narrow = layer.problem.groups, SECTOR // layer.cell.itemsize
    is_depthwise = layer.sources == layer.filters == 1
    if inner_axis(layer.source) != CHANNEL or not is_depthwise or groups < 8 or layer.filter_taps > _MOST_NHWC_TAPS:
        return [1]
    return [narrow, 2 * narrow] if round_up(groups, 2 * narrow) <= 1.2 * groups else [narrow]


def _registers(layer: Layer, held: int, cells: int, filters: int) -> int:
    """`held` counts a thread's accumulators and operands."""
    words = layer.accumulator.itemsize // 4
    if filters > 1:
        # One wave of blocks must really fit, so this is the compiler's limit. Cells are used up as they come.
        return 128 if words * held + 16 * (words + 1) <= 128 else 255
    return words * (held + cells) + (40 if layer.is_gradient else 20)


def _scheme(layer: Layer, rows: int, columns: int, cell_channels: int, band: int, filters: int = 1) -> Scheme | None:
    depth, down, across = layer.axes
    itemsize, words = layer.cell.itemsize, layer.accumulator.itemsize // 4
    taps = filters * band * across.taps
    real_products = 4 if layer.accumulator.kind == "c" else 1
    products = real_products * rows * columns * taps / (down.upsample * across.upsample)
    width = vector_size(columns * across.stride // across.upsample, itemsize, cell_channels)
    columns_read = round_up(across.cells(columns, column_multiple(layer)), width)
    if (
        products > _MOST_PRODUCTS
        or filters * rows * columns * words > _MOST_ACCUMULATOR_REGISTERS
        or taps * layer.accumulator.itemsize > _MOST_TAP_BYTES
        or rows * down.stride + span(band, down.dilation) > _MOST_ROWS
        or columns_read > _MOST_COLUMNS
    ):
        return None
    cell_rows = min(rows * band, down._replace(taps=band).cells(rows))
    cells = min(columns * across.taps, across.cells(columns))
    loads = cell_rows * min(cells, columns_read // width)
    conversions = cell_rows * cells * (layer.cell != layer.accumulator) * (2 if layer.cell.kind in "biu" else 1)
    instructions = products + loads + conversions + cell_rows + 20
    wavefronts: float = loads * ceil_div(width * itemsize, 4)
    saved = wavefronts / 2 * (width * itemsize > 4)
    tap_width = (
        vector_size(filters, layer.accumulator.itemsize, 1)
        if filters > 1
        else WIDEST_ACCESS // layer.accumulator.itemsize
    )
    bands, tap_loads = layer.filter_rows // band, ceil_div(taps, tap_width)
    if not layer.is_gradient:
        each = (products, instructions + tap_loads, wavefronts + taps * words, saved)
        products, instructions, wavefronts, saved = (bands / depth.upsample * n for n in each)
    live_rows = min(rows, span(band, down.dilation)) if layer.is_gradient else rows
    outputs = filters * rows * columns
    moves = outputs // vector_size(columns, layer.staged.itemsize, cell_channels)
    return Scheme(
        name="stencil",
        rows=rows,
        columns=columns,
        filters=filters,
        cell_channels=cell_channels,
        band=band,
        columns_read=columns_read,
        filter_bytes=(bands * tap_loads | 1) * tap_width * layer.accumulator.itemsize,
        registers=_registers(layer, filters * live_rows * columns + taps, cells, filters),
        unit=Unit.fma(layer.accumulator),
        multiply_adds=32 * products,
        instructions=instructions
        + moves
        + outputs * (4 if layer.staged.kind in "iu" else layer.staged != layer.accumulator),
        read_wavefronts=wavefronts,
        staging_wavefronts=max(moves, outputs * layer.staged.itemsize / 4),
        saved_by_pairs=saved,
    )


def _stem(layer: Layer, band: int) -> Scheme | None:
    """Neighbouring threads take different filters, so they share what they read of the source."""
    _, down, across = layer.axes
    # Whole warps, or their halves or quarters, should cover the filters.
    filters = 3 if layer.filters % 24 == 0 or layer.filters % 6 == 3 else 4
    if layer.problem.groups > 1 and layer.filters % filters:
        return None
    # At stride 4, subtiles of 8 columns all start in one bank, which matters if half a warp has several.
    columns = round_up(7 if across.stride == 4 and layer.filters // filters % 16 else 8, across.upsample)
    heights = (round_up(height, down.upsample) for height in (4, 2, 1))
    return next(filter(None, (_scheme(layer, rows, columns, 1, band, filters) for rows in heights)), None)


def schemes(layer: Layer) -> Iterator[Scheme]:
    _, down, across = layer.axes
    # A band must start on a whole source row.
    bands = [
        band
        for band in range(down.taps, 0, -1)
        if band == down.taps or (down.taps % band == 0 and band * down.dilation % down.upsample == 0)
    ]
    widest = min(WIDEST_ACCESS // layer.cell.itemsize, 8)
    if layer.is_stem and (stem := _stem(layer, bands[-1])):
        yield stem
    for cell_channels in _cell_channels(layer) if layer.is_narrow else ():
        # Subtiles that lie an odd number of vectors or of cells apart start in different banks.
        if cell_channels == 1:
            columns = lcm(widest // gcd(widest, across.stride), across.upsample)
        else:
            columns = across.upsample * (7 if across.upsample <= 2 else 3)
        # A strided subtile of NHWC cells needs so much shared memory that it must be low.
        roomy = cell_channels == 1 or across.stride * across.upsample == 1
        heights = (7, 4, 1) if down.taps == 1 else (7, 4) if roomy and down.upsample <= 2 else (3, 2)
        if heights == (7, 4) and layer.taps[0] > 1 and layer.problem.groups == 1:
            heights = (8, 4)  # networks' maps are mostly multiples of 7, but lone volumes are not
        # A lone image has the long rows that wide subtiles need, and those read fewer cells twice.
        widths = (columns, 3 * columns) if layer.problem.groups == 1 else (columns,)
        for rows, width in product(dict.fromkeys(round_up(height, down.upsample) for height in heights), widths):
            fitting = filter(None, (_scheme(layer, rows, width, cell_channels, band) for band in bands))
            if scheme := next(fitting, None):
                yield scheme
