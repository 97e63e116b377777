"""List and integer weights, which take no part in choosing a floating result's dtype."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuconv.arguments.call import Request
from gpuconv.arguments.promotion import is_weak
from gpuconv.dispatch.isolation import quiet
from gpuconv.geometry.dtypes import Array, DType, accumulator, is_inexact


def noting_lists(request: Request, values: Sequence[Any]) -> Request:
    """The request, with what adopting a list weight as an array forgets."""
    listed = "weight" in request.operation.arrays and isinstance(values[1], list | tuple)
    return request._replace(list_weight=True) if listed else request


@quiet
def _narrowest(weight: np.ndarray, dtype: DType) -> np.ndarray:
    wide = weight.astype(accumulator(dtype))
    narrow = wide.astype(dtype, copy=False)
    return narrow if narrow is wide or (narrow == wide).all() else wide


def for_upload(request: Request, arrays: list[Array]) -> tuple[Request, list[Array]]:
    """A host weight takes the data's dtype if that loses nothing, which lets tuned 16-bit kernels run the call."""
    if "weight" not in request.operation.arrays:
        return request, arrays
    data, weight, *others = arrays
    if type(weight) is not np.ndarray or not (is_inexact(data.dtype) and is_weak(weight.dtype, request.list_weight)):
        return request, arrays
    return request._replace(list_weight=True), [data, _narrowest(weight, np.dtype(data.dtype.type)), *others]
