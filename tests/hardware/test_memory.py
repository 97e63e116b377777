"""Running out of memory is an error, never a fallback, and the next call works."""

import numpy as np
import pytest

import gpuconv
from tests.hardware import calls


@pytest.mark.parametrize("lacking", ["result", "scratch", "upload"])
def test_a_call_works_again_once_there_is_memory(cupy, lacking):
    case = calls.CASES[0]
    host = calls.inputs(case)
    wanted = calls.expected(case, host)
    call = case.call(host if lacking == "upload" else calls.uploaded(host))
    options = {"backend": "gpu", "algorithm": "im2col"}
    if lacking == "scratch":
        options["out"] = cupy.empty(wanted.shape, wanted.dtype)
    pool = cupy.cuda.MemoryPool()  # a limit on a pool leaves the card's memory to other processes
    pool.set_limit(size=512)
    with cupy.cuda.using_allocator(pool.malloc):
        with pytest.raises(MemoryError):
            call(**options)
        pool.set_limit(size=1 << 30)
        calls.assert_equal(cupy.asarray(call(**options)), wanted)


def test_a_result_larger_than_the_card_is_refused(cupy):
    x = cupy.ones((1, 1, 4), np.float32)
    with pytest.raises(MemoryError):
        gpuconv.conv1d(x, x, padding=cupy.cuda.Device().mem_info[1])
    assert gpuconv.conv1d(x, x).tolist() == [[[4]]]


def test_calls_leave_nothing_allocated(cupy):
    for case in calls.cases_of(calls.DENSE):
        call, pool = case.call(calls.uploaded(calls.inputs(case))), cupy.cuda.MemoryPool()
        with cupy.cuda.using_allocator(pool.malloc):
            call(algorithm="im2col")
        assert pool.total_bytes() > 0
        assert pool.used_bytes() == 0, case.key
