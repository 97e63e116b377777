"""A long line's transform as those of the columns and then the rows of a matrix, with twiddle factors in between.

NumPy takes many short lines several times more quickly than one long one. The spectrum is left transposed, which does
not matter to a product of spectra.
"""

from functools import lru_cache
from math import isqrt

import numpy as np

from gpuconv.cpu import scratch
from gpuconv.cpu.replay import do
from gpuconv.fft import lines
from gpuconv.geometry.dtypes import DType

_WHOLE_TABLE = 1 << 17  # factors; more are kept as the product of two tables


def columns_for(length: int) -> int:
    """About the square root, but with few factors of 2, lest a column's cells fall in one set of the cache."""
    twos = length & -length
    columns = length // twos
    most = min(columns * (64 if columns == 1 else 32), length // 2)
    while 2 * columns <= most and columns * columns < length:
        columns *= 2
    return columns


@lru_cache(maxsize=8)
def _twiddles(length: int, shape: tuple[int, ...], dtype: DType, sign: int) -> list[np.ndarray]:
    """Tables whose product, over (rows, the columns split in two), is exp(sign * 2j * pi * row * column / length)."""
    rows, columns = shape
    runs = [n for n in range(isqrt(columns), columns + 1) if columns % n == 0]
    run = max([n for n in runs if rows * n <= _WHOLE_TABLE], default=runs[0])
    parts = [np.arange(run)[None], np.arange(0, columns, run)[:, None]][: 1 + (run < columns)]
    # Exponentials are slow, so a row's factors are those of a multiple of `step` times those of the remainder.
    step, tables = isqrt(rows), []
    for part in parts:
        angles = part * (sign * 2j * np.pi / length)
        high, low = (np.exp(np.multiply.outer(some, angles)) for some in (np.arange(0, rows, step), np.arange(step)))
        tables.append((high[:, None] * low).reshape(-1, *part.shape)[:rows].astype(dtype))
    return tables


def _twiddle(matrices: np.ndarray, length: int, sign: int) -> None:
    tables = _twiddles(length, matrices.shape[-2:], matrices.dtype, sign)
    split = matrices.reshape(*matrices.shape[:-1], -1, tables[0].shape[-1])
    for table in tables:
        split *= table


def forward(array: np.ndarray, columns: int, overwrite: bool) -> np.ndarray:
    matrices = array.reshape(*array.shape[:-1], -1, columns)
    out = matrices if overwrite and array.dtype.kind == "c" else scratch.empty(*lines.spectrum_of(matrices, -2))
    do(_twiddle, lines.forward(matrices, -2, out), array.shape[-1], -1)
    return lines.forward(out, -1, out)


def inverse(matrices: np.ndarray, length: int, dtype: DType) -> np.ndarray:
    *planes, _, columns = matrices.shape
    do(_twiddle, lines.inverse(matrices, -1, matrices), length, 1)
    out = matrices if dtype.kind == "c" else scratch.empty((*planes, length // columns, columns), dtype)
    return lines.inverse(matrices, -2, out).reshape(*planes, length)
