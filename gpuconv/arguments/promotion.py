"""Which dtypes are accepted, and the dtype of a result."""

import numpy as np

from gpuconv.geometry.dtypes import FLOAT32, FLOAT64, DType, accumulator, is_bfloat16, is_inexact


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


def is_weak(weight: DType, is_list: bool) -> bool:
    """Whether such a weight leaves the dtype of floating data as it is."""
    return not is_inexact(weight) or (is_list and weight.kind != "c")


def promote_with_weight(data: DType, weight: DType, is_list: bool) -> tuple[DType, DType]:
    """The dtype of the result, and the one in which the factors multiply."""
    if not (is_inexact(data) and is_weak(weight, is_list)):
        result = promote(data, weight)
        return result, result
    fits = weight == data or weight.itemsize == 1  # even bfloat16 holds every 8-bit integer
    return data, data if fits else accumulator(data)
