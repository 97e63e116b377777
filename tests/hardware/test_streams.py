"""Streams, graphs and threads."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier

import numpy as np
import pytest

import gpuconv
from tests.hardware import calls

HOLD_CYCLES = 2_000_000_000  # about a second
HOLD = """extern "C" __global__ void hold(long long cycles) {
  const long long start = clock64();
  while (clock64() - start < cycles) {}
}"""


def test_calls_follow_the_current_stream_and_never_wait_for_it(cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        hold, work = cupy.RawKernel(HOLD, "hold"), []
        hold.compile()
        for case in calls.CASES:
            host = calls.inputs(case, seed=1)
            work.append((case, calls.uploaded(calls.inputs(case)), calls.uploaded(host), calls.expected(case, host)))

        def refill_and_call(case, arrays, sources):
            for role, array in arrays.items():
                cupy.add(sources[role], 0, out=array)
            return case.call(arrays)()

        # Loading a kernel and growing the pool may wait, so both happen first.
        warm = [refill_and_call(case, arrays, arrays) for case, arrays, _, _ in work]
        stream.synchronize()
        del warm
        hold((1,), (1,), (HOLD_CYCLES,))
        results = [refill_and_call(case, arrays, later) for case, arrays, later, _ in work]
        assert not stream.done
        for found, (case, _, _, wanted) in zip(results, work):
            calls.assert_equal(found, wanted, case.key)


@pytest.mark.parametrize("case", calls.cases_of(calls.DENSE), ids=calls.key)
def test_a_graph_replays_on_new_values_and_owns_its_scratch(cupy, case):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        arrays = calls.uploaded(calls.inputs(case))
        call = case.call(arrays)
        assert "scratch: 0 bytes" not in gpuconv.explain(call, algorithm="im2col")
        call(algorithm="im2col")
        pool = cupy.cuda.MemoryPool()
        with cupy.cuda.using_allocator(pool.malloc):
            stream.begin_capture()
            try:
                found = call(algorithm="im2col")
            finally:
                graph = stream.end_capture()
            # They take whatever the capture gave back to the pool.
            bystanders = [cupy.full(512, 7, np.uint8) for _ in range(pool.free_bytes() // 512 + 1)]
        for seed in (1, 2):
            host = calls.inputs(case, seed)
            for role, fresh in calls.uploaded(host).items():
                arrays[role][...] = fresh
            graph.launch()
            calls.assert_equal(found, calls.expected(case, host))
        assert bool((cupy.stack(bystanders) == 7).all())


def test_a_captured_unpool_skips_bad_indices(cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, indices = cupy.asarray([[[1.0, 2, 3]]]), cupy.asarray([[[0, 2, 5]]])
        gpuconv.max_unpool1d(x, indices, 2)
        stream.begin_capture()
        try:
            found = gpuconv.max_unpool1d(x, indices, 2)
        finally:
            graph = stream.end_capture()
        indices[...] = cupy.asarray([-1, 3, 2**40])
        graph.launch()
        assert found.tolist() == [[[0, 0, 0, 2, 0, 0]]]


def test_a_stream_chosen_with_use_survives_a_copy_to_the_host(cupy):
    stream = cupy.cuda.Stream(non_blocking=True).use()
    try:
        y = gpuconv.avg_pool1d(cupy.arange(8.0)[::2], 2, backend="cpu")
        assert cupy.cuda.get_current_stream() is stream
        assert y.tolist() == [1, 5]
    finally:
        cupy.cuda.Stream.null.use()


@pytest.mark.parametrize("gpus", [1, 2])
def test_threads_on_their_own_streams_share_kernels_but_not_scratch(cupy, request, gpus):
    devices = request.getfixturevalue("two_gpus") if gpus == 2 else [cupy.cuda.Device()]
    layers = [replace(layer, sizes=(11, 13)) for layer in (calls.DENSE, calls.MAX_POOL)]
    threads = 8
    start = Barrier(threads)

    def work(seed):
        start.wait()
        with devices[seed // 2 % gpus] as device, cupy.cuda.Stream(non_blocking=True):
            for case in calls.cases_of(*layers):
                host = calls.inputs(case, seed)
                call, wanted = case.call(calls.uploaded(host)), calls.expected(case, host)
                options = {} if case.layer.is_pool else {"algorithm": ("auto", "im2col")[seed % 2]}
                for found in [call(**options) for _ in range(5)]:
                    assert found.device == device
                    calls.assert_equal(found, wanted, case.key)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(threads)))


def test_a_call_runs_on_the_gpu_of_its_arrays(cupy, two_gpus):
    case = calls.CASES[0]
    host = calls.inputs(case)
    with two_gpus[1]:
        arrays = calls.uploaded(host)
    found = case.call(arrays)()
    assert (found.device.id, cupy.cuda.Device().id) == (1, 0)
    calls.assert_equal(found, calls.expected(case, host))
