"""Kernels in parts, and operands that trade places."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from gpuconv import cpu
from gpuconv.cpu.conv import parts, toeplitz
from gpuconv.geometry.problems import Conv, Pass
from gpuconv.geometry.window import Padding
from tests.cpu.convolutions import check, check_non_finite, random_conv
from tests.cpu.problems import axis
from tests.cpu.test_replay import replays  # noqa: F401

FORWARD, INPUT, WEIGHT = Pass
SEEDS = [range(20), pytest.param(range(20, 200), marks=pytest.mark.sweep)]


@pytest.fixture(
    params=[
        *product(Pass, ["kernel in parts", "positions as taps"]),
        *product([FORWARD, INPUT], ["input as kernel"]),
        *product([FORWARD, WEIGHT], ["kernel trimmed"]),
    ],
    ids=" ".join,
)
def draw(request, patch, block_size):
    """Gives random problems that go by one method, or whose phases do. What that method calls goes by the others."""
    direction, name = request.param
    patch(parts, "_MAX_TERMS", 6)
    patch(toeplitz, "MAX_TAPS", dict.fromkeys(Pass, 3))
    running = []

    def noting(fill):
        def run(*arguments):
            running.append(name)
            cpu.methods._inner_pass.cache_clear()
            try:
                fill(*arguments)
            finally:  # a recording may give up
                cpu.methods._inner_pass.cache_clear()
                running.pop()

        return run

    table = {method.name: method for method in cpu.methods.CONV_METHODS}
    steered = table[name]._replace(
        passes={d: noting(f) for d, f in table[name].passes.items()}, pays=lambda _: not running
    )
    others = [table[other]._replace(pays=lambda _: True) for other in ("im2col", "phases", "padding folded", "col2im")]
    patch(cpu.methods, "CONV_METHODS", [steered, *others])

    def problem(rng):
        found = random_conv(rng, direction)
        return found if steered.can_run(replace(found, direction=FORWARD)) else problem(rng)

    return problem


@pytest.mark.parametrize("seeds", SEEDS, ids=len)
def test_random_problems(draw, seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        check(draw(rng), rng)
        check_non_finite(draw(rng), (np.float32, np.complex64)[seed % 2], rng)


@pytest.mark.parametrize("block_size", [None], indirect=True)
def test_replays_are_exact(draw, replays):  # noqa: F811
    rng = np.random.default_rng(0)
    for _ in range(8):
        check(draw(rng), rng)
        check_non_finite(draw(rng), np.float32, rng)
    assert replays


@pytest.mark.parametrize(
    ("direction", "counts", "window", "method"),
    [
        (FORWARD, (1, 1, 1, 1), [axis(1024, 69)] * 2, "kernel in parts"),
        (FORWARD, (1, 1, 1, 1), [axis(100, 17)] * 3, "kernel in parts"),
        (FORWARD, (1, 1, 1, 1), [axis(10**5, 4609)], "kernel in parts"),
        (FORWARD, (1, 1, 2, 2), [axis(10**5, 257)], "kernel in parts"),
        (FORWARD, (4, 1, 96, 1), [axis(1671, 162, dilation=3)], "kernel in parts"),
        (WEIGHT, (2, 32, 1, 1), [axis(3410, 989)], "Toeplitz"),
        (WEIGHT, (1, 1, 1, 1), [axis(10**5, 1025)], "kernel in parts"),
        (WEIGHT, (1, 1, 36, 1), [axis(52, 89, dilation=5, before=220, after=220)] * 2, "kernel trimmed"),
        (FORWARD, (1, 1, 1, 1), [axis(10**5, 257, dilation=3)], "Toeplitz"),
        (FORWARD, (1, 1, 1, 1), [axis(10**5, 257, dilation=32)], "dilation as rows"),
        (FORWARD, (1, 1, 1, 1), [axis(10**6, 257, 16)], "polyphase"),
        (INPUT, (1, 1, 1, 1), [axis(10**6, 257, 256)], "polyphase"),
        (WEIGHT, (1, 1, 1, 1), [axis(10**6, 257, 16)], "Toeplitz"),
        (WEIGHT, (1, 1, 1, 1), [axis(10**6, 257, 256)], "kernel in parts"),
        (FORWARD, (1, 1, 1, 1), [axis(1, 600, before=599), axis(8, 600, before=599)], "input as kernel"),
        (FORWARD, (16, 1, 2, 1), [axis(10, 19, dilation=2, before=36)] * 3, "input as kernel"),
        (FORWARD, (1, 1, 1, 1), [axis(600, 590)] * 2, "positions as taps"),
        (WEIGHT, (1, 1, 1, 1), [axis(600, 590)] * 2, "positions as taps"),
        (INPUT, (1, 1, 1, 1), [axis(256, 128)] * 2, "phases"),
        (
            INPUT,
            (1, 1, 1, 1),
            [axis(n, 3, s, before=1, mode=Padding.reflect) for n, s in ((30000, 4), (100, 1))],
            "pad",
        ),
    ],
)
def test_large_kernels_keep_a_quick_method(direction, counts, window, method):
    assert cpu.method(Conv(direction, *counts, tuple(window), np.dtype(np.float32))).startswith(method)


@pytest.mark.parametrize("direction", Pass)
@pytest.mark.parametrize(
    "window",
    [[axis(2, 40, before=39), axis(3, 30, before=29)], [axis(72, 69), axis(100, 69)], [axis(6000, 4700)]],
    ids=["small input", "few positions", "signal"],
)
def test_the_methods_call_each_other(direction, window):
    check(Conv(direction, 1, 1, 1, 1, tuple(window), np.dtype(np.float32)), np.random.default_rng(0))
