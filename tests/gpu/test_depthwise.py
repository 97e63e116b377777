"""The stencil and Toeplitz schedules against PyTorch.

Sizes are run-time values, so each kernel is compiled once and then run on several of them.
"""

from dataclasses import replace

import numpy as np
import pytest

from gpuconv.gpu.depthwise import launches, search
from tests.support.cards import H100, T4
from tests.support.convolutions import PASSES, Layer, relative_error


def depthwise(groups, taps, padding, **options):
    """`sized` gives it an input."""
    return Layer((), (groups, 1, *taps), padding=padding, groups=groups, **options)


def sized(layer, batch, *sizes):
    return replace(layer, x=(batch, layer.groups * layer.w[1], *sizes))


def labelled(*beginnings):
    return lambda plan: plan.label.startswith(beginnings)


TUNED = labelled("stencil", "toeplitz")
SMALL = depthwise(3, (3, 3), 1)
LARGE = depthwise(2, (9, 13), ((4, 4), (6, 6)))
NARROWEST = labelled("stencil 4x8", "toeplitz 16x16", "toeplitz 14x16")


@pytest.fixture(autouse=True)
def every_scheme(monkeypatch):
    """One plan for each variant of the kernels, however badly it suits a test's small arrays."""
    monkeypatch.setattr(search, "OFFERED", (1,) * 20)
    monkeypatch.setattr(search, "MOST_BEHIND", np.inf)
    monkeypatch.setattr(search, "LONG_SECONDS", np.inf)


@pytest.fixture
def busy(gpu):
    """A card so small that tiles are as large, and blocks take as many, as in real work."""
    return gpu.on(replace(H100, sm_count=1))


@pytest.mark.parametrize("direction", PASSES)
def test_rows_of_every_alignment(busy, direction):
    widths = set()
    for shape in (2, 9, 24), (5, 6, 28), (9, 14, 14), (2, 11, 13), (1, 1, 1), (1, 70, 264), (2, 9, 2051):
        for plan in sized(SMALL, *shape).case(direction, np.float16).check_plans(busy, TUNED):
            source = plan.launches[0].params["tiling"]["source"]
            widths.add("realigned" if source["realigned"] else source["width"])
    assert widths == {1, 2, 4, 8, "realigned"}


@pytest.mark.parametrize("direction", PASSES)
def test_channels_last_with_stride(busy, direction):
    layer = depthwise(20, (3, 3), 1, stride=2)
    for shape in (2, 9, 12), (1, 38, 45):
        sized(layer, *shape).case(direction, np.float32, last="xwy").check_plans(busy, TUNED)


@pytest.mark.parametrize("direction", PASSES)
def test_large_filters_on_tensor_cores(busy, direction):
    for shape in (3, 14, 14), (1, 37, 72), (1, 5, 131):
        sized(LARGE, *shape).case(direction, np.float16).check_plans(busy, labelled("toeplitz"))


@pytest.mark.parametrize("last", ["", "xy"])
def test_a_toeplitz_block_takes_many_tiles_for_its_filters(busy, last):
    """Each tile's results overwrite the zeros around the source, and the infinity must stay in its own tile."""
    for shape in (70, 14, 14), (40, 33, 40):
        case = sized(depthwise(2, (15, 15), 7), *shape).case("forward", np.float16, last=last)
        case.arrays["x"][0, 1, 2, 3] = np.inf
        plans = case.check_plans(busy, labelled("toeplitz 16x16", "toeplitz 32x56"))
        assert any(t["tile_count"] > t["tile_step"] for t in (plan.launches[0].params["tiling"] for plan in plans))


@pytest.mark.parametrize("direction", PASSES)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_channels_last_volumes(busy, dtype, direction):
    for shape in (1, 1, 3, 4), (2, 11, 9, 16), (1, 37, 5, 6):
        case = sized(depthwise(12, (3, 3, 3), 1), *shape).case(direction, dtype, last="xy")
        case.arrays["y" if direction == "backward_input" else "x"][0, 5, -1, -1, -1] = np.inf
        case.check_plans(busy, labelled("stencil 4x7"))


@pytest.mark.parametrize(
    ("direction", "mode", "fused"),
    [("forward", "zeros", "relu"), ("forward", "circular", None), ("backward_weight", "zeros", None)],
)
def test_volumes_with_wide_padding(busy, direction, mode, fused):
    layer = depthwise(2, (4, 2, 3), ((5, 6), (1, 0), (1, 1)), stride=(1, 1, 2), padding_mode=mode)
    for shape in (1, 1, 3, 5), (2, 2, 9, 16), (1, 31, 8, 13):
        case = sized(layer, *shape).case(direction, fused=fused)
        case.arrays["y"][0, 0, 0, 0, 0] = np.inf  # its window holds only padding
        case.check_plans(busy, labelled("stencil 4x"))


@pytest.mark.parametrize(("dtype", "label"), [("float32", "stencil 8x4"), ("float16", "toeplitz 32x64")])
def test_a_lone_volume(busy, dtype, label):
    for shape in (1, 2, 3, 5), (1, 19, 21, 72), (2, 7, 9, 131):
        case = sized(depthwise(1, (5, 5, 5), 2), *shape).case("forward", dtype)
        case.arrays["x"][0, 0, 1, -1, 2] = np.inf
        case.check_plans(busy, labelled(label))


@pytest.mark.parametrize(
    ("layer", "direction", "dtype", "last", "label"),
    [
        (sized(depthwise(5, (4,), 3), 6, 512), "forward", "float16", "", "stencil 1x"),
        (sized(depthwise(12, (4,), 1, dilation=2), 5, 61), "backward_weight", "bfloat16", "xy", "stencil 4x"),
        (sized(depthwise(9, (3, 3, 3), 1), 2, 5, 9, 10), "forward", "float16", "x", "stencil 7x7, 16 channels"),
        (sized(depthwise(2, (3, 2, 3), 1, stride=(2, 3, 2)), 2, 7, 11, 10), "backward_input", "float64", "", "stencil"),
        (
            sized(depthwise(2, (3, 3), 4, stride=2, dilation=2), 2, 13, 16),
            "backward_input",
            "float32",
            "",
            "stencil 4x",
        ),
        (sized(depthwise(1, (15, 15), 7), 1, 30, 44), "forward", "float32", "", "stencil 4x"),
        (sized(depthwise(8, (31, 31), 15), 1, 18, 20), "forward", "bfloat16", "xy", "toeplitz 32x32"),
        (sized(depthwise(8, (31, 31), 15), 2, 18, 20), "backward_weight", "bfloat16", "xy", "toeplitz 28x32"),
        (Layer((1, 3, 20, 37), (4, 3, 5, 5), padding=2), "forward", "float16", "xw", "toeplitz 16x56"),
        (Layer((2, 4, 9, 12), (6, 2, 3, 3), padding=1, groups=2), "backward_input", "float32", "y", "stencil 4x"),
        (Layer((2, 4, 4, 9, 12), (6, 2, 2, 3, 3), groups=2), "backward_weight", "float32", "", "stencil 4x"),
        (Layer((1, 1, 7, 18, 24), (1, 1, 5, 5, 5), padding=2), "backward_weight", "float16", "", "toeplitz 14x16"),
    ],
)
def test_ranks_dtypes_and_groups(busy, layer, direction, dtype, last, label):
    layer.case(direction, dtype, last=last).check_plans(busy, labelled(label))


@pytest.mark.parametrize(
    ("direction", "modes"), [("forward", ("circular", "reflect")), ("backward_weight", ("replicate", "symmetric"))]
)
def test_padding_modes(busy, direction, modes):
    for shape in (2, 2, 3), (1, 150, 520), (1, 9, 261):
        layer = sized(depthwise(1, (5, 5), 3, padding_mode=modes), *shape)
        layer.case(direction, np.float16).check_plans(busy, labelled("stencil 4x"))


@pytest.mark.parametrize("direction", PASSES)
def test_complex_data(busy, direction):
    case = sized(SMALL, 2, 9, 14).case(direction, np.complex64)
    case.check_plans(busy, labelled("stencil 4x"))


@pytest.mark.parametrize(
    ("direction", "narrowed", "label"), [("forward", "x", "toeplitz 16x56"), ("backward_weight", "y", "stencil 4x")]
)
def test_an_integer_operand(busy, direction, narrowed, label):
    for shape in (2, 10, 24), (1, 9, 131):
        case = sized(LARGE, *shape).case(direction, np.float16)
        case.arrays[narrowed] = case.arrays[narrowed].astype(np.int8)
        case.check_plans(busy, labelled(label))


@pytest.mark.parametrize("direction", PASSES)
def test_a_short_unfiltered_axis_joins_the_rows(busy, direction):
    layer = Layer((2, 1, 7, 21, 3), (2, 1, 2, 3, 1), (2, 1, 1), ((1, 1), (2, 0), (0, 0)))
    case = layer.case(direction, fused=None if "weight" in direction else "relu")
    (plan,) = case.check_plans(busy, labelled("stencil 4x4"))
    assert plan.launches[0].kernel["INTERLEAVED"] == 3


def test_float32_sums_behind_a_padded_input_gradient(busy):
    layer = sized(replace(LARGE, padding_mode="reflect"), 1, 12, 20)
    layer.case("backward_input", np.float16).check_plans(busy, lambda plan: "toeplitz 16x56" in plan.label)


@pytest.mark.parametrize(
    ("layer", "direction", "last"),
    [(LARGE, "forward", ""), (depthwise(16, (4, 4), 1, stride=2), "backward_input", "xy")],
)
def test_bias_residual_and_activation(busy, layer, direction, last):
    for shape in (2, 10, 16), (1, 6, 137):
        case = sized(layer, *shape).case(direction, np.float16, last=last, fused="relu")
        case.check_plans(busy, labelled("toeplitz 16x16", "toeplitz 16x56", "stencil 2x14"))


@pytest.mark.parametrize("activation", ["relu6", "silu"])
def test_bias_and_activation_alone(busy, activation):
    case = sized(SMALL, 2, 9, 131).case("forward", np.float16, values="real", fused=activation)
    case.arrays["residual"][...] = 0
    expected = case.expected()
    del case.arrays["residual"]
    ((_, result),) = case.each_plan(busy, NARROWEST)
    np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("direction", PASSES)
def test_views(busy, direction):
    """The gaps between a view's elements are poisoned, and writing there is a fault."""
    case = sized(SMALL, 2, 7, 136).case(direction, np.float16)
    clean = dict(case.arrays)
    for view in (
        lambda a: np.flip(np.flip(a).copy()),
        lambda a: np.repeat(a, 2, -1)[..., ::2],
        lambda a: np.pad(a, [(0, 0)] * 3 + [(3, 2)])[..., 3:-2],
        lambda a: np.pad(a, [(0, 0)] * 3 + [(4, 4)])[..., 4:-4],
    ):
        case.arrays.update({name: view(array) for name, array in clean.items()})
        case.options["out"] = view(np.zeros(case.expected().shape, np.float16))
        case.check_plans(busy, TUNED)


@pytest.mark.parametrize("direction", PASSES)
@pytest.mark.parametrize(("layer", "label"), [(SMALL, "stencil"), (LARGE, "toeplitz")])
def test_nan_and_infinity_stay_in_their_windows(busy, layer, label, direction):
    case = sized(layer, 2, 19, 27).case(direction, np.float16)
    poisoned = case.arrays["y" if direction == "backward_input" else "x"]
    # In the corner, the zeros past the edge of a tile meet it too.
    poisoned[1, 0, -1, -1], poisoned[0, 1, 0, 1], poisoned[1, 1, -1, 0] = np.inf, np.nan, -np.inf
    expected = case.expected()
    assert np.isinf(expected).any()
    assert np.isfinite(expected[0]).any()
    case.check_plans(busy, labelled(label))


@pytest.mark.parametrize("direction", PASSES)
def test_real_values_are_rounded_once_and_repeat(busy, direction):
    for layer, dtype, last, where in (
        (LARGE, np.float16, "", labelled("toeplitz")),
        (depthwise(20, (3, 3), 1, stride=2), np.float32, "xwy", TUNED),
    ):
        case = sized(layer, 2, 21, 30).case(direction, dtype, last=last, values="real")
        for (plan, result), (_, again) in zip(*(list(case.each_plan(busy, where)) for _ in range(2)), strict=True):
            assert relative_error(result, case.expected()) < max(np.finfo(dtype).eps / 2, 3e-7), plan.label
            assert result.tobytes() == again.tobytes()


@pytest.mark.parametrize("direction", ["forward", "backward_weight"])
def test_wide_indices(busy, direction, monkeypatch):
    monkeypatch.setattr(launches, "index_type", lambda *magnitudes: np.dtype(np.int64))
    (plan,) = sized(SMALL, 3, 9, 131).case(direction, np.float16).check_plans(busy, NARROWEST)
    assert plan.launches[0].kernel["index_t"] == np.int64


def test_a_card_without_tensor_cores_or_async_copies(gpu):
    case = sized(LARGE, 2, 10, 24).case("forward", np.float16)
    assert [plan.label.partition(",")[0] for plan in case.check_plans(gpu.on(T4), NARROWEST)] == ["stencil 4x8"]


def several_filters(plan):
    return plan.label.startswith("stencil") and " filters" in plan.label


@pytest.mark.parametrize("last", ["", "xwy"])
@pytest.mark.parametrize(
    "layer", [Layer((), (138, 3, 3, 3), 2, 1), Layer((), (24, 3, 5, 5), 4, 2, padding_mode="reflect")], ids=["4", "3"]
)
def test_a_block_takes_many_tiles_for_its_filters(busy, layer, last):
    most_tiles = 0
    for shape in (1, 3, 3), (3, 16, 32), (2, 93, 135):
        case = sized(layer, *shape).case("forward", last=last)
        case.arrays["x"][0, 0, 0, 1], case.arrays["x"][-1, 2, -1, -1] = np.nan, np.inf
        (plan,) = case.check_plans(busy, several_filters)
        tiling = plan.launches[0].params["tiling"]
        most_tiles = max(most_tiles, tiling["tile_count"] / tiling["tile_step"])
    assert most_tiles > 1


@pytest.mark.parametrize(
    ("layer", "direction", "dtype", "last", "fused"),
    [
        (Layer((2, 4, 9, 21), (80, 2, 2, 3), dilation=2, groups=2), "forward", "float32", "y", "relu"),
        (Layer((2, 1, 5, 6, 11), (9, 1, 2, 3, 3), (2, 1, 1), 1), "forward", "float64", "", None),
        (Layer((5, 2, 77), (16, 2, 4), 3), "forward", "bfloat16", "xy", None),
        (Layer((2, 20, 11, 19), (3, 20, 4, 4), 2, 1), "backward_input", "float32", "x", "none"),
    ],
)
def test_several_filters_in_any_group_rank_and_dtype(busy, layer, direction, dtype, last, fused):
    layer.case(direction, dtype, last=last, fused=fused).check_plans(busy, several_filters)


@pytest.mark.parametrize("last", ["", "xy"])
def test_each_filter_gets_its_own_bias_on_a_card_without_async_copies(gpu, last):
    case = Layer((2, 3, 13, 30), (44, 3, 3, 3), 2, 1).case("forward", np.float16, last=last, fused="relu")
    case.arrays["residual"][...] = 0
    expected = case.expected()
    del case.arrays["residual"]
    ((_, result),) = case.each_plan(gpu.on(replace(T4, sm_count=1)), several_filters)
    np.testing.assert_array_equal(result, expected)
