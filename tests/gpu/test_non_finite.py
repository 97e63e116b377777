"""Kernels with structural zeros or split floats, on NaNs and infinities: their results and their instruction counts."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest

from gpuconv.gpu.depthwise import search
from gpuconv.gpu.device import Device
from tests.support.cards import A100, H100, T4
from tests.support.convolutions import PASSES, Layer, widened


class Schedule(NamedTuple):
    label: str  # a part of the plan's
    layer: Layer
    direction: str
    dtype: str
    steps: tuple[float, float]  # the most PTX instructions with NaNs and with infinities, over those with neither
    card: Device = H100
    last: str = ""
    precision: str = "full"


_LARGE = Layer((2, 2, 40, 56), (2, 1, 25, 25), padding=12, groups=2)
_VOLUME = Layer((1, 2, 4, 20, 70), (2, 1, 3, 9, 9), padding=1, groups=2)
_GROUPS = Layer((3, 16, 28, 28), (16, 4, 3, 3), padding=1, groups=4)
_STEM = Layer((2, 3, 30, 40), (64, 3, 7, 7), 2, 3)
_STRIDED = Layer((2, 32, 16, 24), (80, 32, 3, 3), 2, 1)
_SIGNAL = Layer((2, 1, 4000), (1, 1, 201), padding=100)
_DENSE = Layer((1, 64, 12, 16), (64, 64, 3, 3), padding=1)
FORWARD, INPUT, WEIGHT = PASSES
QUICK = {
    "toeplitz": Schedule("toeplitz", _LARGE, FORWARD, "float16", (3, 5.5)),
    "merged groups": Schedule("patch mma", _GROUPS, FORWARD, "float16", (3.5, 6), last="xy"),
    "3xTF32 on wgmma": Schedule("wgmma 3xTF32", _DENSE, FORWARD, "float32", (2, 2), last="xwy"),
}
SLOW = {
    "toeplitz volume": Schedule("toeplitz", _VOLUME, INPUT, "bfloat16", (4.2, 5), A100),
    "toeplitz gradient": Schedule("toeplitz", _VOLUME, WEIGHT, "bfloat16", (3, 4)),
    "stem": Schedule("patch mma", _STEM, FORWARD, "float32", (3.3, 6), A100, precision="tf32"),
    "stem on wgmma": Schedule("patch wgmma", _STEM, FORWARD, "float16", (1.05, 1.05)),
    "phases": Schedule("patch mma", _STRIDED, INPUT, "float16", (2, 2.2), A100, "xy"),
    "phases on wgmma": Schedule("patch wgmma", _STRIDED, INPUT, "float16", (2, 3)),
    "band": Schedule("banded", _SIGNAL, INPUT, "float64", (2.8, 5.3)),
    "band gradient": Schedule("banded", _SIGNAL, WEIGHT, "float16", (2, 4.5), T4),
    "3xTF32": Schedule("gemm mma 3xTF32", _DENSE, FORWARD, "float32", (2, 2), A100, "xwy"),
    "3xTF32 complex": Schedule(
        "gemm mma 3xTF32", replace(_DENSE, x=(1, 64, 6, 8)), INPUT, "complex64", (2, 2), A100, "xwy"
    ),
}
SCHEDULES = QUICK | SLOW


def named(*names):
    return [pytest.param(SCHEDULES[name], id=name, marks=[pytest.mark.sweep] * (name in SLOW)) for name in names]


def _scatter(count, *values):
    def spoil(data):
        rng = np.random.default_rng(0)
        data.flat[rng.choice(data.size, count or data.size // 100, replace=False)] = values

    return spoil


def _mask(value):
    def spoil(data):
        data[..., : data.shape[-1] // 3] = value

    return spoil


NANS = (_scatter(1, np.nan), _scatter(None, np.nan), _mask(np.nan), lambda data: data.fill(np.nan))


class Trial:
    """A schedule's best plan, on a card so small that its blocks take several tiles."""

    def __init__(self, gpu, schedule):
        self.gpu, self.schedule = gpu.on(replace(schedule.card, sm_count=2)), schedule
        self.case = schedule.layer.case(
            schedule.direction, schedule.dtype, last=schedule.last, precision=schedule.precision
        )
        roles = {FORWARD: "xw", INPUT: "yw", WEIGHT: "xy"}[schedule.direction]
        self.data, self.weights = (self.case.arrays[role] for role in roles)

    def check(self):
        _, result = next(self.case.each_plan(self.gpu, lambda plan: self.schedule.label in plan.label))
        with np.errstate(over="ignore"):
            expected = self.case.expected().astype(result.dtype)
        np.testing.assert_array_equal(*([widened(z).real, widened(z).imag] for z in (result, expected)))

    def instructions(self, spoil):
        clean = self.data.copy()
        spoil(self.data)
        self.check()
        count = sum(counters.instructions for counters in self.gpu.counters)
        self.data[...] = clean
        return count


@pytest.mark.parametrize("schedule", named(*SCHEDULES))
def test_results_are_plain_arithmetic_and_cost_little_more_however_many_are_not_finite(gpu, schedule):
    trial = Trial(gpu, schedule)
    clean = trial.instructions(lambda data: None)
    nans = [trial.instructions(spoil) / clean for spoil in NANS]
    infinities = [trial.instructions(_scatter(12, np.inf, -np.inf, np.inf, np.nan)) / clean]
    trial.weights[...] = abs(trial.weights.real) + 1  # or many infinities would soon make NaN
    infinities.append(trial.instructions(_mask(-np.inf)) / clean)
    assert max(nans) <= schedule.steps[0]
    assert max(infinities) <= schedule.steps[1]


@pytest.mark.parametrize("schedule", named("toeplitz", "merged groups", "3xTF32 on wgmma", "3xTF32", "band"))
def test_weights_that_are_not_finite_beside_cells_that_are_not(gpu, schedule):
    trial = Trial(gpu, schedule)
    centre = tuple(taps // 2 for taps in trial.weights.shape[2:])  # which is never over padding
    trial.weights[(0, 0, *centre)] = np.inf
    trial.weights[1:2, 0][(..., *centre)] = np.nan
    _scatter(20, np.inf, -np.inf, np.nan)(trial.data)
    trial.check()


def test_a_gradient_counts_nothing_in_a_subtile_beyond_the_last_column(gpu, monkeypatch):
    monkeypatch.setattr(search, "_shapes", lambda layer, scheme: [[(1, 1, 1, 2)]] * (scheme.columns == 16))
    layer = Layer((3, 3, 28, 35), (3, 1, 6, 30), padding=((3, 3), (15, 15)), groups=3)
    case = layer.case(WEIGHT, "float16")
    case.arrays["x"][0, 0, 0, -1] = np.nan
    case.check_plans(gpu.on(H100), lambda plan: plan.label.startswith("toeplitz"))


@pytest.mark.parametrize("schedule", named("3xTF32 on wgmma", "3xTF32"))
@pytest.mark.parametrize(
    ("cell", "weight"),
    [
        (np.inf, 2.0**-149),  # whose high part is zero
        (-(2.0**-149), np.inf),
        (np.finfo(np.float32).max, 1),  # whose high part is infinite
        (-1, np.finfo(np.float32).max),
        (2.0**100 - 2.0**80, 2.0**28),  # only the high parts' product overflows
        (2.0**100, 2.0**30),
        (np.uint32(0x7F800001).view(np.float32), 1),  # a NaN that TF32 would cut to infinity
        (1, np.uint32(0xFFFFFFFF).view(np.float32)),  # and one that rounding would wrap to zero
    ],
)
def test_split_float32_at_the_ends_of_its_range(gpu, schedule, cell, weight):
    trial = Trial(gpu, schedule)
    trial.data[:, 40], trial.weights[:, 40] = 1, 0
    trial.weights[3] = 0
    trial.data[0, 40, 5, 5], trial.weights[3, 40, 1, 1] = cell, weight
    trial.data[0, 7, 5, 8], trial.data[0, 7, 5, 2] = np.nan, np.inf  # in the same warp, but not in those windows
    with np.errstate(invalid="ignore"):
        trial.check()
