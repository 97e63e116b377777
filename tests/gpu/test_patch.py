"""The patch schedules: narrow groups, network stems and NCHW arrays on the tensor cores."""

from dataclasses import replace

import numpy as np
import pytest

import gpuconv
from gpuconv.gpu.patch import weight_parts
from gpuconv.gpu.runtime.params import pack
from tests.support.cards import H100_WITHOUT_WGMMA
from tests.support.convolutions import PASSES, Layer, relative_error
from tests.support.planning import meta_array, plans

LAYERS = {
    "width 4": Layer((3, 32, 19, 21), (32, 4, 3, 3), padding=1, groups=8),
    "strided groups": Layer((2, 32, 13, 18), (32, 16, 3, 3), 2, 1, groups=2),
    "stem": Layer((2, 3, 23, 37), (88, 3, 7, 7), 2, 3),
    "two chunks": Layer((3, 72, 8, 8), (136, 72, 3, 3), padding=((1, 1), (2, 0))),
    "volume": Layer((2, 12, 5, 6, 7), (6, 4, 2, 3, 3), (1, 2, 1), 1, (2, 1, 1), groups=3),
    "pairs": Layer((2, 32, 5, 150), (64, 32, 3, 3), padding=1),  # and an odd number of K vectors for each warp
    "phases by row": Layer((2, 64, 9, 12), (16, 64, 3, 3), 2, 1),
    "signal": Layer((2, 8, 700), (16, 8, 5), 3, 4, 2),
}
FEW_SMS = replace(H100_WITHOUT_WGMMA, sm_count=2)  # so that blocks take several tiles, as at full size


def patch(plan):
    return plan.label.startswith("patch")


def usual(plan):
    return patch(plan) and not plan.spare


@pytest.fixture
def tensor_cores(gpu):
    return gpu.on(FEW_SMS)


@pytest.mark.parametrize(("dtype", "last"), [("float16", ""), ("bfloat16", "xy")])
@pytest.mark.parametrize("direction", PASSES)
@pytest.mark.parametrize("name", LAYERS)
def test_every_plan_is_exact(tensor_cores, name, direction, dtype, last):
    case = LAYERS[name].case(direction, dtype, last=last, fused=None if "weight" in direction else "relu")
    case.check_plans(tensor_cores, patch if name in ("width 4", "stem", "two chunks") else usual)


@pytest.mark.parametrize("last", ["", "xy"])
@pytest.mark.parametrize("direction", PASSES[:2])
@pytest.mark.parametrize("name", ["width 4", "stem", "two chunks"])
def test_tf32_is_exact_and_keeps_an_infinity_in_its_windows(tensor_cores, name, direction, last):
    case = LAYERS[name].case(direction, last=last, fused="relu", precision="tf32")
    case.arrays["x" if direction == "forward" else "y"][1, 2, 3, 4] = np.inf
    case.check_plans(tensor_cores, patch if name == "two chunks" else usual)


def test_full_precision_float32_is_never_rounded_to_tf32():
    x, w = meta_array((64, 32, 56, 56), "float32", channels_last=True), meta_array((32, 32, 3, 3), "float32")
    assert patch(plans(gpuconv.conv2d, x, w, precision="tf32")[0])
    assert not any(map(patch, plans(gpuconv.conv2d, x, w)))


@pytest.mark.parametrize(
    ("stride", "before", "mode", "first_column", "paired"),
    [
        (1, 1, "zeros", 0, True),
        (1, 2, "zeros", 2, True),
        (2, 1, "zeros", 0, True),
        (4, 3, "zeros", 0, True),
        (3, 1, "zeros", 0, False),
        (1, 1, "zeros", 1, False),
        (1, 1, "reflect", 0, False),
    ],
)
def test_nchw_rows_load_in_pairs_where_words_are_aligned(tensor_cores, stride, before, mode, first_column, paired):
    layer = Layer((2, 16, 7, 600), (16, 16, 3, 3), (1, stride), ((1, 1), (before, 1)), padding_mode=("circular", mode))
    case = layer.case("forward", "float16")
    wider = np.pad(case.arrays["x"], ((0, 0),) * 3 + ((first_column, 4 - first_column),), constant_values=np.nan)
    case.arrays["x"] = wider[..., first_column:][..., :600]
    (plan,) = case.check_plans(tensor_cores, usual)
    assert bool(plan.launches[-1].params["patch"]["pair_pitch"]) == paired


@pytest.mark.parametrize("direction", PASSES)
def test_padding_modes(tensor_cores, direction):
    layer = replace(LAYERS["stem"], padding_mode=("reflect", "circular"))
    layer.case(direction, "float16").check_plans(tensor_cores, usual)


@pytest.mark.parametrize("direction", PASSES)
@pytest.mark.parametrize("name", ["width 4", "strided groups", "stem"])
def test_zeros_in_merged_groups_and_padded_taps_do_not_spread_nan_or_infinity(tensor_cores, name, direction):
    case = LAYERS[name].case(direction, "float16", fused=None if "weight" in direction else "relu")
    data = case.arrays["y" if direction == "backward_input" else "x"]
    data[0, 1, -1, -1], data[1, 2, 3, 4] = np.nan, np.inf
    assert 0 < np.mean(np.isfinite(case.expected())) < 1
    case.check_plans(tensor_cores, usual)


@pytest.mark.parametrize("direction", PASSES)
def test_real_values_are_rounded_once(tensor_cores, direction):
    case = LAYERS["strided groups"].case(direction, "bfloat16", last="xy", values="normal")
    ((_, result),) = case.each_plan(tensor_cores, usual)
    assert relative_error(result, case.expected()) < 2.0**-9


@pytest.mark.parametrize("name", ["width 4", "pairs"])
def test_a_long_weight_gradient_adds_to_its_slice_in_parts(gpu, monkeypatch, name):
    monkeypatch.setattr(weight_parts, "longest_chain", lambda dtype, on_tensor_cores: 256)
    layer = replace(LAYERS[name], x=(24, *LAYERS[name].x[1:]))
    (plan,) = layer.case("backward_weight", "float16").check_plans(gpu.on(FEW_SMS), usual)
    assert plan.launches[0].kernel["FLUSHES"]


@pytest.mark.parametrize("direction", PASSES[:2])
def test_a_persistent_block_prefetches_its_next_patch(tensor_cores, direction):
    case = Layer((9, 32, 37, 41), (32, 4, 3, 3), padding=1, groups=8).case(direction, "float16", last="xy")
    case.arrays["x" if direction == "forward" else "y"][4, 5, 6, 7] = np.inf
    (plan,) = case.check_plans(tensor_cores, usual)
    params = plan.launches[-1].params
    assert params["patch_start"]
    assert params["tiles"] > 2 * params["tile_step"]


@pytest.mark.parametrize("taps", [(4, 8, 7), (4, 8, 8)])
def test_the_most_taps_fit_in_a_kernels_parameters(taps):
    found = plans(gpuconv.conv3d, meta_array((4096, 8, 64, 64, 64), "float16"), meta_array((8, 8, *taps), "float16"))
    assert any(map(patch, found)) == (taps[-1] == 7)
    assert max(pack(x.kernel, x.params).nbytes for plan in found for x in plan.launches) + 6 * 8 <= 4096


@pytest.mark.parametrize(
    ("layer", "direction", "last"),
    [
        (Layer((2, 3, 3, 21, 18), (8, 3, 2, 5, 4), (1, 2, 2), 1, padding_mode="reflect"), "forward", ""),
        (Layer((2, 3, 14, 16), (24, 3, 3, 3), padding=((2, 0), (1, 1))), "backward_input", "xy"),
    ],
)
def test_few_columns_take_several_rows_at_once_and_keep_a_nan_in_its_windows(tensor_cores, layer, direction, last):
    case = layer.case(direction, "float16", last=last, fused="relu")
    case.arrays["x" if direction == "forward" else "y"][1, 2, ..., 5, 6] = np.nan
    case.check_plans(tensor_cores, lambda plan: usual(plan) and plan.label.endswith("banded"))


@pytest.mark.parametrize(("direction", "last"), [("forward", "xy"), ("backward_weight", "xy"), ("backward_weight", "")])
def test_channels_that_end_inside_a_vector(tensor_cores, direction, last):
    layer = Layer((2, 22, 9, 10), (44, 22, 3, 3), padding=1)
    layer.case(direction, "float16", last=last).check_plans(tensor_cores, usual)


def test_blocks_share_out_the_taps_of_a_large_filters_gradient(tensor_cores):
    case = Layer((1, 8, 19, 20), (16, 8, 11, 11), padding=2).case("backward_weight", "float16")
    (plan,) = case.check_plans(tensor_cores, usual)
    assert plan.launches[0].kernel["CHUNK_K_VECTORS"] > plan.launches[0].kernel["K_VECTORS"]
