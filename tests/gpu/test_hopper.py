"""The Hopper schedule."""

import re
from dataclasses import replace
from itertools import count
from unittest.mock import patch

import numpy as np
import pytest

import gpuconv
from tests.support.cards import A100, H100
from tests.support.convolutions import PASSES, Layer, channels_last
from tests.support.hopper_checks import CHECKS, few_blocks, is_hopper, is_hopper_patch
from tests.support.nvrtc import compile_kernel
from tests.support.planning import meta_array, planning_with, plans
from tests.virtual_gpu.executor import total
from workloads.cases import GPU_CASES, HOPPER_CASES
from workloads.planning import plan_case

CASES = {case.key: case for case in GPU_CASES}


@pytest.fixture
def gpu(gpu):
    return gpu if gpu.runtime.device().arch == 90 else pytest.skip("needs a Hopper card")


SLOW_CHECKS = ("patch_channels_last", "patch_volume", "patch_tf32_rounding_copied")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.sweep] * (name in SLOW_CHECKS)) for name in CHECKS]
)
def test_a_check_passes(gpu, name):
    CHECKS[name](gpu)


def hopper_plans(x=(8, 64, 40, 40), w=(64, 64, 3, 3), dtype=np.float16, **options):
    found = plans(gpuconv.conv, meta_array(x, dtype, True), meta_array(w, dtype, True), **options)
    assert len({plan.label for plan in found}) == len(found) > 0
    return list(filter(is_hopper, found))


@pytest.mark.parametrize("algorithm", ["auto", "implicit_gemm"])
def test_the_planner_offers_it(algorithm):
    assert hopper_plans(algorithm=algorithm)


DECLINED = {
    "Ampere": {"card": A100},
    "Blackwell": {"card": replace(H100, arch=100)},
    "old NVRTC": {"card": replace(H100, nvrtc=(12, 8))},
    "another algorithm": {"algorithm": "im2col"},
    "float64": {"dtype": np.float64},
    "float32 with few terms": {"dtype": np.float32, "w": (64, 64, 2, 3)},
    "reflected padding": {"padding": 1, "padding_mode": "reflect"},
    "pixels off 16 bytes": {"x": (8, 60, 40, 40), "w": (64, 60, 3, 3)},
    "groups that end inside a line": {"x": (8, 96, 40, 40), "w": (64, 48, 3, 3), "groups": 2},
    "four axes": {"x": (8, 64, 5, 5, 5, 5), "w": (64, 64, 3, 3, 3, 3)},
    "a long stride": {"stride": 9},
    "a far corner": {"padding": 129},
    "a far tap": {"padding": 128, "dilation": 128},
}


@pytest.mark.parametrize("reason", DECLINED)
def test_it_leaves_to_the_other_schedules(reason):
    assert not hopper_plans(**DECLINED[reason])


def best_plan(gpu, case):
    """Checks the schedule's first plan only, which keeps the number of kernels down."""
    turns = count()
    with few_blocks(gpu):
        return case.check_plans(gpu, lambda plan: is_hopper(plan) and next(turns) == 0)


EDGES = {
    "longest stride": Layer((2, 32, 20, 30), (32, 32, 2, 2), stride=(1, 8)),
    "farthest corner and tap": Layer((1, 32, 3, 130), (32, 32, 2, 2), padding=((0, 0), (128, 126)), dilation=(1, 254)),
    "one pixel": Layer((1, 32, 1, 1), (32, 32, 2, 2), padding=((1, 0), (0, 1))),
    "cells without taps": Layer((2, 32, 11, 12), (32, 32, 2, 2), stride=(3, 2), dilation=(1, 2)),
}


@pytest.mark.parametrize("direction", PASSES)
@pytest.mark.parametrize("edge", EDGES)
def test_the_edges_of_what_a_map_can_describe(gpu, edge, direction):
    best_plan(gpu, EDGES[edge].case(direction, np.float16, last="xwy"))


@pytest.mark.parametrize("batch", [1, 4])
def test_the_jobs_of_a_short_last_round_are_shared_by_pairs_of_blocks(gpu, batch):
    case = Layer((batch, 128, 15, 15), (64, 128, 3, 2), padding=1).case("forward", np.float16, last="xwy")
    with few_blocks(gpu):
        (plan,) = case.check_plans(gpu, is_hopper_patch)
    assert [plan.launches[-1].params[name] for name in ("whole_jobs", "jobs")] == [batch - 1, batch + 1]


def test_the_gaps_of_a_view_are_not_read(gpu):
    case = Layer((2, 40, 6, 7), (32, 40, 2, 2), padding=1).case("forward", np.float16, last="xwy")
    view = channels_last(np.full((4, 64, 8, 15), np.nan, np.float16))[::2, 8:48, 1:7, 1::2]
    view[...], case.arrays["x"] = case.arrays["x"], view
    (plan,) = best_plan(gpu, case)
    assert len(plan.launches) == 1


@pytest.mark.parametrize(
    ("x", "last", "copied"),
    [
        ((3, 32, 8, 8), "x", False),
        ((1, 32, 6, 6), "x", False),
        ((3, 32, 6, 6), "x", True),
        ((1, 32, 5, 7), "x", True),
        ((3, 32, 8, 8), "xy", True),
        ((3, 48, 8, 8), "x", False),
    ],
)
def test_a_tf32_weight_gradient_copies_y_only_if_it_must_and_has_no_bank_conflicts(gpu, x, last, copied):
    case = Layer(x, (24, x[1], 3, 3), padding=1).case("backward_weight", last=last, precision="tf32")
    (plan,) = best_plan(gpu, case)
    assert ("repacked y" in plan.scratch) == copied
    (counters,) = (found for found, launch in zip(gpu.counters, plan.launches) if launch.maps)
    reads = total(counts for line, counts in counters.by_line().items() if "tma_tile.cuh" in line)
    assert reads.wavefronts == reads.ideal_wavefronts > 0


@pytest.mark.parametrize(("precision", "offered"), [("tf32", True), ("full", False)])
def test_a_large_y_may_be_copied_once_but_not_split(precision, offered):
    y, x = meta_array((128, 256, 56, 56), np.float32, True), meta_array((128, 64, 56, 56), np.float32, True)
    found = plans(gpuconv.conv_backward_weight, y, x, (256, 64, 1, 1), precision=precision)
    assert any(map(is_hopper, found)) == offered


def test_a_long_sum_runs_in_pieces_when_its_scratch_is_bounded(gpu):
    case = Layer((9, 96, 7, 9), (192, 32, 1, 1), groups=3).case("backward_weight", np.float16, last="xwy")
    with patch("gpuconv.gpu.common.blocking.PARTIAL_BYTES", 40_000):
        case.check_plans(gpu, lambda plan: sum(launch.times for launch in plan.launches if launch.maps) > 1)


def test_each_address_gets_its_own_map_once(gpu):
    w = gpu.put(channels_last(np.ones((32, 32, 2, 2), np.float16)))
    inputs = [gpu.put(channels_last(np.full((1, 32, 4, 4), value, np.float16))) for value in (1, 2)]
    plan = hopper_plans((1, 32, 4, 4), (32, 32, 2, 2))[0]
    watched = patch.object(gpu.runtime, "tensor_map", wraps=gpu.runtime.tensor_map)
    with planning_with(lambda *problem: [plan]), watched as encode:
        assert [gpu.get(gpuconv.conv(x, w)).mean() for x in inputs * 2] == [128, 256] * 2
    assert encode.call_count == 3


def benchmark_kernels():
    """One for each tile, dtype and orientation that the timed cases may use."""
    found = [plan for key in HOPPER_CASES for plan in plan_case(CASES[key]).plans]
    kernels = [launch.kernel for plan in found for launch in plan.launches if launch.maps]
    choices = "TILE_M", "TILE_N", "OperandType", "TF32X3", "A_ALONG_K", "LOADING"
    return {tuple(str(dict(kernel.constants).get(name)) for name in choices): kernel for kernel in kernels}.values()


@pytest.mark.sweep
def test_it_compiles_to_an_unbroken_pipeline():
    for kernel in benchmark_kernels():
        compiled = compile_kernel(kernel, 90)
        assert not re.search("C7508|C7510|C7512", compiled.log), compiled.log
        assert compiled.spill_bytes == compiled.stack_bytes == 0, kernel
        # With fewer, setmaxnreg would wait for ever.
        is_gemm = kernel.name == "warpgroup_gemm"
        assert compiled.registers == (168 if is_gemm and kernel["CONSUMERS"] == 2 else 128)
        for instruction in (f"HGMMA.64x{kernel['TILE_N']}x", "UTMALDG" + ".4D.IM2COL" * is_gemm, "USETMAXREG"):
            assert instruction in compiled.sass, kernel
