"""Allocation, copies and dtypes, as gpuconv.gpu.runtime.cupy_runtime uses them."""

import cupy
import ml_dtypes
import numpy as np

from bench.hardware_check.facts.support import RUNTIME, expect

_VALUES = np.arange(2 * 3 * 4 * 5).reshape(2, 3, 4, 5)


def fresh_arrays_are_aligned_for_any_access() -> None:
    arrays = [RUNTIME.empty((size,), np.dtype(np.uint8)) for size in (1, 3, 1001, 513)]
    expect([array.data.ptr % 256 for array in arrays], [0] * 4)
    expect(arrays[0].data.device_id, RUNTIME.current())


def copies_keep_the_order_of_axes_in_every_dtype() -> None:
    for dtype in (np.float16, ml_dtypes.bfloat16, np.float32, np.complex128, np.int8, np.bool_):
        host = _VALUES.astype(dtype).transpose(0, 3, 1, 2)
        there = RUNTIME.upload(host)
        back = RUNTIME.download(there)
        expect((there.dtype, there.strides, back.strides), (host.dtype, host.strides, host.strides))
        expect(back.tolist(), host.tolist())


def negative_and_zero_strides_survive_a_copy() -> None:
    host = _VALUES.astype(np.float32)
    there = cupy.asarray(host)[:, ::-1, :, ::-2]
    expect(there.strides, host[:, ::-1, :, ::-2].strides)
    expect(RUNTIME.download(there).tolist(), host[:, ::-1, :, ::-2].tolist())
    spread = np.broadcast_to(host[:1, :, :1], host.shape)
    expect(RUNTIME.download(RUNTIME.upload(spread)).tolist(), spread.tolist())


def the_device_copies_to_and_from_misaligned_arrays() -> None:
    for dtype in (ml_dtypes.bfloat16, np.float64):
        host = _VALUES.astype(dtype)
        odd = cupy.ndarray(host.shape, dtype, cupy.cuda.alloc(host.nbytes + 1) + 1)[..., ::-1]
        RUNTIME.copy(odd, RUNTIME.upload(host))
        RUNTIME.copy(aligned := RUNTIME.empty(host.shape, host.dtype), odd)
        expect(RUNTIME.download(aligned).tolist(), host.tolist())


def extremes_are_python_integers() -> None:
    expect(RUNTIME.extremes(cupy.asarray(_VALUES - 2**40)[:, 1:]), (20 - 2**40, 119 - 2**40))


def running_out_of_memory_is_a_memory_error() -> None:
    try:
        RUNTIME.empty((2 * RUNTIME.device().memory_bytes,), np.dtype(np.uint8))
    except MemoryError:
        expect(cupy.ones(3).sum().item(), 3)
    else:
        raise AssertionError("twice the device's memory was allocated")
