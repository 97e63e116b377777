"""What the benchmark's GEMM and patch cases are planned onto, and their traffic and bank conflicts in a few blocks."""

from math import prod

import pytest

from tests.support.cards import H100_WITHOUT_WGMMA
from tests.support.reduced import count, in_files, moved_bytes
from workloads.cases import GPU_CASES
from workloads.planning import plan_case

_STEMS = ("resnet_stem", "alexnet_conv1", "mobilenet_stem")
_MAIN_LOOPS = ("patch_gradient.cu", "patch_gemm.cu", "tile_loader.cuh", "warp_mma.cuh")


def cases(wanted):
    return pytest.mark.parametrize("case", list(filter(wanted, GPU_CASES)), ids=lambda case: case.key)


@cases(lambda case: case.family == "dense")
def test_dense_layers_read_nhwc_activations_in_place_and_can_so_read_nchw_ones(case):
    """A tap's shift leaves NCHW rows to narrow loads, so a repacked copy may pay."""
    copies = [{"repacked x", "repacked y"} & set(plan.scratch) for plan in plan_case(case, H100_WITHOUT_WGMMA).plans]
    assert not (all(copies) if case.layout == "nchw" else copies[0])


@cases(lambda case: case.family == "latency")
def test_batch_one_takes_one_launch(case):
    assert len(plan_case(case).plans[0].launches) == 1


def assert_no_conflicts(counters):
    outside = ("patch.cuh", "accumulator_tile.cuh")  # the patch's transposing stores, and the epilogue
    main = in_files(counters, *_MAIN_LOOPS, but=outside)
    assert main.wavefronts == main.ideal_wavefronts > 0


@cases(lambda case: case.family == "grouped" or (case.layer.name in _STEMS and case.dtype == "float16"))
def test_groups_and_stems_get_patches_without_conflicts_or_much_traffic(case):
    assert plan_case(case).plans[0].label.startswith("patch")
    counters, share = count(case)
    moved = moved_bytes(in_files(counters, "patch.cuh", "destination.cuh"))
    assert 1 <= moved / (share * 2 * (prod(case.layer.x) + prod(case.layer.y))) <= 1.3
    assert_no_conflicts(counters)


@cases(lambda case: case.layer.name in ("resnet50_3x3_256", "resnet_3x3_256"))
def test_dense_main_loops_have_no_conflicts(case):
    assert_no_conflicts(count(case, most_blocks=1)[0])
