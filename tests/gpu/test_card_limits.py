"""No plan passes a card's shared memory, threads or grid."""

from dataclasses import replace
from math import prod
from random import Random

import numpy as np
import pytest
from ml_dtypes import bfloat16

import gpuconv
from gpuconv.gpu import planner
from gpuconv.gpu.device import Device
from gpuconv.gpu.offers import as_offered
from tests.support.cards import CARDS, GTX1080, H100
from tests.support.planning import meta_array, plans

VOLTA = Device("V100", 70, 80, 96 << 10, 16 << 30, (12, 9))
BLACKWELL = Device("RTX 5090", 120, 170, 99 << 10, 32 << 30, (12, 9))
DTYPES = (np.float16, bfloat16, np.float32, np.float32, np.float64, np.complex64, np.complex128)
CALLS = 50


@pytest.fixture
def offered(monkeypatch):
    """`plans` gives all that the schedules offer, so that the planner's own check cannot hide a fault of theirs."""
    monkeypatch.setattr(planner, "candidates", lambda *problem: as_offered(planner._offered(*problem)))


def assert_launchable(found, card, call=""):
    assert found, call
    for plan in found:
        for launch in plan.launches:
            assert 0 < launch.blocks < 2**31, (call, plan.label)
            assert 0 < launch.threads <= 1024, (call, plan.label)
            assert launch.shared_bytes <= card.shared_bytes, (call, plan.label)


def draw_image(rng, channels, taps):
    rank = len(taps)
    sizes = [count + rng.choice((0, 5, 29, 53, 221, 1000)[: (6, 5, 3)[rank - 1]]) for count in taps]
    return (rng.choice((1, 3, 128) if channels * prod(sizes) < 2**19 else (1, 2)), channels, *sizes)


def positions(shape, taps, stride):
    return [(size + count // 2 * 2 - count) // stride + 1 for size, count in zip(shape[2:], taps)]


def draw_pool(rng, dtype, last):
    taps, stride = (rng.choice((2, 3, 3, 5, 7, 13)),) * rng.choice((1, 2, 2, 3)), rng.choice((1, 2, 2, 3))
    shape = draw_image(rng, rng.choice((1, 3, 32, 96)), taps)
    x, grad = meta_array(shape, dtype, last), meta_array((*shape[:2], *positions(shape, taps, stride)), dtype, last)
    calls = [(gpuconv.avg_pool, x), (gpuconv.avg_pool_backward, grad, shape)]
    if x.dtype.kind != "c":
        calls += [(gpuconv.max_pool, x), (gpuconv.max_pool_backward, grad, x)]
    return (*rng.choice(calls), taps, stride, taps[0] // 2), {}


def draw_convolution(rng, dtype, last):
    rank, stride = rng.choice((1, 2, 2, 3)), rng.choice((1, 1, 2, 4))
    taps = (rng.choice((1, 3, 3, 7, 31, 129)[: (6, 5, 4)[rank - 1]]),) * rank
    groups, channels, filters = rng.choice(((1, 1, 1), (1, 3, 64), (96, 1, 1), (32, 4, 4), (1, 64, 40), (1, 256, 512)))
    shape = draw_image(rng, groups * channels, taps)
    x, w = meta_array(shape, dtype, last), meta_array((groups * filters, channels, *taps), dtype, last)
    grad = meta_array((shape[0], groups * filters, *positions(shape, taps, stride)), dtype, last)
    options = {"stride": stride, "padding": taps[0] // 2, "groups": groups, "precision": rng.choice(("full", "tf32"))}
    options["padding_mode"] = rng.choice(("zeros", "zeros", "zeros", "replicate"))
    options["algorithm"] = "im2col" if prod(grad.shape[2:]) * prod(taps) < 2**14 and rng.random() < 0.3 else "auto"
    calls = (gpuconv.conv, x, w), (gpuconv.conv_backward_input, grad, w, shape)
    return rng.choice([*calls, (gpuconv.conv_backward_weight, grad, x, w.shape)]), options


@pytest.mark.parametrize("draw", [draw_pool, draw_convolution])
@pytest.mark.parametrize("card", [*CARDS, VOLTA, BLACKWELL], ids=lambda card: card.name)
def test_every_schedule_keeps_within_the_card(offered, card, draw):
    rng = Random(card.arch)
    for _ in range(CALLS):
        call, options = draw(rng, rng.choice(DTYPES), rng.random() < 0.5)
        assert_launchable(plans(*call, card=card, **options), card, (call, options))


def test_a_staged_pool_fits_in_48_kib(offered):
    found = plans(gpuconv.avg_pool2d, meta_array((128, 32, 32, 32), np.float32), 3, 2, card=GTX1080)
    assert any("staged" in plan.label for plan in found)
    assert_launchable(found, GTX1080)


def test_more_groups_than_a_grid_has_blocks_take_several_launches(offered):
    x = meta_array((1, 2**31, 1), np.float16)
    found = plans(gpuconv.conv, x, meta_array((2**31, 1, 1), np.float16), groups=2**31, algorithm="implicit_gemm")
    assert_launchable(found, H100)


def test_a_pool_of_a_huge_broadcast_array_has_no_more_blocks_than_a_grid(offered):
    x = meta_array((2**20, 1, 2**24), np.float16)._replace(strides=(0, 0, 2))
    assert_launchable(plans(gpuconv.avg_pool1d, x, 512), H100)


@pytest.mark.parametrize("excess", [{"blocks": 2**31}, {"threads": 1025}, {"shared_bytes": H100.shared_bytes + 1}])
def test_the_planner_drops_a_plan_past_a_limit_and_says_so_if_none_is_left(monkeypatch, excess):
    call = gpuconv.max_pool, meta_array((8, 8, 32, 32), np.float32), 2
    good = plans(*call)[0]
    bad = replace(good, launches=(*good.launches, replace(good.launches[0], **excess)))
    monkeypatch.setattr(planner, "_offered", lambda *problem: [bad, good])
    assert plans(*call) == [good]
    monkeypatch.setattr(planner, "_offered", lambda *problem: [bad])
    with pytest.raises(ValueError, match="more blocks or shared memory than a launch on H100"):
        plans(*call)
