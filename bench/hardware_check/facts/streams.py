"""Streams, graph capture and PyTorch."""

import cupy
import numpy as np
import torch
from numpy.testing import assert_raises
from torch.utils.dlpack import from_dlpack

from bench.hardware_check.facts.support import ONE, RUNTIME, expect, kernel, needs_hardware, zeros

_CYCLES = 200_000_000  # about a tenth of a second
_BYTE = np.dtype(np.uint8)


def a_launch_goes_to_the_current_stream_and_does_not_wait() -> None:
    raw = kernel("late_write")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        raw(ONE, ONE, (out := zeros(), _CYCLES))
        expect((stream.done, cupy.cuda.Stream.null.done), (False, True))
        expect(out.tolist(), [1])


@needs_hardware
def events_time_the_work_between_them() -> object:
    raw, out = kernel("late_write"), zeros()
    hertz = _CYCLES / RUNTIME.seconds(lambda: raw(ONE, ONE, (out, _CYCLES)))
    assert 1e8 < hertz < 4e9, f"the clock would be {hertz:.3g} Hz"
    return {"hertz": hertz}


@needs_hardware
def torch_streams_and_memory_can_be_shared() -> None:
    raw = kernel("late_write")
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream.from_external(torch.cuda.current_stream()) as stream:
        expect(stream.ptr, torch.cuda.current_stream().cuda_stream)
        tensor = torch.zeros(1, dtype=torch.int32, device="cuda")
        raw(ONE, ONE, (cupy.from_dlpack(tensor), _CYCLES))
        expect(tensor.tolist(), [1])


@needs_hardware
def dlpack_orders_streams() -> None:
    raw = kernel("late_write")
    torch.zeros(1, device="cuda").tolist()  # starting PyTorch's CUDA would outlast the kernel
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        raw(ONE, ONE, (out := zeros(), _CYCLES))
        expect(from_dlpack(out).tolist(), [1])


def capture_is_detected_and_refuses_host_copies() -> None:
    expect(RUNTIME.capturing(), False)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        array = zeros()
        stream.begin_capture()
        try:
            expect((RUNTIME.capturing(), RUNTIME.extremes(array)), (True, None))
            with assert_raises(RuntimeError):
                RUNTIME.download(array)
            with assert_raises(RuntimeError):
                RUNTIME.upload(np.ones(3))
        finally:
            stream.end_capture()


def the_pool_reuses_what_a_graph_writes_but_not_transient_memory() -> None:
    raw = kernel("count_blocks")
    for allocate, reused in ((RUNTIME.empty, True), (RUNTIME.transient, False)):
        with cupy.cuda.Stream(non_blocking=True) as stream, cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
            stream.begin_capture()
            scratch = allocate((4096,), _BYTE)
            raw(ONE, ONE, (scratch,))
            del scratch
            graph = stream.end_capture()
            later = zeros(1024)
            graph.launch()
            graph.launch()
            expect(later.tolist()[0], 2 * reused)
