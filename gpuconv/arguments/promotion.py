"""Which dtypes are accepted, and the dtype of a result."""

import numpy as np

from gpuconv.geometry.dtypes import FLOAT32, FLOAT64, DType, is_bfloat16, is_inexact


def check_dtype(name: str, dtype: DType) -> None:
    if not (dtype.kind in "biu" or dtype.char in "efdFD" or is_bfloat16(dtype)):
        raise TypeError(
            f"{name} has dtype {dtype}; use bool, an integer type, float16, bfloat16, float32, float64, "
            "complex64 or complex128"
        )


def inexact(dtype: DType) -> DType:
    return dtype if is_inexact(dtype) else FLOAT64


def promote(first: DType, second: DType) -> DType:
    try:
        return inexact(np.promote_types(first, second))
    except np.exceptions.DTypePromotionError:
        # NumPy pairs bfloat16 with neither float16 nor the wider integers.
        return np.result_type(FLOAT32, *(dtype for dtype in (first, second) if not is_bfloat16(dtype)))


def promote_with_weight(data: DType, weight: DType) -> DType:
    return data if is_inexact(data) and not is_inexact(weight) else promote(data, weight)
