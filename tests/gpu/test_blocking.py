"""Problems that are cut up to bound scratch, with the bounds lowered until small ones are."""

from math import prod
from unittest.mock import patch

import pytest

import gpuconv
from gpuconv.gpu import convolution, hopper
from gpuconv.gpu.common import blocking, fold, padded_gradient
from tests.support.cards import A100
from tests.support.convolutions import PASSES, Layer
from tests.support.planning import meta_array, plans
from workloads.planning import plan_call


def launches(plan, name):
    return sum(launch.times for launch in plan.launches if launch.kernel.name == name)


@pytest.mark.parametrize("last", ["", "xwy"])
@pytest.mark.parametrize("direction", PASSES)
def test_im2col_in_chunks(gpu, monkeypatch, direction, last):
    monkeypatch.setattr(blocking, "COLUMN_BYTES", 20_000)
    layer = Layer((3, 16, 9, 8), (12, 8, 3, 3), padding=1, groups=2)
    case = layer.case(direction, last=last, fused=None if "weight" in direction else "relu", algorithm="im2col")
    for plan in case.check_plans(gpu, lambda plan: "repacked" not in plan.label and "128x" not in plan.label):
        assert launches(plan, "copy") == launches(plan, "gemm") > 2
        assert plan.scratch["columns"] <= 20_000


@pytest.mark.parametrize("direction", PASSES)
def test_partial_sums_in_boxes(gpu, monkeypatch, direction):
    monkeypatch.setattr(blocking, "PARTIAL_BYTES", 30_000)
    case = Layer((3, 64, 7, 8), (48, 32, 3, 3), padding=1, groups=2).case(direction, last="xwy")
    for plan in case.check_plans(gpu, lambda plan: plan.label.endswith(", split-K")):
        assert launches(plan, "split_k_reduce") > 1
        assert plan.scratch["partials"] <= 30_000


def slides(plan):
    return any(loop.slides for launch in plan.launches for loop in launch.loops)


@pytest.mark.parametrize(
    ("layer", "dtype", "last", "algorithm"),
    [
        (Layer((1, 8, 7, 16), (8, 8, 5, 3), padding=((0, 2), (0, 0))), "float16", "xwy", "im2col"),
        (Layer((1, 1, 9, 13), (2, 1, 5, 3), (2, 1), (3, 1), (1, 2), 1, ("reflect", "circular")), "f4", "", "direct"),
        (Layer((1, 1, 8, 31), (8, 1, 5, 1)), "float32", "", "implicit_gemm"),
        (Layer((1, 1, 1200), (1, 1, 400), padding=3), "float16", "", "implicit_gemm"),
    ],
)
@pytest.mark.parametrize("direction", PASSES)
def test_one_box_slides_through_space(gpu, monkeypatch, direction, layer, dtype, last, algorithm):
    """The first box may be aligned and clear of the padding where later ones are not."""
    result_shape = blocking._result_shape
    monkeypatch.setattr(blocking, "MOST_PLANNED_BOXES", 1)
    monkeypatch.setattr(blocking, "_result_shape", lambda c, most: result_shape(c, min(most, c.to.out.size // 7)))
    fused = "relu" if direction != "backward_weight" and layer.padding_mode == "zeros" else None
    case = layer.case(direction, dtype, last=last, fused=fused, algorithm=algorithm)
    case.check_plans(gpu, lambda plan: slides(plan) and "repacked" not in plan.label)


@pytest.mark.parametrize("last", ["", "xwy"])
@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize(("direction", "stride"), [("forward", 1), ("backward_input", 2)])
def test_slices_are_added_up_and_unreached_cells_filled_in_whole_vectors(gpu, direction, stride, dtype, last):
    case = Layer((2, 200, 4, 6), (12, 200, 1, 1), stride).case(
        direction, dtype, last=last, fused="relu", algorithm="direct"
    )
    assert case.check_plans(gpu, lambda plan: any(launch.params.get("whole_vectors") for launch in plan.launches))


@pytest.mark.parametrize("cells", [20, 300, 600])
@pytest.mark.parametrize("modes", [("reflect", "circular"), ("replicate", "symmetric"), ("zeros", "reflect")])
def test_the_gradient_through_padding_in_boxes(gpu, monkeypatch, modes, cells):
    monkeypatch.setattr(padded_gradient, "PADDED_BYTES", 4 * cells)
    layer = Layer((2, 6, 4, 5), (4, 3, 3, 2), (2, 1), ((9, 2), (1, 12)), (1, 2), 2, modes)
    case = layer.case("backward_input", algorithm="direct")
    for plan in case.check_plans(gpu, lambda plan: plan.label == "direct" or plan.label == "no terms"):
        assert launches(plan, "fold") > 1
        assert plan.scratch["padded"] <= 4 * cells


@pytest.mark.parametrize("cells", [150, 10_000])
@pytest.mark.parametrize("modes", [("reflect", "circular"), ("replicate", "symmetric"), ("zeros", "reflect")])
def test_only_the_borders_of_a_large_input_are_folded(gpu, monkeypatch, modes, cells):
    monkeypatch.setattr(padded_gradient, "PADDED_BYTES", 4 * cells)
    monkeypatch.setattr(padded_gradient, "BORDERS_FROM_BYTES", 0)
    layer = Layer((1, 2, 53, 66), (2, 1, 3, 2), (5, 1), ((2, 0), (1, 3)), (1, 2), 2, modes)
    case = layer.case("backward_input", algorithm="direct")
    for plan in case.check_plans(gpu, lambda plan: plan.label == "direct"):
        assert plan.scratch["padded"] < case.arrays["x"].nbytes / 4


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "replicate", "circular"])
@pytest.mark.parametrize(("stride", "dilation"), [(1, 50_000), (50_000, 2), (40, 50_000)])
@pytest.mark.parametrize("before", [0, 3, 49_998, 50_001, 99_000])
def test_padding_that_no_window_reads_costs_nothing(gpu, mode, stride, dilation, before):
    after = max(0, 2 * (stride + dilation) - before)
    layer = Layer((1, 1, 4), (1, 1, 3), stride, ((before, after),), dilation, 1, mode)
    for plan in layer.case("backward_input", "float64", algorithm="direct").check_plans(gpu):
        assert plan.scratch["padded"] < 10_000


@pytest.mark.parametrize("cells", [200, 10_000])
@pytest.mark.parametrize("modes", [("reflect", "circular"), ("replicate", "symmetric"), ("zeros", "replicate")])
def test_windows_far_apart_and_long_sums_of_padding(gpu, monkeypatch, modes, cells):
    monkeypatch.setattr(padded_gradient, "PADDED_BYTES", 4 * cells)
    monkeypatch.setattr(fold, "MOST_TERMS", 16)
    layer = Layer((1, 1, 70, 4), (1, 1, 2, 3), (45, 21), ((200, 150), (190, 300)), (3, 10), 1, modes)
    for plan in layer.case("backward_input", algorithm="direct").check_plans(gpu, lambda plan: plan.label == "direct"):
        assert plan.scratch["padded"] <= 4 * 6 * prod(layer.y)


@pytest.mark.parametrize("modes", [("reflect", "circular"), ("replicate", "symmetric"), ("zeros", "reflect")])
def test_boxes_under_a_tall_filter_are_cut_across_its_rows(gpu, monkeypatch, modes):
    monkeypatch.setattr(padded_gradient, "PADDED_BYTES", 4 * 200)
    monkeypatch.setattr(padded_gradient, "_SHORTEST_ROW", 4)
    layer = Layer((1, 1, 20, 90), (1, 1, 13, 2), (1, 2), ((7, 3), (9, 4)), 1, 1, modes)
    with patch.object(convolution, "offers", wraps=convolution.offers) as planned:
        layer.case("backward_input", algorithm="direct").check_plans(gpu, lambda plan: plan.label == "direct")
    assert max(call.args[0].window[0].size for call in planned.call_args_list[1:] if "padded" in str(call)) >= 20


def best_input_gradient(x, w, **options):
    window = {name: options[name] for name in ("stride", "padding", "dilation") if name in options}
    y = meta_array((x[0], w[0], *gpuconv.output_size(x[2:], w[2:], **window)), "float32")
    return next(iter(plan_call(gpuconv.conv_backward_input, y, meta_array(w, "float32"), x, **options).candidates()))


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "replicate", "circular"])
def test_vast_padding_costs_what_its_windows_read(mode):
    best = best_input_gradient((1, 1, 100, 100), (1, 1, 3, 3), stride=99, padding=100_000, padding_mode=mode)
    assert best.launch_count < 30
    for launch in best.launches:
        assert launch.blocks < 200_000


@pytest.mark.parametrize(
    ("x", "w", "options"),
    [
        ((4_000_000, 4, 32, 32), (4, 4, 3, 3), {"padding": 1, "padding_mode": "reflect"}),
        ((8, 2_000_000, 1), (1, 2_000_000, 3), {"padding": 400, "padding_mode": "replicate"}),
        ((2048, 512, 32, 32), (4096, 512, 3, 3), {"padding": 1}),
    ],
)
def test_equal_pieces_are_planned_once(x, w, options):
    assert len(best_input_gradient(x, w, **options).launches) < 30


def test_equal_boxes_of_one_plane_share_their_plan():
    with patch.object(convolution, "offers", wraps=convolution.offers) as planned:
        best_input_gradient((1, 1, 40_000, 40_000), (1, 1, 3, 3), padding=(4000, 1), padding_mode="reflect")
    assert planned.call_count < 6


def test_boxes_under_a_large_filter_share_their_plans():
    with patch.object(convolution, "offers", wraps=convolution.offers) as planned:
        best_input_gradient((1, 1, 20_000, 20_000), (1, 1, 9001, 3), padding=(4500, 1), padding_mode="replicate")
    assert planned.call_count < 12


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_gemm_in_thousands_of_boxes_is_planned_as_a_few(dtype):
    x, w = (meta_array(shape, dtype, channels_last=True) for shape in ((1, 432, 2_000_000), (92, 432, 15_000)))
    assert len(next(iter(plan_call(gpuconv.conv, x, w, stride=2).candidates())).launches) < 30


def test_tensor_maps_keep_a_layer_whose_boxes_they_cannot_slide_over(monkeypatch):
    monkeypatch.setattr(blocking, "MOST_PLANNED_BOXES", 1)
    x = meta_array((256, 512, 128, 128), "float16", channels_last=True)
    best = plans(gpuconv.conv_backward_weight, x, x, (512, 512, 3, 3), padding=1, algorithm="implicit_gemm")
    assert any(launches(plan, "warpgroup_gemm") > 8 and not slides(plan) for plan in best)


def test_thousands_of_phases_are_not_planned_one_by_one():
    with patch.object(hopper, "contractions", wraps=hopper.contractions) as separately:
        best_input_gradient((8, 64, 64), (64, 64, 4), stride=4)
        assert separately.called
        separately.reset_mock()
        best_input_gradient((8, 64, 90_000), (64, 64, 2000), stride=2000)
    assert not separately.called


def test_a_wide_input_gradient_whose_separate_phases_reach_no_cell(gpu):
    layer = Layer((1, 128, 3, 1), (2, 128, 1, 2), stride=(2, 75), padding=((0, 0), (1, 1)), dilation=(1, 2))
    layer.case("backward_input").check_plans(gpu)


def test_no_tuned_schedule_is_asked_for_a_gradient_without_terms():
    y, w = (meta_array(shape, "float16", channels_last=True) for shape in ((1, 320, 1, 1), (320, 768, 2, 1)))
    found = plans(gpuconv.conv_transpose, y, w, stride=(2, 1), padding=(1, 0), dilation=(2, 1))
    assert found[0].label == "no terms"


def test_a_wide_layer_keeps_its_gemm_however_many_pieces_it_takes():
    x = meta_array((256, 512, 128, 128), "float32", channels_last=True)
    best = plans(gpuconv.conv_backward_weight, x, x, (512, 512, 3, 3), padding=1, card=A100)[0]
    assert launches(best, "gemm") > 32


def test_im2col_launches_grow_no_faster_than_the_batch():
    def count(batch):
        x = meta_array((batch, 128, 56, 56), "float32", channels_last=True)
        best = plans(gpuconv.conv_backward_weight, x, x, (128, 128, 3, 3), padding=1, algorithm="im2col")[0]
        return best.launch_count

    assert count(1024) <= 6 * count(256)


@pytest.mark.parametrize(("direction", "last"), [("forward", ""), ("forward", "xy"), ("backward_weight", "")])
def test_slices_whose_lines_end_inside_a_vector_are_still_read_in_vectors(gpu, direction, last):
    layer = Layer((1, 700, 5, 7), (7, 700, 1, 1)) if direction == "forward" else Layer((40, 3, 7, 7), (5, 3, 3, 3))
    case = layer.case(direction, last=last, fused="relu" if direction == "forward" else None, algorithm="direct")
    for plan in case.check_plans(gpu, lambda plan: plan.label == "direct, split-K"):
        assert plan.launches[-1].params["wide_loads"]
        assert not plan.launches[-1].params["whole_vectors"]
