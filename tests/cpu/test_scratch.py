"""The arena that scratch arrays come from."""

import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import pytest

import gpuconv
from gpuconv.cpu import arena, scratch

BYTE = np.dtype(np.uint8)
MIB = (1 << 20,)


def address(array):
    return array.ctypes.data


def in_a_new_thread(function):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


def test_live_arrays_are_aligned_and_never_overlap():
    rng, live = np.random.default_rng(0), {}
    for _ in range(300):
        live[rng.integers(8)] = scratch.empty((int(rng.integers(1, arena.ARENA_BYTES >> rng.integers(1, 12))),), BYTE)
        assert not any(address(array) % scratch.CACHE_LINE for array in live.values())
        assert not any(np.may_share_memory(a, b) for a, b in combinations(live.values(), 2))


@pytest.mark.parametrize(
    "view_of",
    [
        lambda array: array.view(np.float32).reshape(4, -1).T,
        lambda array: scratch.strided_view(array, (3,), (2,)),
        lambda array: np.lib.stride_tricks.as_strided(array[::2]),
    ],
)
def test_memory_is_reused_once_its_last_view_is_gone(view_of):
    view = view_of(scratch.empty(MIB, BYTE))
    start = address(view)
    assert address(scratch.empty(MIB, BYTE)) != start
    del view
    assert address(scratch.empty(MIB, BYTE)) == start


def test_threads_do_not_share_memory():
    mine = address(scratch.empty(MIB, BYTE))
    assert in_a_new_thread(lambda: address(scratch.empty(MIB, BYTE))) != mine


def test_an_interrupted_call_leaves_the_arena_free(monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    def addresses():
        before = address(scratch.empty(MIB, BYTE))
        with pytest.raises(KeyboardInterrupt):
            gpuconv.conv2d(np.ones((300, 300)), np.ones((5, 5)), backend="cpu")
        return before, address(scratch.empty(MIB, BYTE))

    monkeypatch.setattr(np, "matmul", interrupt)
    before, after = in_a_new_thread(addresses)
    assert before == after


FRESH_PROCESS = """
import os, resource, tracemalloc
import numpy as np

tracemalloc.start()
import gpuconv
held, peak = tracemalloc.get_traced_memory()
tracemalloc.stop()
assert peak - held < 2**22, "importing allocates and frees a large block"

def faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

x, w = np.ones((1, 32, 56, 56), np.float32), np.ones((32, 32, 3, 3), np.float32)
for _ in range(3):
    gpuconv.conv2d(x, w, backend="cpu")
before = faults()
for _ in range(10):
    gpuconv.conv2d(x, w, backend="cpu")
assert faults() - before < 200, "warm calls fault their scratch in again"

mine = gpuconv.cpu.scratch.zeros((2**20,), x.dtype)
if not os.fork():
    mine[:] = 1
    os._exit(0)
os.wait()
assert not mine.any(), "a forked child writes to its parent's scratch"
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts page faults, and forks")
def test_import_warm_calls_and_forks_in_a_fresh_process():
    done = subprocess.run([sys.executable, "-c", FRESH_PROCESS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("window", [3, 150])
def test_a_call_keeps_neither_its_input_nor_its_scratch(window):
    """Not even until the garbage collector runs."""
    x = np.ones((1, 1, 400, 400), np.float32)
    kept, grad = weakref.ref(x), gpuconv.max_pool(x, window, 1, backend="cpu")
    gc.disable()
    try:
        gpuconv.max_pool_backward(grad, x, window, 1, backend="cpu")
        del x
        assert kept() is None
        assert arena.current.arena.top() == 0
    finally:
        gc.enable()
