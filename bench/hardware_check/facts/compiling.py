"""What CuPy asks of NVRTC."""

import time
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import cupy
import numpy as np

from bench.hardware_check.facts.support import ONE, RUNTIME, expect, kernel, needs_hardware, zeros
from gpuconv.gpu.runtime.source import source
from workloads.cases import ONE_PER_FAMILY
from workloads.planning import plan_case


def operators_flush_subnormals_and_inline_ptx_does_not() -> None:
    x, out = np.array([2.0**-140, 0], np.float32), cupy.zeros(3, np.float32)
    kernel("subnormals")(ONE, ONE, (out, cupy.asarray(x)))
    expect(out.get().view(np.uint32).tolist(), [0, 1024, 0])


def an_option_reaches_sm_90a() -> object:
    device = RUNTIME.device()
    if device.arch != 90 or device.nvrtc < (12, 9):
        return "needs Hopper and NVRTC 12.9"
    for options, wanted in (((), 0), (("-arch=sm_90a",), 1)):
        kernel("has_hopper_features", *options)(ONE, (128,), (out := zeros(),))
        expect(out.tolist(), [wanted])
    return None


@needs_hardware
def threads_compile_side_by_side() -> object:
    chosen = plan_case(ONE_PER_FAMILY[0], RUNTIME.device()).plans[0].launches[0].kernel

    def compile_afresh(_: int) -> None:
        cupy.RawKernel(f"{source(chosen)}\n__device__ int unique_{uuid4().hex};", chosen.name).compile()

    compile_afresh(0)
    wall, busy = time.perf_counter(), time.process_time()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(compile_afresh, range(4)))
    wall, busy = time.perf_counter() - wall, time.process_time() - busy
    assert busy > 1.5 * wall, f"four compiles kept {busy / wall:.1f} cores busy"
    return {"cores_busy": busy / wall, "seconds": wall}
