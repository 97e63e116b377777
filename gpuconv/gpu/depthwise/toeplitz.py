"""The variants of kernels/depthwise/toeplitz.cu and kernels/depthwise/toeplitz_gradient.cu that suit a layer."""

from collections.abc import Iterator
from dataclasses import replace

from gpuconv.geometry.window import ceil_div
from gpuconv.gpu.depthwise.layer import Layer
from gpuconv.gpu.depthwise.scheme import NO_WALK, Scheme, Walk, column_multiple
from gpuconv.gpu.device import Device, Unit

_TAP_COLUMNS = range(5, 65)  # with fewer, the matrix is nearly all zeros
_PATCHES = ((16, 16), (32, 32), (16, 56), (32, 56), (32, 64))
_WALKING_PATCH = (16, 64)  # low, or a tile one plane deep would have too few warps
_GRADIENT_PATCHES = ((14, 16), (28, 32), (28, 56))
_MOST_GRADIENT_BLOCKS = 12  # of 16 x 8 sums


def _scheme(layer: Layer, rows: int, columns: int, m: int, n: int, length: int, products: int) -> Scheme:
    """A patch takes `products` calls of `Toeplitz<m, n, length>::add`."""
    diagonals = (length + 6 + layer.sweeps[2].lead(column_multiple(layer))) // 8 + 1
    steps = (n + diagonals) // 2
    mmas = m * sum(min(n, 2 * step + 2) - max(0, 2 * step + 1 - diagonals) for step in range(steps))
    sums = 4 * m * n
    return Scheme(
        "toeplitz",
        rows,
        columns,
        1,
        Unit.mma16,
        products * mmas * 16 * 8 * 16,
        products * (mmas + m * steps + 5 * diagonals + 6) + 3 * sums + 80,
        products * (4 * m * steps + 2 * diagonals) + sums / 2,
        sums * (1 + layer.is_gradient) + 4 * diagonals + 48,
        16 * steps,
        layer.filter_rows,
        (layer.filter_taps | 1) * 2,
    )


def schemes(layer: Layer, device: Device) -> Iterator[Scheme]:
    taps = layer.taps[2]
    if (
        not device.has_tensor_cores
        or not layer.is_narrow
        or layer.problem.dtype.itemsize != 2
        or taps not in _TAP_COLUMNS
        or any(sweep.stride * sweep.dilation * sweep.spread > 1 for sweep in layer.sweeps)
    ):
        return
    if not layer.is_gradient:
        walks = [(patch, NO_WALK) for patch in _PATCHES]
        walks += [(_WALKING_PATCH, Walk(ring=layer.taps[0], ahead=True))] * layer.slides
        for (rows, columns), walk in walks:
            yield replace(_scheme(layer, rows, columns, rows // 16, columns // 8, taps, layer.filter_rows), walk=walk)
        return
    m, n = ceil_div(layer.filter_rows, 16), ceil_div(taps, 8)
    if m * n <= _MOST_GRADIENT_BLOCKS:
        for rows, columns in _GRADIENT_PATCHES:
            yield _scheme(layer, rows, columns, m, n, columns, rows)
