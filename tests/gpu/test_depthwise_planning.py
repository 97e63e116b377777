"""Which problems get a stencil or Toeplitz plan, and what NVRTC makes of those kernels."""

import numpy as np
import pytest

import gpuconv
from gpuconv.gpu.plan import SCRATCH_BYTES
from tests.support.cards import A100, CARDS, H100, T4
from tests.support.nvrtc import compile_kernel
from tests.support.planning import meta_array, plans
from workloads.cases import GPU_CASES
from workloads.planning import plan_case

CASES = {case.key: case for case in GPU_CASES}


def tuned(candidates):
    return [plan for plan in candidates if plan.label.startswith(("stencil", "toeplitz"))]


def depthwise_plans(shape, taps, direction="forward", dtype=np.float16, last=False, **options):
    x, w = meta_array(shape, dtype, last), meta_array((shape[1], 1, *taps), dtype)
    options |= {"padding": "same", "groups": shape[1]}
    if direction == "forward":
        return plans(gpuconv.conv, x, w, **options)
    return plans(gpuconv.conv_backward_weight, x, x, w.shape, **options)


@pytest.mark.parametrize(
    ("key", "card"),
    [
        ("depthwise/mobilenet_3x3/float16/nchw/forward", H100),
        ("depthwise/mobilenet_3x3_s2/float32/nhwc/backward_input", A100),
        ("depthwise/convnext_7x7_96/float16/nchw/backward_weight", H100),
        ("depthwise/x3d_3x3x3/float16/nhwc/forward", T4),
        ("depthwise/x3d_3x3x3/float16/nhwc/backward_weight", H100),
        ("depthwise/x3d_3x3x3/float32/nhwc/forward", H100),
        ("depthwise/x3d_3x3x3/float32/nhwc/backward_weight", A100),
        ("few_channels/alexnet_conv1/float32/nchw/forward", A100),
        ("few_channels/mobilenet_stem/float32/nhwc/forward", H100),
        ("depthwise/sequence_k4/float32/nchw/backward_weight", T4),
        ("large_depthwise/replknet_31/float16/nchw/forward", H100),
        ("large_depthwise/replknet_31/float16/nhwc/backward_weight", A100),
    ],
)
def test_kernels_stay_in_registers_and_keep_subnormals(key, card):
    compiled = compile_kernel(tuned(plan_case(CASES[key], card).plans)[0].launches[0].kernel, card.arch)
    assert compiled.spill_bytes == compiled.stack_bytes == 0
    assert ".ftz" not in compiled.ptx


@pytest.mark.parametrize(
    ("taps", "last", "stride"), [((3, 3), False, 2), ((7, 7), False, 1), ((7, 7), True, 1), ((3, 3, 3), True, 1)]
)
@pytest.mark.sweep
def test_changing_sizes_rarely_compile(taps, last, stride):
    sizes = np.random.default_rng(0).integers(1, (64, *(120, 120, 20)[: len(taps)]), (100, 1 + len(taps))).tolist()
    found = (
        depthwise_plans((batch, 32 if len(taps) == 2 else 54, *image), taps, last=last, stride=stride)
        for batch, *image in sizes
    )
    assert len({tuned(candidates)[0].launches[0].kernel for candidates in found}) <= 8


@pytest.mark.parametrize("card", CARDS, ids=lambda card: card.name)
@pytest.mark.parametrize("direction", ["forward", "backward_weight"])
def test_huge_arrays_get_wide_indices_within_the_cards_limits(card, direction):
    candidates = tuned(depthwise_plans((9, 64, 2048, 2048), (13, 13), direction, card=card))
    assert candidates
    for plan in candidates:
        assert plan.launches[0].kernel["index_t"] == np.int64
        assert plan.launches[0].shared_bytes <= card.shared_bytes
        assert sum(plan.scratch.values()) <= SCRATCH_BYTES


def test_other_problems_are_left_to_other_schedules():
    assert not tuned(depthwise_plans((2, 4, 5, 5, 5, 5), (3, 3, 3, 3)))
    assert not tuned(depthwise_plans((2, 4, 9000), (3,), dilation=1000))
    assert not tuned(plans(gpuconv.conv, meta_array((2, 16, 9, 9), np.float16), meta_array((16, 16, 3, 3), np.float16)))
