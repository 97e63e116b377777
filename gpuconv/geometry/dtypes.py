"""The element types, and which of them sums are kept in."""

from typing import Any

import numpy as np

DType = np.dtype[Any]
Array = Any  # NumPy, CuPy, Dask or a DLPack array: they share no static type

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
INT64: DType = np.dtype(np.int64)


def is_bfloat16(dtype: DType) -> bool:
    """Goes by name, so that ml_dtypes is needed only by those who use it."""
    return dtype.type.__name__ == "bfloat16"


def is_inexact(dtype: DType) -> bool:
    return dtype.kind in "fc" or is_bfloat16(dtype)


def accumulator(dtype: DType) -> DType:
    """The type in which a floating or complex result is summed."""
    return FLOAT32 if dtype.itemsize == 2 else dtype


def real_type(dtype: DType) -> DType:
    """That of a complex type's parts, or else the type itself. It has the native byte order."""
    return np.dtype(dtype.char.lower() if dtype.kind == "c" else dtype.type)


def truncation_type(dtype: DType) -> DType:
    """The signed type through which a sum becomes this integer. A sum beyond its range, or NaN, gives its lowest value.

    The exception is uint64, which takes sums from 2**63 to 2**64 as they are.
    """
    return INT64 if dtype.itemsize + (dtype.kind == "u") > 4 else np.dtype(np.int32)
