"""The variants of kernels/depthwise/toeplitz.cu and kernels/depthwise/toeplitz_gradient.cu that suit a layer."""

from collections.abc import Iterator

from gpuconv.geometry.window import Padding, ceil_div
from gpuconv.gpu.depthwise.layer import Layer
from gpuconv.gpu.depthwise.scheme import Scheme, column_multiple
from gpuconv.gpu.device import Device, Unit

_TAP_COLUMNS = range(5, 65)  # with fewer, the matrix is nearly all zeros
# Each is compiled either for rows that it covers or for longer ones, which keeps a layer on few kernels.
_COVERING_SUBTILES, _OTHER_SUBTILES = ((16, 16), (32, 32), (32, 56)), ((16, 56), (32, 64))
_GRADIENT_SUBTILES = ((14, 16), (28, 32), (28, 56))
_MOST_GRADIENT_BLOCKS = 12  # of 16 x 8 accumulators


def _width(layer: Layer) -> int:
    return max(layer.source.shape[-1], layer.positions.shape[-1])


def _scheme(layer: Layer, rows: int, columns: int, m: int, n: int, length: int, products: int) -> Scheme:
    """A subtile takes `products` calls of `Toeplitz<m, n, length>::add`."""
    across = layer.axes[2]
    is_covered = _width(layer) <= columns and (rows, columns) not in _OTHER_SUBTILES
    whole_rows = is_covered and across.before > 0 and across.mode is Padding.zeros
    lead = -across.before if whole_rows else across.lead(column_multiple(layer))
    first, last = lead // 8, (length + 6 + lead) // 8
    steps = ceil_div(columns, 16) if whole_rows else (n + last + 1) // 2
    bands = [d for step in range(steps) for d in range(2 * step - n + 1, 2 * step + 1) if first - 1 <= d <= last]
    mmas, halves = m * len(bands), m * sum(d in (first - 1, last) for d in bands) * (layer.cell == "float16")
    reads = (last - first + 1) * (1 + layer.is_gradient)  # of the sequence
    accumulators = 4 * m * n
    return Scheme(
        name="toeplitz",
        rows=rows,
        columns=columns,
        band=layer.filter_rows,
        columns_read=16 * steps,
        filter_bytes=layer.filter_rows * (across.taps + 3) * 4,
        registers=accumulators * (1 + layer.is_gradient) + 4 * (last - first + 1) + 48,
        unit=Unit.mma16,
        multiply_adds=products * (mmas - halves / 2) * 16 * 8 * 16,
        instructions=products * (1.7 * mmas + m * steps + 2.5 * reads + 12) + 3 * accumulators + 80,
        read_wavefronts=products * (4 * m * steps + 1.5 * reads),
        staging_wavefronts=accumulators / 2,
        whole_rows=whole_rows,
    )


def schemes(layer: Layer, device: Device) -> Iterator[Scheme]:
    taps = layer.taps[2]
    if (
        not device.has_tensor_cores
        or not layer.is_narrow
        or (layer.problem.dtype.itemsize, layer.cell.itemsize) != (2, 2)
        or taps not in _TAP_COLUMNS
        or any(along.stride * along.dilation * along.upsample > 1 for along in layer.axes)
    ):
        return
    if not layer.is_gradient:
        covering = [subtile for subtile in _COVERING_SUBTILES if subtile[1] >= _width(layer)]
        for rows, columns in (*covering, *_OTHER_SUBTILES):
            yield _scheme(layer, rows, columns, rows // 16, columns // 8, taps, layer.filter_rows)
        return
    m, n = ceil_div(layer.filter_rows, 16), ceil_div(taps, 8)
    if m * n <= _MOST_GRADIENT_BLOCKS:
        for rows, columns in _GRADIENT_SUBTILES:
            yield _scheme(layer, rows, columns, m, n, columns, rows)
