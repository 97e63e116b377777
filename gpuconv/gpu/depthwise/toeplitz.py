"""The variants of kernels/depthwise/toeplitz.cu and kernels/depthwise/toeplitz_gradient.cu that suit a layer."""

from collections.abc import Iterator

from gpuconv.geometry.window import ceil_div
from gpuconv.gpu.depthwise.layer import Layer
from gpuconv.gpu.depthwise.scheme import Scheme, column_multiple
from gpuconv.gpu.device import Device, Unit

_TAP_COLUMNS = range(5, 65)  # with fewer, the matrix is nearly all zeros
_SUBTILES = ((16, 16), (32, 32), (16, 56), (32, 56), (32, 64))
_GRADIENT_SUBTILES = ((14, 16), (28, 32), (28, 56))
_MOST_GRADIENT_BLOCKS = 12  # of 16 x 8 accumulators


def _scheme(layer: Layer, rows: int, columns: int, m: int, n: int, length: int, products: int) -> Scheme:
    """A subtile takes `products` calls of `Toeplitz<m, n, length>::add`."""
    diagonals = (length + 6 + layer.axes[2].lead(column_multiple(layer))) // 8 + 1
    steps = (n + diagonals) // 2
    mmas = m * sum(min(n, 2 * step + 2) - max(0, 2 * step + 1 - diagonals) for step in range(steps))
    accumulators = 4 * m * n
    return Scheme(
        name="toeplitz",
        rows=rows,
        columns=columns,
        band=layer.filter_rows,
        columns_read=16 * steps,
        filter_bytes=(layer.filter_taps | 1) * 2,
        registers=accumulators * (1 + layer.is_gradient) + 4 * diagonals + 48,
        unit=Unit.mma16,
        multiply_adds=products * mmas * 16 * 8 * 16,
        instructions=products * (1.7 * mmas + m * steps + 5 * diagonals + 12) + 3 * accumulators + 80,
        read_wavefronts=products * (4 * m * steps + 3 * diagonals),
        staging_wavefronts=accumulators / 2,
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
        for rows, columns in _SUBTILES:
            yield _scheme(layer, rows, columns, rows // 16, columns // 8, taps, layer.filter_rows)
        return
    m, n = ceil_div(layer.filter_rows, 16), ceil_div(taps, 8)
    if m * n <= _MOST_GRADIENT_BLOCKS:
        for rows, columns in _GRADIENT_SUBTILES:
            yield _scheme(layer, rows, columns, m, n, columns, rows)
