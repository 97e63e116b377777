"""Arrays as stacks of matrices that BLAS takes as they are."""

import numpy as np

from gpuconv.cpu.copying import aligned, copy
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Shape

LONGEST_PRODUCT = 4608  # terms in one BLAS sum; longer ones are split, for accuracy
WIDE = 512  # columns that repay BLAS for packing the other matrix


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
    by_rows = (across == item or columns == 1) and (down >= columns * item or rows == 1)
    by_columns = (down == item or rows == 1) and (across >= rows * item or columns == 1)
    return view if by_rows or by_columns else None


def matrices(array: np.ndarray, shape: Shape) -> np.ndarray:
    view = view_matrices(array, shape, array.dtype)
    if view is not None:
        return view
    packed = aligned(array.shape, array.dtype)
    copy(packed, array)
    return packed.reshape(shape)


def multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """`left @ right`. NumPy keeps a sum of one term from BLAS, and is slow at it."""
    return (np.multiply if left.shape[-1] == 1 else np.matmul)(left, right, out=out)
