"""List and integer weights, which take no part in choosing a floating result's dtype."""

import numpy as np

from gpuconv.arguments.call import Request
from gpuconv.arguments.promotion import check_dtype, is_weak
from gpuconv.dispatch.isolation import quiet
from gpuconv.geometry.dtypes import DType, accumulator, is_inexact


@quiet
def _narrowest(weight: np.ndarray, dtype: DType) -> np.ndarray:
    wide = weight.astype(accumulator(dtype))
    narrow = wide.astype(dtype, copy=False)
    return narrow if narrow is wide or (narrow == wide).all() else wide


def narrow_for_upload(request: Request) -> None:
    """A host weight takes the data's dtype if that loses nothing, which lets tuned 16-bit kernels run the call."""
    data, weight, *others = request.arrays
    if data is not None and is_inexact(data.dtype) and is_weak(weight.dtype, request.list_weight):
        check_dtype("weight", weight.dtype)
        request.arrays, request.list_weight = [data, _narrowest(weight, np.dtype(data.dtype.type)), *others], True
