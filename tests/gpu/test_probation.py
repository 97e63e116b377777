"""Hopper's kernels are chosen by default, once a small check has passed; a faulty one is dropped."""

import random
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch

import gpuconv
from gpuconv.dispatch import loading
from gpuconv.gpu import planner, tensor_map
from gpuconv.gpu.hopper.miniature import miniature
from gpuconv.gpu.runtime import cupy_runtime, probation
from gpuconv.gpu.runtime.probation import Probation
from tests import virtual_gpu
from tests.support.cards import A100, H100
from tests.support.convolutions import channels_last, relative_error
from tests.support.planning import installed, meta_array, plans
from tests.support.sources import edited
from tests.support.targets import Gpu

HOPPER = "warpgroup_gemm"
RNG = np.random.default_rng(0)
X, W = (channels_last(RNG.integers(-2, 3, shape).astype(np.float16)) for shape in ((2, 64, 9, 9), (32, 64, 2, 2)))
Y = gpuconv.conv2d(X, W)


def names(gpu):
    return [kernel.name for kernel in gpu.launched]


@pytest.fixture
def new_process(cupy, monkeypatch):
    """Hopper's GPU, with nothing checked yet."""
    gpu = Gpu().on(H100)
    monkeypatch.setattr(loading, "probation", Probation(loading.remembered.cache_clear))
    with installed(gpu.runtime), gpu.runtime.using(gpu.index):
        yield gpu


@pytest.fixture
def gpu(new_process, monkeypatch):
    """One on which even a tiny layer prefers Hopper's kernels."""
    candidates = planner.candidates

    def hopper_first(*problem):
        return sorted(candidates(*problem), key=lambda plan: plan.launches[-1].kernel.name != HOPPER)

    monkeypatch.setattr(planner, "candidates", hopper_first)
    return new_process


def convolve(gpu, batch=2):
    """The names of the kernels that a call launches. Its result must be right."""
    gpu.launched.clear()
    np.testing.assert_array_equal(gpu.get(gpuconv.conv2d(gpu.put(X[:batch]), gpu.put(W))), Y[:batch])
    return names(gpu)


def test_a_kernel_is_checked_once_and_explaining_runs_nothing(gpu):
    assert HOPPER in gpuconv.explain(gpuconv.conv2d, gpu.put(X), gpu.put(W))
    assert not gpu.launched
    first = convolve(gpu)
    assert (first[0], first.count(HOPPER)) == ("direct", 2)
    assert convolve(gpu, batch=1) == [HOPPER]
    with patch.object(Probation, "admits", side_effect=AssertionError("a warm call pays nothing")):
        assert convolve(gpu) == [HOPPER]


def assert_dropped(gpu, reason):
    with pytest.warns(RuntimeWarning, match=reason) as caught:
        assert convolve(gpu)[-1] != HOPPER
    assert len(caught) == 1
    assert HOPPER not in convolve(gpu) + convolve(gpu, batch=1)
    assert HOPPER not in gpuconv.explain(gpuconv.conv2d, gpu.put(X), gpu.put(W))


@pytest.fixture
def plant():
    with ExitStack() as stack:
        yield lambda right, wrong: stack.enter_context(edited(HOPPER, right, wrong))


PLANTED = {
    "swizzle": ("128 / SWIZZLE_BYTES", "SWIZZLE_BYTES / 64"),
    "order of the taps": ("taps[RANK - 1 - axis]", "taps[axis]"),
    "sums kept from the last tile": ("k > 0 || step > 0", "true"),
    "bytes that never come": ("arrive_expecting(full(), stage_bytes)", "arrive_expecting(full(), stage_bytes + 16)"),
    "a stage that is never released": ("init_barrier(empty() + i, readers)", "init_barrier(empty() + i, readers + 1)"),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_a_faulty_kernel_is_dropped(gpu, plant, fault):
    plant(*PLANTED[fault])
    assert_dropped(gpu, "instead of Hopper's")


def test_a_wait_that_never_ends_fails_a_real_launch_but_not_a_trial(gpu, plant):
    plant(*PLANTED["bytes that never come"])
    kernel = next(x.kernel for plan in plans(gpuconv.conv2d, X, W) for x in plan.launches if x.kernel.name == HOPPER)
    assert probation._fault(gpu.runtime, kernel) == "a kernel gave a wrong result on a small problem"
    if virtual_gpu.is_on():  # a real context would not survive
        with pytest.raises(RuntimeError, match="trap"):
            gpu.call(gpuconv.conv2d, X, W)


@pytest.mark.parametrize("when", ["check", "call", "tuning"])
def test_a_refused_tensor_map_drops_the_schedule(gpu, monkeypatch, tmp_path, when):
    def encode(driver, wanted, address):
        refuse = when == "check" or wanted.sizes == (64, 9, 9, 2)
        return tensor_map.encode(driver, replace(wanted, lines=2000) if refuse else wanted, address)

    monkeypatch.setattr(cupy_runtime, "encode", encode)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with gpuconv.autotune() if when == "tuning" else warnings.catch_warnings():
        assert_dropped(gpu, "the CUDA driver refused")


def test_threads_share_one_check_and_one_warning(gpu, plant):
    plant(*PLANTED["order of the taps"])
    with pytest.warns(RuntimeWarning) as caught, ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: gpuconv.conv2d(X, W, backend="gpu"), range(3)))
    assert (len(caught), names(gpu).count(HOPPER)) == (1, 1)
    assert all(np.array_equal(result, Y) for result in results)


def test_a_call_first_met_in_a_capture_keeps_its_other_plan(gpu):
    x, w = gpu.put(X), gpu.put(W)
    np.testing.assert_array_equal(gpu.get(gpu.captured(lambda: gpuconv.conv2d(x, w))), Y)
    captured = names(gpu)
    assert HOPPER not in captured
    assert convolve(gpu, batch=1)[-1] == HOPPER
    loading.remembered.cache_clear()
    assert convolve(gpu) == captured


def _random_kernels(rng):
    rank, dtype = rng.choice([1, 2, 2, 3]), rng.choice(["float16", "float16", "float32"])
    channels, filters = (rng.choice([16, 24, 32, 64, 96, 128, 160, 256, 512, 1024]) for _ in range(2))
    taps, size = [rng.choice([1, 1, 3, 4])] * rank, rng.choice([1, 8, 20])
    options = {"stride": rng.choice([1, 2]), "padding": rng.choice([0, 1]), "precision": rng.choice(["full", "tf32"])}
    sizes = [size + taps[0] - 1] * rank
    x_shape, w_shape = (rng.choice([4, 2**18]), channels, *sizes), (filters, channels, *taps)
    y_shape = (x_shape[0], filters, *gpuconv.output_size(sizes, taps, options["stride"], options["padding"]))
    x, w, y = (meta_array(shape, dtype, rng.random() < 0.6) for shape in (x_shape, w_shape, y_shape))
    fused = rng.choice([{}, {"bias": meta_array([filters], "float32"), "residual": y, "activation": "gelu"}])
    found = rng.choice(
        [
            lambda: plans(gpuconv.conv, x, w, **options, **fused),
            lambda: plans(gpuconv.conv_backward_input, y, w, x_shape, **options),
            lambda: plans(gpuconv.conv_backward_weight, y, x, w_shape, **options),
        ]
    )
    try:
        return [launch.kernel for plan in found() for launch in plan.launches if launch.kernel.options]
    except MemoryError:
        return []


@pytest.fixture(scope="module")
def kernels():
    rng = random.Random(0)
    return list(dict.fromkeys(kernel for _ in range(120) for kernel in _random_kernels(rng)))


def test_every_kernel_has_a_miniature_under_1_mb(kernels):
    assert len(kernels) > 150
    assert {kernel["index_t"].name for kernel in kernels} == {"int32", "int64"}
    for kernel in kernels:
        _, tensors, plan = miniature(kernel, H100)
        assert sum(tensor.nbytes for tensor in tensors.values()) + sum(plan.scratch.values()) < 10**6, kernel
        assert kernel in [launch.kernel for launch in plan.launches]


@pytest.mark.sweep
def test_right_kernels_pass(new_process, kernels):
    kinds = "TF32X3", "A_ALONG_K", "B_ALONG_K", "OUT_ALONG_N", "LOADING", "X_LOADING", "Y_LOADING"
    narrowest_last = sorted(kernels, key=lambda kernel: -dict(kernel.constants).get("TILE_N", 0))
    for kernel in {tuple(map(dict(kernel.constants).get, kinds)): kernel for kernel in narrowest_last}.values():
        assert probation._fault(new_process.runtime, kernel) is None, kernel


@pytest.mark.parametrize(("card", "instruction"), [(H100, "wgmma"), (A100, "mma")], ids=["H100", "A100"])
def test_a_resnet_layer_runs_on_the_cards_tensor_cores_by_default(new_process, card, instruction):
    rng, gpu = np.random.default_rng(0), new_process.on(card)
    x, w = (rng.standard_normal(shape).astype(np.float16) for shape in ((3, 56, 56, 64), (64, 64, 3, 3)))
    with installed(gpu.runtime), gpu.runtime.using(gpu.index):
        options = {"padding": 1, "channels_last": True, "backend": "gpu"}
        assert f" {instruction} " in gpuconv.explain(gpuconv.conv2d, x, w, **options)
        y = gpuconv.conv2d(x, w, **options)
    assert any(name.startswith("warpgroup") for name in names(gpu)) == (card is H100)
    tensors = torch.from_numpy(x).permute(0, 3, 1, 2).double(), torch.from_numpy(w).double()
    assert relative_error(y, torch.conv2d(*tensors, padding=1).permute(0, 2, 3, 1).numpy()) < 2.0**-11
