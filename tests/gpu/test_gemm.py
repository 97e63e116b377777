"""The direct kernel and the GEMM main loop: every candidate plan, on each kind of card."""

from dataclasses import replace

import numpy as np
import pytest

import gpuconv
from tests.support.cards import A100, GTX1080, H100, RTX3090, T4
from tests.support.convolutions import PASSES, Layer, relative_error, widened
from tests.support.planning import meta_array, plans

RAGGED = Layer((3, 24, 9, 7), (40, 24, 3, 2), (2, 1), ((1, 2), (0, 1)), (1, 2))
WIDE = Layer((2, 256, 9, 8), (256, 256, 1, 2), 1, ((0, 0), (1, 0)))
POINTWISE = Layer((2, 32, 8, 12), (48, 32, 1, 1))


def general(plan):
    return plan.label.startswith(("direct", "gemm", "im2col"))


def math_ops(plans):
    return {x.kernel["MATH_OP"].name for plan in plans for x in plan.launches if x.kernel.name == "gemm"}


def fused(direction):
    return None if direction == "backward_weight" else "relu"


@pytest.mark.parametrize("direction", PASSES)
@pytest.mark.parametrize(
    ("dtype", "last", "options", "math_op"),
    [
        ("float16", "xwy", {}, "mma"),
        ("float16", "", {}, "mma"),
        ("bfloat16", "xy", {"algorithm": "im2col"}, "mma"),
        ("float32", "xwy", {"precision": "tf32"}, "mma"),
        ("float32", "w", {}, "fma"),
        ("float64", "xwy", {}, "mma"),
        ("complex64", "xwy", {}, "fma"),
    ],
)
def test_every_plan_is_exact(gpu, direction, dtype, last, options, math_op):
    activation = fused(direction) and ("none" if "complex" in dtype else "relu")
    case = RAGGED.case(direction, dtype, last=last, fused=activation, **options)
    checked = case.check_plans(gpu, general)
    if gpu.runtime.device().arch in (80, 90):
        assert math_ops(checked) == {math_op}


@pytest.mark.parametrize("direction", PASSES)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.on_card(H100)
def test_the_widest_tiles(gpu, direction, dtype):
    case = WIDE.case(direction, dtype, last="xwy")
    checked = case.check_plans(gpu, lambda plan: plan.label.startswith("gemm") and "128x" in plan.label)
    assert any("128x128" in plan.label for plan in checked)


@pytest.mark.parametrize("direction", PASSES)
@pytest.mark.parametrize(("dtype", "precision"), [("float16", "full"), ("float32", "tf32"), ("float64", "full")])
@pytest.mark.on_card(H100)
def test_nchw_pointwise_layers_load_whole_vectors_in_place(gpu, direction, dtype, precision):
    case = POINTWISE.case(direction, dtype, fused=fused(direction), precision=precision)
    for plan in case.check_plans(gpu, lambda plan: plan.label.startswith("gemm") and "," not in plan.label):
        (launch,) = plan.launches
        assert launch.kernel["A_VECTOR"] == launch.kernel["B_VECTOR"] == 16 // np.dtype(dtype).itemsize


@pytest.mark.parametrize("direction", PASSES)
@pytest.mark.parametrize(
    ("card", "dtype", "math_op"),
    [
        (T4, "float16", "mma"),
        (GTX1080, "float16", "fma"),
        (T4, "bfloat16", "fma"),
        (RTX3090, "float64", "fma"),
        (A100, "float64", "mma"),
    ],
    ids=["T4-float16", "GTX1080-float16", "T4-bfloat16", "RTX3090-float64", "A100-float64"],
)
def test_other_cards(gpu, direction, card, dtype, math_op):
    checked = RAGGED.case(direction, dtype, last="xwy").check_plans(gpu.on(card), lambda x: "gemm" in x.label)
    assert math_ops(checked) == {math_op}


@pytest.mark.parametrize(
    ("name", "math_op"),
    [
        ("Tesla T4", "mma"),
        ("NVIDIA GeForce RTX 2060", "mma"),
        ("NVIDIA GeForce GTX 1650", "fma"),
        ("NVIDIA T400", "fma"),
    ],
)
def test_only_turing_chips_with_tensor_cores_use_them(name, math_op):
    x, w = meta_array((8, 64, 28, 28), "float16"), meta_array((64, 64, 3, 3), "float16")
    assert math_ops(plans(gpuconv.conv2d, x, w, card=replace(T4, name=name))) == {math_op}


@pytest.mark.parametrize(
    ("card", "dtype", "direction", "last"),
    [
        (T4, "float16", "forward", ""),
        (T4, "float16", "backward_input", "xwy"),
        (T4, "float16", "backward_weight", "xwy"),
        (T4, "float32", "forward", "xwy"),
        (RTX3090, "bfloat16", "backward_input", ""),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_tiles_that_are_written_in_passes(gpu, card, dtype, direction, last):
    """The last tile of 232 columns ends inside a pass."""
    case = Layer((2, 232, 9, 8), (232, 232, 1, 3)).case(
        direction, dtype, last=last, fused="none" if direction == "forward" else None
    )
    case.arrays["y" if direction == "backward_input" else "x"][1, 5, 2, 3] = np.inf

    def in_passes(plan):
        return any(x.kernel.name == "gemm" and x.kernel["WRITE_N"] < x.kernel["TILE_N"] for x in plan.launches)

    case.check_plans(gpu.on(card), in_passes)


@pytest.mark.parametrize("direction", PASSES)
@pytest.mark.parametrize(("dtype", "width", "vector"), [("float16", 14, 2), ("float16", 12, 4), ("float32", 14, 2)])
def test_nchw_images_that_are_not_whole_vectors_load_the_widest_that_fit(gpu, direction, dtype, width, vector):
    case = Layer((3, 40, 7, width), (48, 40, 1, 1)).case(direction, dtype, fused=fused(direction))
    for plan in case.check_plans(gpu, lambda plan: plan.label.startswith("gemm") and "," not in plan.label):
        assert plan.launches[0].kernel["A_VECTOR"] == vector


@pytest.mark.parametrize("last", ["", "xy"])
@pytest.mark.parametrize(
    "layer",
    [
        Layer((2, 3, 16, 17), (8, 3, 4, 4), 4),  # windows that do not overlap, and a column that none reaches
        Layer((2, 8, 11, 10), (8, 8, 3, 3), 2, 2, 2),  # only even cells are reached
        Layer((2, 24, 10, 11), (8, 24, 3, 3), 3, 1),  # an odd number of phases, which tiles cut
        Layer((1, 128, 6, 7), (8, 128, 3, 3), 2, 1),  # wide enough for a launch per phase
    ],
)
def test_input_gradient_phases(gpu, layer, last):
    case = layer.case("backward_input", "float16", last=last, fused="relu")
    case.check_plans(gpu, lambda plan: plan.label == "direct" or plan.label.startswith("gemm mma 64"))


@pytest.mark.parametrize(
    ("dtype", "last"), [("float16", ""), ("bfloat16", "xwy"), ("float32", ""), ("float64", "xwy"), ("complex64", "")]
)
@pytest.mark.parametrize("direction", PASSES[:2])
def test_warps_that_share_out_the_terms(gpu, direction, dtype, last):
    layer = Layer((1, 72, 5, 7), (72, 72, 3, 3), padding=1)
    case = layer.case(direction, dtype, last=last, fused="none")
    if "complex" not in dtype:
        case.arrays["x" if direction == "forward" else "y"][0, 70, 0, 0] = np.inf
    plans = case.check_plans(
        gpu, lambda plan: "," not in plan.label and dict(plan.launches[0].kernel.constants).get("WARPS_K", 1) > 1
    )
    kernels = [launch.kernel for (launch,) in (plan.launches for plan in plans)]
    assert {kernel["WARPS_K"] for kernel in kernels if kernel["TILE_N"] == 32} == {8}


@pytest.mark.parametrize(
    ("dtype", "taps", "gathered"),
    [("float16", 29, True), pytest.param("float16", 30, False, marks=pytest.mark.sweep), ("int8", 3, True)],
)
def test_single_elements_are_gathered_while_each_tap_has_a_bit(gpu, dtype, taps, gathered):
    case = Layer((2, 5, 6, 37), (40, 5, 2, taps), (2, 1), ((1, 1), (taps, 3)), (3, 1)).case("forward", "float16")
    case.arrays["x"] = case.arrays["x"].astype(dtype)
    (plan,) = case.check_plans(gpu, lambda plan: plan.label == "gemm mma 64x64x32")
    assert plan.launches[0].kernel["A_GATHERED"] == gathered


@pytest.mark.parametrize(
    ("dtype", "direction", "last"),
    [("complex64", "backward_input", "xwy"), pytest.param("complex128", "forward", "", marks=pytest.mark.sweep)],
)
@pytest.mark.on_card(H100)
def test_complex_layers_run_on_the_tensor_cores(gpu, dtype, direction, last):
    case = Layer((1, 64, 5, 7), (64, 64, 3, 3), padding=1).case(direction, dtype, last=last)
    case.check_plans(gpu, lambda plan: plan.label.startswith("gemm mma") and plan.label.endswith(" 64x64x16"))


def test_windows_that_do_not_overlap_need_one_launch_for_their_input_gradient(gpu):
    case = Layer((2, 3, 32, 32), (16, 3, 16, 16), 16).case("backward_input", algorithm="implicit_gemm")
    np.testing.assert_array_equal(case.run(gpu), case.expected())
    assert [kernel.name for kernel in gpu.launched] == ["gemm"]


@pytest.mark.on_card(H100)
def test_a_resnet_layer_runs_on_the_tensor_cores_without_bank_conflicts(gpu):
    layer = Layer((1, 256, 14, 14), (256, 256, 3, 3), padding=1)
    case = layer.case("forward", "float16", last="xwy", values="normal")
    assert relative_error(case.run(gpu), case.expected()) < 2.0**-11
    assert gpu.launched[0]["MATH_OP"].name == "mma"
    counters = gpu.counters[0]
    assert counters.mmas * 16 * 8 * 16 >= 14 * 14 * 256 * 256 * 9
    main_loop = [counts for line, counts in counters.by_line().items() if "accumulator_tile" not in line]
    assert sum(x.wavefronts for x in main_loop) == sum(x.ideal_wavefronts for x in main_loop) > 0


def _by_math_op(case, target):
    found = {
        math_ops([plan]).pop(): y for plan, y in case.each_plan(target, lambda x: x.label.endswith(("x16", "x32")))
    }
    if "tf32x3" not in found:
        pytest.skip("the card has no tensor cores")
    return found["tf32x3"], found["fma"]


@pytest.mark.parametrize(
    ("binades", "x_scale", "w_scale"), [(0, 1, 1), (8, 1, 1), (20, 1, 1), (4, 1e-35, 1e30), (4, 1e35, 1e-35)]
)
def test_split_float32_is_no_less_accurate_than_fma(gpu, binades, x_scale, w_scale):
    case = Layer((1, 512, 256), (32, 512, 1)).case("forward", values="normal", last="xwy")
    rng = np.random.default_rng(1)
    for array, scale in ((case.arrays["x"], x_scale), (case.arrays["w"], w_scale)):
        array *= (scale * np.exp2(rng.integers(-binades, binades + 1, array.shape))).astype(np.float32)
    split, fma = (relative_error(y, case.expected()) for y in _by_math_op(case, gpu))
    assert split <= fma < 1e-6


def test_split_float32_keeps_infinities_and_the_largest_numbers(gpu):
    case = Layer((1, 512, 256), (32, 512, 1)).case("forward", last="xwy")
    case.arrays["w"][...] = abs(case.arrays["w"]) % 2 / 2 + 0.5
    case.arrays["x"][0, 7, :4] = np.inf, -np.inf, np.nan, np.finfo(np.float32).max
    split, _ = _by_math_op(case, gpu)
    np.testing.assert_array_equal(widened(split), widened(case.expected().astype(np.float32)))
