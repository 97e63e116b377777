import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bench.networks import CPU_NETWORKS, GPU_NETWORKS
from bench.overhead import main as overhead
from gpuconv.gpu.runtime import gpu_status
from workloads.cases import CPU_CASES, FAMILIES, GPU_CASES, GPU_ROWS, NHWC, ONE_PER_FAMILY, survey_cases
from workloads.layers import LAYERS, SURVEY_LAYERS
from workloads.planning import plan_case

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("name", "layers"), [("shapes.csv", LAYERS), ("survey.csv", SURVEY_LAYERS)], ids=["", "survey"]
)
def test_each_layer_has_the_shapes_of_its_line(name, layers):
    lines = csv.DictReader((ROOT / "workloads" / name).read_text().splitlines())
    for line, layer in zip(lines, layers, strict=True):
        given = layer.y if layer.op == "conv_transpose" else layer.x
        assert "x".join(map(str, given)) == line["input"]
        assert "x".join(map(str, layer.taps if layer.is_pool else layer.w)) == line["weight_or_kernel"]


def test_the_twelve_rows_cover_every_layer_under_distinct_keys():
    assert len({case.row for case in GPU_CASES}) == len(GPU_ROWS) == 12
    assert {case.layer for case in GPU_CASES} == set(LAYERS)
    assert tuple(case.family for case in ONE_PER_FAMILY) == FAMILIES
    keys = [case.key for case in (*GPU_CASES, *CPU_CASES, *GPU_NETWORKS, *CPU_NETWORKS)]
    assert len(set(keys)) == len(keys)


def test_the_surveys_halves_share_no_layer_with_each_other_or_the_benchmark():
    tuning, held_out = survey_cases("tuning"), survey_cases("held_out")
    assert len({case.key for case in (*tuning, *held_out)}) == 6 * len(SURVEY_LAYERS)
    shapes = [{(case.layer.x, case.layer.w, case.layer.window) for case in x} for x in (tuning, held_out, GPU_CASES)]
    assert len(set.union(*shapes)) == sum(map(len, shapes))


def test_a_stride_and_a_padding_may_differ_by_axis():
    case = next(case for case in survey_cases("tuning") + survey_cases("held_out") if case.layer.name == "trba_conv4_1")
    assert plan_case(case).tensors["y"].shape == case.layer.y == (192, 512, 2, 27)


def test_work_and_bytes_of_a_fused_layer():
    (case,) = (case for case in GPU_CASES if case.key == "dense_fused/resnet50_3x3_64/float16/nhwc/forward")
    image = 128 * 64 * 56 * 56
    assert (case.flops, case.bytes) == (2 * image * 64 * 9, 2 * (3 * image + 64 * 64 * 9 + 64))


@pytest.mark.parametrize("case", ONE_PER_FAMILY, ids=lambda case: case.key)
def test_a_case_is_planned_in_its_shapes_dtype_and_layout(case):
    before, prepared = gpu_status.found, plan_case(case)
    tensors = prepared.tensors
    assert prepared.plans
    assert gpu_status.found is before
    assert {role: tensor.shape for role, tensor in tensors.items()} == case.shapes
    assert {tensor.dtype for tensor in tensors.values()} == {np.dtype(case.dtype)}
    assert tensors["x"].strides[1 if case.layout == NHWC else -1] == 1


def test_a_channels_last_global_gradient_is_written_channels_last():
    (case,) = (case for case in GPU_CASES if case.key == "pool_backward/global_avg/float32/nhwc/backward_input")
    small = case.shrunk(1000)
    result = small.call(small.arrays(np.ones))()
    assert (result.shape, result.strides[1]) == (small.layer.x, result.itemsize)


def test_the_overhead_table_has_a_time_for_each_family(capsys, runtime):
    overhead(["--no-compile"])
    cells = {line.split("|")[1].strip(): line.split("|")[3] for line in capsys.readouterr().out.splitlines()}
    assert all(float(cells[case.key].replace(",", "")) > 0 for case in ONE_PER_FAMILY)


def test_listing_and_planning_cases_needs_neither_torch_nor_cupy():
    code = "import sys, bench.command, workloads.planning; sys.exit('torch' in sys.modules or 'cupy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
