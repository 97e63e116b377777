from dataclasses import replace

import numpy as np
import pytest

import gpuconv
from gpuconv.dispatch import loading
from gpuconv.gpu import planner
from gpuconv.gpu.runtime import tuner
from tests.support.cards import A100
from tests.support.convolutions import Layer
from tests.support.planning import planning_with

CASE = Layer((2, 16, 12, 12), (16, 16, 3, 3), padding=1).case("forward", "float16", last="xwy")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name in ("XDG_CACHE_HOME", "LOCALAPPDATA"):
        monkeypatch.setenv(name, str(tmp_path))
    return tuner.cache_folder()


@pytest.fixture
def rigged(gpu, monkeypatch):
    """A GPU whose clock favours patch kernels, which the estimates do not. It counts its timings."""

    target = gpu.on(A100)

    def seconds(work):
        target.timings += 1
        work()
        return 1.0 if target.launched[-1].name == "patch_gemm" else 2.0

    target.timings = 0
    monkeypatch.setattr(target.runtime, "seconds", seconds)
    with target.installed():
        yield target


def last_kernel(target):
    """Of the call, as in a new process."""
    loading.remembered.cache_clear()
    np.testing.assert_array_equal(CASE.run(target), CASE.expected())
    return target.launched[-1].name


def test_the_winner_is_remembered_and_applies_only_inside_the_block(rigged, folder):
    assert last_kernel(rigged) != "patch_gemm"
    assert not folder.exists()
    with gpuconv.autotune():
        assert last_kernel(rigged) == "patch_gemm"
        timings = rigged.timings
        assert last_kernel(rigged) == "patch_gemm"
    assert rigged.timings == timings > 0
    assert len(list(folder.iterdir())) == 1
    assert last_kernel(rigged) != "patch_gemm"


@pytest.mark.parametrize("damage", [b"", b"\xff\xfe\x00", b"a plan that no longer exists"])
def test_a_damaged_entry_is_tuned_again(rigged, folder, damage):
    with gpuconv.autotune():
        last_kernel(rigged)
        (entry,) = folder.iterdir()
        label = entry.read_text()
        entry.write_bytes(damage)
        assert last_kernel(rigged) == "patch_gemm"
    assert entry.read_text() == label


def test_tuning_works_without_a_writable_cache(rigged, folder):
    folder.parent.write_text("a file where the folder should be")
    with gpuconv.autotune():
        assert last_kernel(rigged) == "patch_gemm"


def test_a_fast_plan_with_wrong_results_is_not_trusted(rigged):
    candidates = planner.candidates

    def sabotage(plan):
        *first, last = plan.launches
        broken = replace(last, blocks=last.blocks - 1 or 1, params={**last.params, "tiles": 0})
        return replace(plan, launches=(*first, broken)) if last.kernel.name == "patch_gemm" else plan

    sabotaged = planning_with(lambda *problem: list(map(sabotage, candidates(*problem))))
    with sabotaged, gpuconv.autotune(), pytest.warns(UserWarning, match="patch.*wrong result"):
        assert last_kernel(rigged) != "patch_gemm"


def test_a_new_problem_is_not_timed_under_graph_capture(rigged, cupy):
    x, w = (rigged.put(CASE.arrays[name]) for name in "xw")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with gpuconv.autotune(), pytest.raises(RuntimeError, match="graph capture"):
            gpuconv.conv2d(x, w, padding=1)
        stream.end_capture()


def test_tuned_calls_give_the_same_results(gpu, folder):
    x = np.random.default_rng(0).standard_normal((4, 16, 32, 32)).astype(np.float32)
    with gpuconv.autotune():
        np.testing.assert_array_equal(CASE.run(gpu), CASE.expected())
        pooled = gpu.call(gpuconv.max_pool2d, x, 2)
    np.testing.assert_array_equal(pooled, x.reshape(4, 16, 16, 2, 16, 2).max((3, 5)))
    assert len(list(folder.iterdir())) == 2


@pytest.mark.filterwarnings("error")
def test_plans_for_unsigned_input_are_not_taken_for_wrong(gpu, folder):
    case = Layer((2, 16, 12, 12), (16, 16, 3, 3), padding=1).case("forward", precision="tf32")
    case.arrays["x"] = abs(case.arrays["x"]).astype(np.uint16)
    with gpuconv.autotune():
        np.testing.assert_array_equal(case.run(gpu), case.expected())
    assert len(list(folder.iterdir())) == 1
