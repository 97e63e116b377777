"""Calls that reach the kernels which no benchmark case does. With those cases, they reach every kernel."""

from functools import partial

import gpuconv
from gpuconv.api.resampling import resample
from gpuconv.geometry.dtypes import FLOAT32, INT64
from workloads.planning import MetaArray

_X, _Y, _W = (MetaArray.empty(shape, FLOAT32) for shape in ((2, 3, 7, 9), (2, 3, 3, 4), (3, 3, 3, 3)))
OTHER_CALLS = (
    partial(gpuconv.im2col, _X, 3, 2),
    partial(gpuconv.col2im, MetaArray.empty((2, 27, 12), FLOAT32), _X.shape, 3, 2),
    partial(gpuconv.conv, _X, _W, padding=2, padding_mode="reflect"),
    partial(gpuconv.conv_backward_input, _X, _W, _X.shape, 1, 1, padding_mode="circular"),
    partial(gpuconv.conv, MetaArray.empty((1, 1, 10**6), FLOAT32), MetaArray.empty((1, 1, 500), FLOAT32)),
    partial(gpuconv.conv_transpose, _Y, _W, stride=4),
    partial(gpuconv.max_pool, _X, 3, 2, return_indices=True),
    partial(gpuconv.max_unpool, _Y, MetaArray.empty(_Y.shape, INT64), 3, 2),
    partial(gpuconv.max_pool_backward, _X, _X, 19, 1, 9),
    partial(gpuconv.adaptive_avg_pool, _X, 4),
    partial(gpuconv.adaptive_max_pool_backward, _Y, _X),
    partial(resample, MetaArray.empty((2, 3, 40), FLOAT32), MetaArray.empty((11,), FLOAT32), 3, 2, 5, 60),
)
