"""Arrays as stacks of matrices that BLAS takes as they are."""

import numpy as np

from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Shape

LONGEST_PRODUCT = 4608  # terms in one BLAS sum; longer ones are split, for accuracy
WIDE = 512  # columns that repay BLAS for packing the other matrix


def view_matrices(array: np.ndarray, shape: Shape, dtype: DType) -> np.ndarray | None:
    """A view with this shape, if there is one that suits BLAS."""
    if array.dtype != dtype or not array.flags.aligned:
        return None
    try:
        view = array.reshape(shape, copy=False)
    except ValueError:
        return None
    (rows, columns), (down, across), item = shape[-2:], view.strides[-2:], view.itemsize
    by_rows = (across == item or columns == 1) and (down >= columns * item or rows == 1)
    by_columns = (down == item or rows == 1) and (across >= rows * item or columns == 1)
    return view if by_rows or by_columns else None


def matrices(array: np.ndarray, shape: Shape) -> np.ndarray:
    view = view_matrices(array, shape, array.dtype)
    return array.copy().reshape(shape) if view is None else view
