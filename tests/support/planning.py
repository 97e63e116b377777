"""The plans that a call could run, without running any.

x, w = meta_array((256, 64, 56, 56), np.float16, channels_last=True), meta_array((64, 64, 3, 3), np.float16)
best, *others = plans(gpuconv.conv2d, x, w, padding=1, card=A100)
"""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from gpuconv.dispatch import on_device
from gpuconv.geometry.boxes import dense_strides
from gpuconv.gpu import planner
from gpuconv.gpu.runtime import gpu_status
from tests.support.cards import H100
from workloads.null_device import Memory, NullArray, NullRuntime


def meta_array(shape, dtype, channels_last=False):
    """A device array without memory. `shape` is (N, C, *spatial) either way; `channels_last` changes the strides."""
    shape, dtype = tuple(shape), np.dtype(dtype)
    order = (0, *range(2, len(shape)), 1) if channels_last else range(len(shape))
    return NullArray(shape, dense_strides(shape, order, dtype.itemsize), dtype, Memory(0, 0))


class _PhantomDevice(NullRuntime):
    def upload(self, array):
        return meta_array(array.shape, array.dtype)

    def copy(self, destination, source):
        """There is nothing to copy."""


class _Planned(BaseException):
    """Stops a call once its candidates are known."""


def installed(device):
    """A context in which `device` is the GPU that gpuconv has found."""
    return patch.object(gpu_status, "found", gpu_status.Status(device, None))


@contextmanager
def planning_with(candidates):
    """Replaces `planner.candidates`. No plan chosen before or inside the block outlives its edges."""
    on_device._prepare.cache_clear()
    try:
        with patch.object(planner, "candidates", candidates):
            yield
    finally:
        on_device._prepare.cache_clear()


def candidates_of(call):
    """The candidates for the first problem that `call()` plans. An empty result has none."""
    candidates = planner.candidates

    def stop(*args):
        raise _Planned(candidates(*args))

    try:
        with planning_with(stop):
            call()
    except _Planned as planned:
        return planned.args[0]
    return []


def plans(function, *args, card=H100, **kwargs):
    """Every candidate, best estimate first. The arrays may be phantoms or NumPy arrays."""

    def as_phantom(value):
        if not isinstance(value, np.ndarray):
            return value
        return NullArray(value.shape, value.strides, value.dtype, Memory(value.ctypes.data, 0))

    kwargs = {"backend": "gpu", **{name: as_phantom(value) for name, value in kwargs.items()}}
    with installed(_PhantomDevice(card)):
        return candidates_of(lambda: function(*map(as_phantom, args), **kwargs))
