"""Arrays as stacks of matrices that BLAS takes as they are."""

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import SHORT_SUM, at, sum_along
from gpuconv.cpu.conv import panels
from gpuconv.cpu.copying import contiguous, copy
from gpuconv.cpu.replay import do
from gpuconv.geometry.boxes import pieces
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Shape, ceil_div

MAX_K = 4608  # terms in one BLAS sum; longer ones are split, for accuracy
WIDE_N = 512  # columns that repay BLAS for packing the other matrix
# OpenBLAS has quicker kernels, which pack nothing, for up to this many multiplications; for `a @ b.T`, also results.
SMALL_PRODUCT, SMALL_RESULT = panels.SMALL_PRODUCT, 1200
MAX_SERIAL_K = 128  # those kernels add their terms one by one, which is accurate only for so many
FEW_COPIES = 1 << 17  # im2col copies this many elements in the time that another method takes to set up


def batch_inside(block: np.ndarray) -> np.ndarray:
    """(batch, groups, members, *space) as (groups, members, batch, *space)."""
    return block.transpose(1, 2, 0, *range(3, block.ndim))


def view_matrices(array: np.ndarray, shape: Shape, dtype: DType) -> np.ndarray | None:
    """A view with this shape, if there is one that suits BLAS."""
    if array.dtype != dtype or not array.flags.aligned:
        return None
    try:
        view = array.reshape(shape, copy=False)
    except ValueError:
        return None
    (rows, columns), (down, across), item = view.shape[-2:], view.strides[-2:], view.itemsize
    if min(rows, columns) == 1:
        return view if (down if rows > 1 else across) == item or rows == columns else None
    by_rows, by_columns = across == item and down >= columns * item, down == item and across >= rows * item
    return view if by_rows or by_columns else None


def matrices(array: np.ndarray, shape: Shape) -> np.ndarray:
    view = view_matrices(array, shape, array.dtype)
    if view is not None:
        return view
    packed = scratch.empty(array.shape, array.dtype)
    copy(packed, array)
    return packed.reshape(shape)


def reshaped(array: np.ndarray, shape: Shape) -> np.ndarray:
    """A view if there is one, and otherwise a copy in scratch."""
    try:
        return array.reshape(shape, copy=False)
    except ValueError:
        return contiguous(array).reshape(shape)


def multiply_in_parts(left: np.ndarray, right: np.ndarray, parts: int, out: np.ndarray) -> np.ndarray:
    """`left @ right` as a sum of shorter products."""
    first, *others = at(*pieces(left.shape[-1], ceil_div(left.shape[-1], parts)))
    do(np.matmul, left[..., first], right[..., first, :], out)
    term = scratch.empty(out.shape, out.dtype)
    for part in others:
        do(np.matmul, left[..., part], right[..., part, :], term)
        do(np.add, out, term, out)
    return out


def _multiply_in_many_parts(left: np.ndarray, right: np.ndarray, parts: int, out: np.ndarray) -> np.ndarray:
    """The same for a small result, whose parts are all kept, and added up in float64."""
    length = ceil_div(left.shape[-1], parts)
    count = (left.shape[-1] - 1) // length  # and one more, for what is left
    terms, whole = scratch.empty((*out.shape[:-2], count + 1, *out.shape[-2:]), out.dtype), count * length
    lefts = left[..., :whole].reshape(*left.shape[:-1], count, length).swapaxes(-2, -3)
    rights = right[..., :whole, :].reshape(*right.shape[:-2], count, length, right.shape[-1])
    do(np.matmul, lefts, rights, terms[..., :count, :, :])
    do(np.matmul, left[..., whole:], right[..., whole:, :], terms[..., count, :, :])
    copy(out, sum_along(terms, terms.ndim - 3))
    return out


def multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray | None = None, parts: int = 1) -> np.ndarray:
    """`left @ right`, summed in at least this many parts."""
    rows, terms, columns = *left.shape[-2:], right.shape[-1]
    out = scratch.empty((*right.shape[:-2], rows, columns), right.dtype) if out is None else out
    if min(rows, columns) > 1 and rows * terms * columns <= SMALL_PRODUCT * parts:
        parts = max(parts, ceil_div(terms, MAX_SERIAL_K))
    parts = min(max(parts, ceil_div(terms, MAX_K)), terms // SHORT_SUM)
    if panels.pay(left, right):
        panels.multiply(left, right, out, max(parts, 1))
        return out
    if parts > SHORT_SUM and parts * out.nbytes <= blocks.CACHE_BYTES:
        return _multiply_in_many_parts(left, right, parts, out)
    if parts > 1:
        return multiply_in_parts(left, right, parts, out)
    do(np.multiply if terms == 1 else np.matmul, left, right, out)  # for one term `matmul` does not use BLAS
    return out
