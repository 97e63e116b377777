"""Windows as the columns of a matrix, and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import SupportsIndex

from gpuconv.api import columns_checks as describe
from gpuconv.arguments.call import Operation
from gpuconv.arguments.normalisation import Ints, PaddingLike
from gpuconv.dispatch.run import run
from gpuconv.geometry.dtypes import Array

_IM2COL = Operation("im2col", ("x",), describe.im2col)
_COL2IM = Operation("col2im", ("columns",), describe.col2im)


def im2col(
    x: Array,
    kernel_size: Ints,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    *,
    channels_last: bool | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> Array:
    """Each window of x as a column: the result is (N, C * prod(kernel_size), positions), in x's dtype."""
    return run(_IM2COL, (x,), (channels_last, kernel_size, stride, padding, dilation), out, backend)


def col2im(
    columns: Array,
    input_shape: Sequence[SupportsIndex],
    kernel_size: Ints,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    *,
    channels_last: bool | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> Array:
    """The adjoint of `im2col`: adds each column back onto its window."""
    options = (input_shape, channels_last, kernel_size, stride, padding, dilation)
    return run(_COL2IM, (columns,), options, out, backend)
