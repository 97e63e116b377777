"""The stand-in for CUDA shows each mistake that it is meant to, and lets the right twin by."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuconv
from tests import virtual_gpu
from tests.support.mirrors import poisoned_allocation

pytestmark = pytest.mark.skipif(
    not virtual_gpu.is_on(), reason="a real GPU may hide these mistakes, or not survive them"
)

SOURCE = """#line 1 "count.cu"
extern "C" __global__ void __launch_bounds__(64) count(int* out) {
  out[threadIdx.x] = threadIdx.x;
}"""


@pytest.fixture
def count(cupy):
    kernel = cupy.RawKernel(SOURCE, "count")
    kernel.compile()
    with cupy.cuda.using_allocator(poisoned_allocation):
        yield kernel
    kernel.max_dynamic_shared_size_bytes = 48 << 10


def test_new_memory_is_nan(cupy):
    assert np.isnan(cupy.ndarray(3, np.float16, cupy.cuda.MemoryPointer(cupy.cuda.Memory(6), 0)).get()).all()


@pytest.mark.parametrize("waits", [False, True])
def test_a_stream_sees_anothers_work_only_if_it_waits(cupy, count, waits):
    first, second = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    out = cupy.empty(4, np.int32)
    cupy.cuda.runtime.deviceSynchronize()
    count((1,), (4,), (out,), stream=first)
    if waits:
        second.wait_event(first.record())
    assert out.get(second).tolist() == ([0, 1, 2, 3] if waits else [-1] * 4)


def test_an_overrun_names_its_line_even_if_the_array_is_freed_first(cupy, count):
    count((1,), (5,), (cupy.empty(4, np.int32),))
    with pytest.raises(RuntimeError, match=r"count\.cu:2"):
        cupy.cuda.runtime.deviceSynchronize()


def test_a_kernel_cannot_reach_another_gpus_memory(cupy, count, two_gpus):
    with two_gpus[1]:
        out = cupy.empty(4, np.int32)
    count((1,), (4,), (np.uint64(out.data.ptr),))
    with pytest.raises(RuntimeError, match=r"count\.cu:2"):
        cupy.cuda.runtime.deviceSynchronize()


@pytest.mark.parametrize(
    ("grid", "threads", "shared", "complaint"),
    [
        ((2**31,), 4, 0, "cannot have grid|too large"),
        ((1, 65536), 4, 0, "cannot have grid"),
        ((1,), 65, 0, "cannot have grid"),
        ((1,), 4, 49 << 10, "no opt-in"),
    ],
)
def test_a_launch_keeps_to_its_limits(cupy, count, grid, threads, shared, complaint):
    with pytest.raises((RuntimeError, OverflowError), match=complaint):
        count(grid, (threads,), (cupy.empty(65, np.int32),), shared_mem=shared)


def test_shared_memory_ends_at_the_cards_limit(cupy, count):
    count.max_dynamic_shared_size_bytes = 227 << 10
    count((1,), (4,), (cupy.empty(4, np.int32),), shared_mem=227 << 10)
    with pytest.raises(RuntimeError, match="at most 232448"):
        count.max_dynamic_shared_size_bytes = (227 << 10) + 1


def test_a_new_thread_has_no_context(cupy, count):
    with ThreadPoolExecutor(1) as pool, pytest.raises(RuntimeError, match="no current context"):
        pool.submit(cupy.cuda.driver.funcSetAttribute, count.kernel.ptr, 8, 1024).result()


def test_the_host_cannot_wait_for_a_capturing_stream(gpu):
    with pytest.raises(RuntimeError, match="broke the capture"):
        gpu.captured(gpu.runtime.synchronize)


def test_a_write_to_an_input_or_a_gap_fails_the_call(gpu, count):
    def fill(x, *, out=None, backend):
        count((1,), (4,), (x if out is None else out,))

    gpu.call(fill, np.ones(4, np.int32), out=np.ones(4, np.int32))
    for options in {}, {"out": np.ones(8, np.int32)[::2]}:
        with pytest.raises(AssertionError, match="wrote to an input"):
            gpu.call(fill, np.ones(4, np.int32), **options)


def test_a_command_runs_on_the_cards_that_it_names():
    command = [sys.executable, "-m", "tests.virtual_gpu", "--gpus", "T4", sys.executable, "-m", "gpuconv"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert f"gpuconv {gpuconv.__version__}" in output
    assert "Virtual T4" in output
    assert "gpu: passed" in output
