"""Long filters with few outputs, which tensor cores take as banded matrices."""

import numpy as np
import pytest

import gpuconv
from tests.support.convolutions import PASSES, Layer
from tests.support.nvrtc import compile_kernel
from tests.support.planning import meta_array, plans

LAYERS = {
    "signal": Layer((2, 1, 333), (1, 1, 101), padding=((50, 7),)),
    "image": Layer((2, 4, 7, 110), (4, 2, 3, 41), (2, 1), ((1, 1), (30, 2)), (2, 1), groups=2),
}


def banded(plan):
    return "banded" in plan.label


@pytest.mark.parametrize(
    ("dtype", "last"), [("float16", ""), pytest.param("bfloat16", "xy", marks=pytest.mark.sweep), ("float64", "")]
)
@pytest.mark.parametrize("direction", PASSES)
@pytest.mark.parametrize("name", LAYERS)
def test_every_plan_is_exact_and_keeps_nan_and_infinity_in_their_windows(gpu, name, direction, dtype, last):
    case = LAYERS[name].case(direction, dtype, last=last, fused=None if "weight" in direction else "relu")
    case.check_plans(gpu, banded)
    data = case.arrays["y" if direction == "backward_input" else "x"]
    data[0, 0, ..., 2], data[1, 0, ..., -1] = np.inf, np.nan
    assert 0 < np.mean(np.isfinite(case.expected())) < 1
    case.check_plans(gpu, banded)


@pytest.mark.parametrize(
    ("direction", "layer"),
    [
        ("forward", Layer((1, 1, 400), (1, 1, 100), 3, 20)),
        *((name, Layer((1, 1, 90), (1, 1, 70), padding=120, padding_mode="reflect")) for name in PASSES),
        ("backward_weight", Layer((1, 1, 400), (1, 1, 40), dilation=2)),
    ],
)
def test_strides_dilation_and_padding_modes(gpu, direction, layer):
    layer.case(direction, precision="tf32").check_plans(gpu, banded)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize(("x", "w"), [((1, 1, 10**7), (1, 1, 1001)), ((1, 1, 2048, 2048), (1, 1, 101, 101))])
def test_long_single_filters_are_planned_as_bands_that_do_not_spill(x, w, dtype):
    best = plans(gpuconv.conv, meta_array(x, dtype), meta_array(w, dtype))[0]
    assert banded(best)
    assert compile_kernel(best.launches[0].kernel, 90).spill_bytes == 0
