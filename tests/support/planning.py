"""The plans that a call could run, without running any.

x, w = meta_array((256, 64, 56, 56), np.float16, channels_last=True), meta_array((64, 64, 3, 3), np.float16)
best, *others = plans(gpuconv.conv2d, x, w, padding=1, card=A100)
"""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from gpuconv.dispatch.loading import remembered
from gpuconv.gpu import planner
from gpuconv.gpu.runtime import gpu_status
from tests.support.cards import H100
from workloads.planning import MetaArray, plan_call


def meta_array(shape, dtype, channels_last=False):
    """A GPU array without memory. `shape` is (N, C, *spatial) either way; `channels_last` changes the strides."""
    shape, dtype = tuple(shape), np.dtype(dtype)
    if not channels_last:
        return MetaArray.empty(shape, dtype)
    last = len(shape) - 1
    return MetaArray.empty((shape[0], *shape[2:], shape[1]), dtype).transpose(0, last, *range(1, last))


def installed(runtime):
    """A context in which `runtime` has the GPU that gpuconv has found."""
    return patch.object(gpu_status, "found", gpu_status.Status(runtime, None))


@contextmanager
def planning_with(candidates):
    """Plants faulty plans in place of `planner.candidates`. No choice outlives the edges of the block."""
    remembered.cache_clear()
    try:
        with patch.object(planner, "candidates", candidates):
            yield
    finally:
        remembered.cache_clear()


def plans(function, *args, card=H100, **kwargs):
    """Every candidate, best estimate first. The arrays may be meta arrays or NumPy arrays."""

    def meta(value):
        if not isinstance(value, np.ndarray):
            return value
        return MetaArray(value.shape, value.strides, value.dtype, 0, value.ctypes.data & 15)

    return plan_call(function, *map(meta, args), device=card, **{k: meta(v) for k, v in kwargs.items()}).plans
