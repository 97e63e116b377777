"""Arguments, grids and shared memory."""

import timeit
from dataclasses import asdict

import cupy
import numpy as np
from numpy.testing import assert_raises

from bench.hardware_check.facts.support import ONE, RUNTIME, expect, kernel, needs_hardware, zeros


def card_matches_the_device_attributes() -> object:
    device, attributes = RUNTIME.device(), cupy.cuda.Device().attributes
    expect(device.shared_bytes, attributes["MaxSharedMemoryPerBlockOptin"])
    expect(device.sm_count, attributes["MultiProcessorCount"])
    expect(str(device.arch), cupy.cuda.Device().compute_capability)
    return asdict(device) | {"cupy": cupy.__version__, "driver": cupy.cuda.runtime.driverGetVersion()}


def arguments_go_as_pointers_and_64_bit_scalars_and_structs_by_value() -> None:
    layout = np.dtype([("small", np.int32), ("large", np.int64), ("three", np.float32, 3)], align=True)
    record, out = np.array([(-3, 2**40, [1, 2, 2.5])], layout), cupy.zeros(8)
    view = cupy.asarray(np.arange(10, dtype=np.int32))[5::-2]  # its strides are ignored
    kernel("arguments")(ONE, ONE, (out, view, None, 2**35, 0.1, record.view(f"V{layout.itemsize}")[0]))
    expect(out.tolist(), [5, 6, 1, 2**35, 0.1, -3, 2**40, 2.5])


def an_empty_grid_runs_one_block() -> None:
    kernel("count_blocks")((0,), ONE, (out := zeros(),))
    expect(out.tolist(), [1])


def only_the_first_grid_axis_passes_65535() -> None:
    kernel("count_blocks")((70001,), ONE, (out := zeros(),))
    expect(out.tolist(), [70001])
    with assert_raises(cupy.cuda.driver.CUDADriverError):
        kernel("count_blocks")((1, 65536), ONE, (out,))


def shared_memory_past_48_kib_needs_the_opt_in() -> object:
    raw, most, out = kernel("shared_extent"), RUNTIME.device().shared_bytes, zeros(2)
    with assert_raises(cupy.cuda.driver.CUDADriverError):
        raw(ONE, ONE, (out, np.int32(most)), shared_mem=most)
    raw.max_dynamic_shared_size_bytes = most
    raw(ONE, ONE, (out, np.int32(most)), shared_mem=most)
    value, start = out.tolist()
    expect((value, start % 128), (7, 0))
    return {"shared_memory_starts_at": start}


@needs_hardware
def cluster_dims_group_blocks() -> object:
    if RUNTIME.device().arch < 90:
        return "this device has no clusters"
    kernel("cluster_ranks")((4,), ONE, (out := zeros(4),))
    expect(out.tolist(), [0, 1, 0, 1])
    return None


@needs_hardware
def every_launch_of_a_burst_runs() -> object:
    raw, out = kernel("count_blocks"), zeros()
    launch = min(timeit.repeat(lambda: raw(ONE, ONE, (out,), shared_mem=0), number=200, repeat=5)) / 200
    allocation = min(timeit.repeat(lambda: RUNTIME.empty((4, 4), out.dtype), number=200, repeat=5)) / 200
    expect(out.tolist(), [1000])
    return {"launch_seconds": launch, "allocation_seconds": allocation}
