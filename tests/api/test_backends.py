"""Where a call runs, and where its result lives."""

import asyncio
import functools
import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

import gpuconv
from gpuconv.gpu.runtime import gpu_status
from tests.api.common import ALGORITHMS, OPERATIONS, a, assert_values, example_calls, with_arrays

X, W, Y = a(1, 2, 3), a(1, 10), [21, 32]


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(gpu_status, "found", gpu_status.Status(None, "the cause; the fix"))


def runs_kernels(target, **options):
    target.launched.clear()
    assert_values(gpuconv.conv(X, W, **options), Y)
    return bool(target.launched)


@pytest.mark.parametrize("backend", [None, "auto", "gpu", "cpu"])
@pytest.mark.parametrize("weight_on_device", [False, True])
@pytest.mark.parametrize("x_on_device", [False, True])
def test_the_first_array_decides_the_result_and_the_default(gpu, x_on_device, weight_on_device, backend):
    x, w = (gpu.put(array) if moved else array for array, moved in ((X, x_on_device), (W, weight_on_device)))
    out = gpu.put(a(0, 0)) if x_on_device else a(0, 0)
    result = gpuconv.conv(x, w, [0.5], backend=backend)
    assert type(result) is type(x)
    assert gpuconv.conv(x, w, [0.5], backend=backend, out=out) is out
    for array in result, out:
        assert_values(gpu.get(array), [21.5, 32.5])
    assert bool(gpu.launched) == {"gpu": True, "cpu": False}.get(backend, x_on_device)


@pytest.mark.parametrize("function", OPERATIONS)
def test_host_arrays_go_to_the_gpu_and_back(gpu, function):
    given = example_calls()[function]
    result = function(**given, backend="gpu")
    assert type(result) is np.ndarray
    assert gpu.launched
    np.testing.assert_allclose(result, function(**given, backend="cpu"), atol=1e-5, strict=True)


def test_lists_give_numpy(gpu):
    result = gpuconv.conv1d([1, 2, 3], gpu.put(W[0, 0]), backend="gpu")
    np.testing.assert_array_equal(result, np.array(Y, float), strict=True)


def test_device_arrays_are_never_copied_to_or_from_the_host(gpu):
    calls = {function: with_arrays(gpu.put, given) for function, given in example_calls().items()}
    results = gpu.captured(lambda: [function(**given) for function, given in calls.items()])  # where a copy raises
    for result, (function, given) in zip(results, example_calls().items(), strict=True):
        assert type(result) is gpu.runtime.array_type
        np.testing.assert_allclose(gpu.get(result), function(**given), atol=1e-5)


def test_the_argument_beats_the_block_which_beats_the_environment(gpu, monkeypatch):
    assert not runs_kernels(gpu)
    monkeypatch.setenv("GPUCONV_BACKEND", "gpu")
    assert runs_kernels(gpu)
    assert not runs_kernels(gpu, backend="auto")
    with gpuconv.use_backend("cpu"):
        assert not runs_kernels(gpu)
        assert runs_kernels(gpu, backend="gpu")
        with gpuconv.use_backend(None):
            assert runs_kernels(gpu)
        with pytest.raises(KeyError), gpuconv.use_backend("gpu"):
            raise KeyError
        assert not runs_kernels(gpu)
    assert runs_kernels(gpu)


def test_unknown_backends_are_named(monkeypatch):
    with pytest.raises(ValueError, match=r"backend must be one of .*'gpu'.* not 'cuda'"):
        gpuconv.use_backend("cuda")
    monkeypatch.setenv("GPUCONV_BACKEND", "cuda")
    with pytest.raises(ValueError, match=r"GPUCONV_BACKEND must be one of .* not 'cuda'"):
        gpuconv.conv(X, W)


def default_backend():
    return gpuconv.explain(gpuconv.conv, X, W).split()[2]


def test_use_backend_is_per_thread(gpu):
    both_inside = Barrier(2, timeout=30)

    def choose(backend):
        with gpuconv.use_backend(backend):
            both_inside.wait()
            chosen = default_backend()
            both_inside.wait()
        return chosen

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(choose, ["gpu", "cpu"])) == ["gpu", "cpu"]


def test_use_backend_is_per_task(gpu):
    async def choose(backend):
        with gpuconv.use_backend(backend):
            await asyncio.sleep(0)
            return default_backend()

    async def both():
        return await asyncio.gather(choose("gpu"), choose("cpu"))

    assert asyncio.run(both()) == ["gpu", "cpu"]


@pytest.mark.parametrize("algorithm", ["auto", *ALGORITHMS])
@pytest.mark.parametrize("function", [gpuconv.conv, gpuconv.conv1d])
def test_the_fallback_warns_once_at_the_callers_line(no_gpu, function, algorithm):
    with pytest.warns(gpuconv.FallbackWarning, match="the cause; the fix") as caught:
        assert_values(function(X, W, backend="gpu", algorithm=algorithm), Y)
    assert [warning.filename for warning in caught] == [__file__]
    assert not gpuconv.gpu_available()


def test_the_fallback_can_be_an_error_that_leaves_out_alone(no_gpu):
    out = a(7, 7)
    with warnings.catch_warnings():
        warnings.simplefilter("error", gpuconv.FallbackWarning)
        with pytest.raises(gpuconv.FallbackWarning):
            gpuconv.conv(X, W, out=out, backend="gpu")
        assert_values(out, [7, 7])
        assert_values(gpuconv.conv(X, W, backend="auto"), Y)


@pytest.mark.parametrize("stage", ["compile", "launch"])
def test_gpu_errors_are_raised_and_the_next_call_works(gpu, monkeypatch, stage):
    load, broken = gpu.runtime.load, [stage]

    def unless_broken(name, function):
        def call(*args, **kwargs):
            if name in broken:
                raise RuntimeError(f"{name} failed")
            return function(*args, **kwargs)

        return call

    failing = unless_broken("compile", lambda *args: unless_broken("launch", load(*args)))
    monkeypatch.setattr(gpu.runtime, "load", failing)
    with pytest.raises(RuntimeError, match=f"{stage} failed"):
        gpuconv.conv(X, W, backend="gpu")
    broken.clear()
    assert runs_kernels(gpu, backend="gpu")


def test_whichever_allocation_fails_the_next_call_works(gpu):
    for allowed in range(4):  # x, the weight, the result and the columns
        out = a(7, 7)
        with gpu.allocations(allowed), pytest.raises(MemoryError):
            gpuconv.conv(X, W, algorithm="im2col", out=out, backend="gpu")
        assert_values(out, [7, 7])
        assert runs_kernels(gpu, algorithm="im2col", backend="gpu")


@pytest.mark.parametrize("padding", [2**21, 2**40])
def test_a_result_too_large_for_memory_fails_at_once(target, padding):
    x = np.ones((1, 1, 2, 2))
    for function, second in (gpuconv.conv, x), (gpuconv.avg_pool, 1), (gpuconv.im2col, 1):
        with pytest.raises(MemoryError):
            target.call(function, x, second, padding=padding)
        assert not target.launched


@pytest.mark.parametrize("backend", ["auto", "cpu"])
@pytest.mark.parametrize("name", ["weight", "bias", "residual", "out"])
def test_arrays_on_two_gpus_are_an_error(gpu, two_gpus, name, backend):
    arrays = {"x": X, "weight": W, "bias": np.ones(1), "residual": a(1, 1), "out": a(0, 0)}
    moved = {key: gpu.put(array) for key, array in arrays.items()}
    with gpu.runtime.using(1):
        moved[name] = gpu.put(arrays[name])
    with pytest.raises(ValueError, match=f"x is on GPU 0.*{name} is on GPU 1"):
        gpuconv.conv(**moved, backend=backend)


@pytest.mark.parametrize("backend", ["auto", "cpu"])
def test_a_call_follows_its_arrays_to_another_gpu(gpu, two_gpus, backend):
    with gpu.runtime.using(1):
        x, w = gpu.put(X), gpu.put(W)
    for weight in w, W:
        result = gpuconv.conv(x, weight, backend=backend)
        assert (result.data.device_id, gpu.runtime.current()) == (1, 0)
        assert_values(gpu.get(result), Y)


def test_out_must_live_with_the_first_array(gpu):
    with pytest.raises(ValueError, match="out must be on the GPU"):
        gpuconv.conv(gpu.put(X), W, out=a(0, 0))
    with pytest.raises(ValueError, match="out must be on the host"):
        gpuconv.conv(X, W, out=gpu.put(a(0, 0)), backend="gpu")


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_explain_names_the_kernels_that_a_call_launches(gpu, algorithm):
    x, w, out = map(gpu.put, (X, W, a(7, 7)))
    text = gpuconv.explain(gpuconv.conv1d, x, w, algorithm=algorithm, out=out)
    assert text.startswith("conv1d: backend gpu")
    assert f"algorithm {algorithm}" in text
    assert not gpu.launched
    assert_values(gpu.get(out), [7, 7])
    gpuconv.conv1d(x, w, algorithm=algorithm, out=out)
    named = [line.split()[1] for line in text.splitlines() if line.startswith("kernel")]
    assert named == [f"{kernel.name}.cu:" for kernel in gpu.launched]


@pytest.mark.parametrize("function", OPERATIONS)
def test_explain_covers_every_operation(gpu, function):
    for backend, detail in ("cpu", "NumPy"), ("gpu", ".cu"):
        text = gpuconv.explain(function, **example_calls()[function], backend=backend)
        assert text.startswith(f"{function.__name__}: backend {backend}")
        assert detail in text


def test_explain_tells_of_a_fallback_without_warning(no_gpu):
    text = gpuconv.explain(gpuconv.conv, X, W, backend="gpu")
    assert "backend cpu" in text
    assert "the cause; the fix" in text


def test_explain_refuses_what_the_call_would_and_other_functions():
    with pytest.raises(ValueError, match="stride"):
        gpuconv.explain(gpuconv.conv, X, W, stride=0)
    for function in np.sum, "conv2d":
        with pytest.raises(TypeError, match="function must be a gpuconv operation"):
            gpuconv.explain(function, X)
    assert_values(gpuconv.conv(X, W), Y)


def test_explain_does_not_see_through_a_wrapper():
    wrapper = functools.wraps(gpuconv.conv)(lambda *args: gpuconv.conv(*args, backend="gpu"))
    with pytest.raises(TypeError, match="function must be a gpuconv operation"):
        gpuconv.explain(wrapper, X, W)
