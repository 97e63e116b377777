"""The threads of the NumPy backend: how many run, and what errors, interrupts, forks and other callers do to them."""

import os
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from itertools import count

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

import gpuconv as g
from gpuconv.cpu import blas, scratch, splitting, threads
from tests.api.test_error_state import _interrupted
from tests.cpu.test_limits import LARGE, LONG_WINDOWS, ones, scratch_of

# NumPy's. SciPy's wheel brings another.
BLAS = max(ThreadpoolController().select(user_api="blas").lib_controllers, key=lambda x: "numpy" in x.filepath)
PATIENCE = 30  # seconds; only a failing test waits for so long
X, W = np.ones((4, 2, 12, 12), np.float32), np.ones((2, 2, 3, 3), np.float32)


def spread(tasks, allowed, appetite=None):
    with threadpool_limits(allowed, "blas"):
        copy_context().run(threads.with_threads, threads.spread, tasks, appetite)


def modest():
    appetite = threads.Appetite()
    appetite.nbytes = 0
    return appetite


def together(*tasks):
    """The tasks, each of which waits until all have begun."""
    barrier = threading.Barrier(len(tasks), timeout=PATIENCE)
    return [lambda task=task: (barrier.wait(), task()) for task in tasks]


def in_the_helper(task):
    caller = threading.current_thread()
    return together(*[lambda: threading.current_thread() is caller or task()] * 2)


@pytest.fixture
def workers(patch):
    """The threads that ran each part."""
    seen, run = [], splitting._run_part
    patch(splitting, "_run_part", lambda *args: (seen.append(threading.current_thread()), run(*args)))
    return seen


def test_as_many_threads_run_as_blas_is_allowed_and_it_has_one_in_each():
    seen = []
    spread(together(*[lambda: seen.append((BLAS.num_threads, threads.count()))] * 4), 4, modest())
    assert seen == [(1, 1)] * 4


@pytest.mark.parametrize("allowed", [1, 3])
def test_no_more_run(allowed):
    seen = set()
    spread([lambda: (seen.add(threading.get_ident()), threading.Event().wait(0.001))] * 40, allowed, modest())
    assert len(seen) <= allowed


def test_large_calls_are_split_and_small_ones_are_not(workers):
    with threadpool_limits(2, "blas"):
        g.conv(X, W, backend="cpu")
        assert not workers
        g.conv(np.ones((2, 64, 56, 56), np.float32), np.ones((64, 64, 3, 3), np.float32), backend="cpu")
        assert len(workers) == 2
        assert BLAS.num_threads == 2


def test_bits_do_not_depend_on_helpers_or_on_other_callers(eager_threads, patch):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((3, 16, 30, 30), np.float32), rng.standard_normal((16, 16, 3, 3), np.float32)

    def passes(_=None):
        with g.use_backend("cpu"):
            y = g.conv(x, w)
            return [
                a.tobytes() for a in (y, g.conv_backward_weight(y, x, w.shape), g.conv_backward_input(y, w, x.shape))
            ]

    expected = passes()
    with ThreadPoolExecutor(
        4, initializer=partial(BLAS.set_num_threads, 6) if blas.control().per_thread else None
    ) as callers:
        assert all(found == expected for found in callers.map(passes, range(12)))
    assert BLAS.num_threads == 6
    patch(threads._Job, "seats", lambda _: 0)
    assert passes() == expected


def test_helpers_stay_away_while_other_callers_fill_the_cores():
    entered, leave, seen = threading.Event(), threading.Event(), set()

    def other_call():
        copy_context().run(threads.with_threads, lambda: (entered.set(), leave.wait(PATIENCE)))

    def call():
        seen.add(threads.count())
        threads.spread([lambda: (seen.add(threading.current_thread()), threading.Event().wait(0.001))] * 10)

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as other:
        other.submit(other_call)
        assert entered.wait(PATIENCE)
        copy_context().run(threads.with_threads, call)
        assert BLAS.num_threads == 1 or blas.control().per_thread  # the other call still relies on that
        leave.set()
        other.shutdown()
        assert BLAS.num_threads == 2
    assert seen == {2, threading.current_thread()}


def test_dask_blocks_share_the_threads(eager_threads, workers):
    da = pytest.importorskip("dask.array")
    for blocks, parts in [(1, 6), (2, 6), (6, 0)]:
        workers.clear()
        x = da.ones((6, 6, 12, 12), chunks=(6 // blocks, -1, -1, -1))
        assert (g.max_pool2d(x, 2, backend="cpu").compute(scheduler="threads") == 1).all()
        assert (len(workers), BLAS.num_threads) == (parts, 6)


@pytest.mark.parametrize("then", [int, partial(threads.with_threads, int)], ids=["nothing", "another call"])
def test_a_count_that_the_user_sets_during_a_call_stays(then):
    with threadpool_limits(2, "blas"):
        copy_context().run(threads.with_threads, lambda: (BLAS.set_num_threads(3), then()))
        assert BLAS.num_threads == 3


def test_helpers_have_the_callers_error_state(eager_threads):
    seen = []
    with np.errstate(over="raise", under="warn", divide="ignore"):
        spread(in_the_helper(lambda: seen.append(np.geterr())), 2)
        assert seen == [np.geterr()]
    with np.errstate(all="raise"):
        assert np.isinf(g.conv(X * 1e30, W * 1e30, backend="cpu")).all()


def test_an_error_in_a_helper_is_raised_and_the_helper_lives_on():
    with threadpool_limits(2, "blas"):
        with pytest.raises(ZeroDivisionError):
            copy_context().run(threads.with_threads, threads.spread, in_the_helper(lambda: 1 / 0))
        assert BLAS.num_threads == 2
    spread(in_the_helper(int), 2)


def test_an_interrupt_drops_the_waiting_tasks_and_waits_for_the_running_one():
    caller, done = threading.current_thread(), []

    def task():
        if threading.current_thread() is caller:
            raise KeyboardInterrupt
        threading.Event().wait(0.2)
        done.append("running")

    with pytest.raises(KeyboardInterrupt):
        spread([*together(task, task), *[partial(done.append, "waiting")] * 3], 2)
    assert done == ["running"]


def test_an_interrupt_at_any_point_leaves_blas_and_the_helpers_as_they_were(eager_threads):
    running = []

    def task():
        if threading.current_thread() is not threading.main_thread():
            running.append(1)
            threading.Event().wait(0.001)
            running.pop()

    def call():
        copy_context().run(threads.with_threads, threads.spread, [task] * 3)

    spread(in_the_helper(int), 2)
    for step in count():
        if not _interrupted(call, step):
            break
        assert (BLAS.num_threads, blas.holders(), running) == (6, 0, []), step
    assert step > 20
    spread(in_the_helper(int), 2)


def test_the_caller_does_the_work_if_no_thread_can_start(eager_threads, patch, workers):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    patch(threads, "_helpers", {})
    patch(threading.Thread, "start", refuse)
    assert (g.conv(X, W, backend="cpu") == 18).all()
    assert set(workers) == {threading.current_thread()}


def test_idle_helpers_keep_no_arrays_and_then_end(patch):
    patch(threads, "_helpers", {})
    patch(threads, "_IDLE_SECONDS", 0.3)
    array, seen = np.ones(1), []
    kept = weakref.ref(array)
    spread(in_the_helper(lambda array=array: seen.append(threading.current_thread())), 2)
    del array
    assert kept() is None
    seen[0].join(PATIENCE)
    assert not seen[0].is_alive()
    spread(in_the_helper(int), 2)


def test_hungry_tasks_run_two_at_a_time():
    seen = set()

    def task():
        seen.add(threading.current_thread())
        scratch.empty((30 << 20,), np.dtype(np.uint8))
        threading.Event().wait(0.001)

    spread([task] * 20, 8)
    assert len(seen) <= 2


PLANES = (2, 3, 1100, 1100)  # in blocks of several shapes
HUNGRY = {
    "overlapping max gradient": lambda: g.max_pool_backward(ones(*PLANES), ones(*PLANES), 3, 1, 1),
    "wide average": lambda: g.avg_pool(ones(*PLANES), 31, 1, 15),
}
HUNGRY |= {name: call for name, (call, _) in LARGE.items()} | {
    f"long {name}": call for name, call in LONG_WINDOWS.items()
}


@pytest.mark.parametrize(
    "name", [name if name in ("wide", "image") else pytest.param(name, marks=pytest.mark.sweep) for name in HUNGRY]
)
def test_scratch_is_bounded_on_many_threads(name, patch):
    patch(threads, "_helpers", {})  # new ones have no arena yet
    patch(threads, "_IDLE_SECONDS", 0.2)

    def call():
        result = HUNGRY[name]()
        for thread in set(threading.enumerate()) - before - {threading.current_thread()}:
            thread.join(PATIENCE)  # so that its arena counts as scratch
        return result

    before = set(threading.enumerate())
    with threadpool_limits(32, "blas"):
        assert scratch_of(call)[1] < 128


FORK = """
import os, threading, numpy as np, gpuconv
from threadpoolctl import ThreadpoolController
from gpuconv.cpu import threads

blas = ThreadpoolController().select(user_api="blas").lib_controllers[0]
blas.set_num_threads(2)
x, w = np.ones((2, 64, 56, 56), np.float32), np.ones((64, 64, 3, 3), np.float32)
gpuconv.conv2d(x, w)
assert threading.active_count() == 2
os.fork() or os._exit(0)
assert threading.active_count() == 1 and os.wait()[1] == 0

entered = threading.Event()
never = lambda: (entered.set(), threading.Event().wait())
threading.Thread(target=threads.with_threads, args=[never], daemon=True).start()
entered.wait()
if not os.fork():
    right = blas.num_threads == 2 and (gpuconv.conv2d(x, w) == 576).all()
    os._exit(0 if right and threading.active_count() == 2 else 1)
assert os.wait()[1] == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_a_child_forked_during_a_call_has_its_threads_back_and_the_parent_can_exit():
    two = os.environ | {"OMP_NUM_THREADS": "2"}  # OpenMP reads it again in the child
    done = subprocess.run([sys.executable, "-c", FORK], env=two, capture_output=True, text=True, timeout=4 * PATIENCE)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("channels", "parts"), [(3, 0), (128, 2)])
def test_a_pool_does_not_share_out_a_few_interleaved_channels(channels, parts, workers):
    x = np.moveaxis(np.ones((1, 400, 6000 // channels, channels), np.float32), -1, 1)
    with threadpool_limits(2, "blas"):
        g.max_pool2d(x, 3, 2, return_indices=True, backend="cpu")
    assert len(workers) == parts
