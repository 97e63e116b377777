"""The kernel that runs long, strided and dilated filters of any rank as short FIR filters, against PyTorch."""

from dataclasses import replace

import numpy as np
import pytest

import gpuconv
from gpuconv.gpu import fir
from tests.api.test_accuracy import BOUNDS
from tests.support.cards import H100, T4
from tests.support.convolutions import PASSES, Layer, relative_error
from tests.support.nvrtc import compile_kernel
from tests.support.planning import meta_array, plans


def is_fir(plan):
    return "fir" in plan.label


@pytest.fixture(autouse=True)
def always_offered(monkeypatch):
    monkeypatch.setattr(fir, "least_seconds", lambda sliding: 0)


def poison(case):
    data = case.arrays["y" if case.direction == "backward_input" else "x"]
    data[(0,) * data.ndim], data[(-1,) * data.ndim] = np.inf, np.nan


def random_case(seed):
    rng = np.random.default_rng(seed)
    rank, groups = int(rng.choice([1, 1, 2, 2, 3, 4])), int(rng.choice([1, 1, 3]))

    def each(*choices):
        return tuple(rng.choice(choices, rank).tolist())

    most = {1: 300, 2: 40, 3: 9, 4: 5}[rank]
    taps, stride, dilation = each(*range(1, most // 2 + 2)), each(1, 1, 2, 3, 6), each(1, 1, 1, 2, 4)
    spans = [(k - 1) * d + 1 for k, d in zip(taps, dilation)]
    padding = tuple(tuple(rng.integers(0, span + 1, 2).tolist()) for span in spans)
    sizes = [max(n, span - sum(pad)) for n, span, pad in zip(each(*range(1, most)), spans, padding)]
    modes = each("zeros", "reflect", "symmetric", "replicate", "circular") if seed % 4 == 3 else "zeros"
    batch, channels, filters = rng.choice([1, 1, 2, 5], 3).tolist()
    layer = Layer(
        (batch, groups * channels, *sizes),
        (groups * filters, channels, *taps),
        stride,
        padding,
        dilation,
        groups,
        modes,
    )
    direction, dtype = (
        PASSES[seed % 3],
        str(rng.choice(["float32", "float32", "float16", "float64", "complex64", "complex128"])),
    )
    fuses = direction != "backward_weight" and modes == "zeros" and rng.random() < 0.4
    fused = ("none" if "complex" in dtype else "relu") if fuses else None
    return layer.case(direction, dtype, last=str(rng.choice(["", "xy", "w"])), fused=fused)


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.sweep) for seed in range(4, 40))])
def test_random_layers(gpu, seed):
    case = random_case(seed)
    for card in H100, replace(H100, sm_count=1):
        case.check_plans(gpu.on(card), is_fir)


@pytest.mark.parametrize("direction", PASSES)
def test_nan_and_infinity_stay_in_their_windows(gpu, direction):
    """The phases of the stride differ in their taps, and none fills its last line."""
    case = Layer((2, 1, 5, 400), (2, 1, 2, 125), (1, 3), ((0, 0), (70, 9))).case(direction)
    poison(case)
    assert 0 < np.mean(np.isfinite(case.expected())) < 1
    case.check_plans(gpu.on(replace(T4, sm_count=2)), is_fir)


@pytest.mark.parametrize(
    ("direction", "layer"),
    [
        ("forward", Layer((2, 1, 3, 5), (1, 1, 30, 41), (1, 2), ((29, 29), (40, 45)))),
        ("backward_input", Layer((2, 1, 32, 50), (1, 1, 30, 41), (1, 2))),
        ("backward_weight", Layer((1, 1, 3, 5), (1, 1, 30, 41), 1, ((3, 30), (40, 9)))),
    ],
)
def test_a_small_input_slides_over_a_large_filter(gpu, direction, layer):
    case = layer.case(direction)
    (plan,) = case.check_plans(gpu, is_fir)
    assert "commuted" in plan.label
    # The infinity must meet the zeros that the other operand holds, but not its padding.
    data = case.arrays["y" if direction == "backward_input" else "x"]
    data[0, 0, 0, 0] = np.inf
    case.arrays["y" if direction == "backward_weight" else "w"][..., ::3] = -0.0
    assert all(kind(case.expected()).any() for kind in (np.isfinite, np.isinf, np.isnan))
    case.check_plans(gpu, is_fir)


def test_a_long_sum_of_positive_terms_stays_accurate(gpu):
    case, rng = Layer((1, 1, 100_063), (1, 1, 100_000)).case("forward"), np.random.default_rng(0)
    for array in case.arrays.values():
        array[...] = rng.random(array.shape)
    ((_, found),) = case.each_plan(gpu.on(replace(H100, sm_count=1)), is_fir)
    assert relative_error(found, case.expected()) < BOUNDS["float32"]


@pytest.mark.parametrize(
    ("x", "w", "options"),
    [
        ((1, 1, 2**32), (1, 1, 1001), {"dilation": 3}),
        ((1, 1, 512, 512, 512), (1, 1, 65, 65, 65), {"padding": "same"}),
        ((1, 1, 12288, 12288), (1, 1, 4001, 4001), {}),
        ((1, 1, 8, 8), (1, 1, 4096, 4096), {"padding": "full"}),
        ((1, 1, 4096, 4096), (1, 1, 65, 65), {"algorithm": "im2col"}),
    ],
)
def test_huge_filters_take_one_launch_that_does_not_spill(x, w, options):
    found = plans(gpuconv.conv, meta_array(x, "float32"), meta_array(w, "float32"), **options)
    assert max(len(plan.launches) for plan in found) < 200
    (launch,) = found[0].launches
    compiled = compile_kernel(launch.kernel, 90)
    assert (launch.kernel.name, compiled.spill_bytes, compiled.stack_bytes) == ("fir", 0, 0)
    assert ".ftz" not in compiled.ptx
