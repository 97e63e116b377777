"""Global traffic and bank conflicts of the tiles that the benchmark's stencil and Toeplitz cases get at full size.

The planner's own counts cover every case, and the virtual GPU checks those counts on some.
"""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from gpuconv.gpu import depthwise
from gpuconv.gpu.depthwise.launches import plan_for
from gpuconv.gpu.depthwise.tiling import Tiling
from tests.support.cards import H100
from tests.support.reduced import in_files
from tests.support.sources import edited
from tests.virtual_gpu.executor import total
from workloads.cases import GPU_CASES, NHWC
from workloads.planning import plan_case

_STENCILS = ("gray_4k_15x15", "volume_5x5x5", "rgb_4k_5x5", "mobilenet_3x3")
_STEMS = ("resnet_stem", "alexnet_conv1", "mobilenet_stem")  # in 16 bits they go to the tensor cores
CASES = {
    case.key: case
    for case in GPU_CASES
    if "depthwise" in case.family
    or case.layer.name in _STENCILS
    or (case.layer.name in _STEMS and case.dtype == "float32")
}

# Bound by arithmetic. Tiles with all of a sector's channels need so much shared memory that their estimates are worse.
_ABOVE_THE_AIM = {
    "large_depthwise/replknet_13/float16/nhwc/backward_weight": 2,
    "large_depthwise/replknet_27/float16/nhwc/backward_weight": 4,
    "large_depthwise/replknet_27/float16/nhwc": 2,
    "large_depthwise/replknet_31/float16/nhwc/backward_weight": 5.1,
    "large_depthwise/replknet_31/float16/nhwc": 4,
}
_LOAD = "const auto raw = *reinterpret_cast<const Raw<sizeof(T) * N>*>(at);"
_KEEP_WHOLE = 'if constexpr (sizeof(raw) > 4) { UNROLL for (u32 word : raw.words) asm volatile("" ::"r"(word)); }'


def chosen_tiling(case):
    with patch.object(depthwise, "plan_for", wraps=plan_for) as spy:
        best = plan_case(case).plans[0]
    (tiling,) = (call.args[0] for call in spy.call_args_list if plan_for(call.args[0]).label == best.label)
    return tiling


def counted(gpu, case, full):
    """(tiling, counters) of `case` with fewer images and groups, on the tiles of `full`."""
    channels, images = full.counts[0], full.counts[1] if len(case.layer.sizes) == 2 else full.shape[2]
    groups = case.layer.groups
    fewer = 2 * channels if case.layout != NHWC else groups if groups % 16 else max(32, 2 * channels)
    batch = 1 if len(case.layer.sizes) == 3 else min(case.layer.batch, images)
    small, found = replace(case, layer=replace(case.layer, batch=batch, groups=min(groups, fewer))), []

    class Separate(Tiling):
        """The executor counts a sector once for each block, so a block must not take several tiles."""

        tile_step = Tiling.tiles_per_channel

    def same_tiles(layer, scheme, card):
        if scheme != full.scheme:
            return None
        found.append(Separate(layer, scheme, card, full.counts, full.steps))
        found[-1].pad()
        return found[-1]

    call, label = small.call(small.arrays(np.ones)), plan_for(full).label
    with patch.object(depthwise, "best_tiling", same_tiles):
        next(gpu.each_plan(call.func, *call.args, where=lambda plan: plan.label == label, **call.keywords))
    return found[-1], gpu.counters[0]


def main_loop(counters):
    def is_main(line):
        reads_taps = "stencil.cu:" in line and "halo_box.cuh" not in line and "halo_filter.cuh" not in line
        return reads_taps or "stencil.cuh" in line or "toeplitz.cuh" in line

    return total(counts for line, counts in counters.by_line().items() if is_main(line))


@pytest.mark.parametrize("key", CASES)
def test_benchmark_cases_get_tiles_without_conflicts_or_much_traffic(key):
    tiling = chosen_tiling(CASES[key])
    assert tiling.scheme.name == "toeplitz" or not key.startswith("large_depthwise")
    assert tiling.conflicts == 1
    most = next((ratio for beginning, ratio in _ABOVE_THE_AIM.items() if key.startswith(beginning)), 1.3)
    assert tiling.traffic <= most * CASES[key].bytes


@pytest.mark.parametrize(
    "key",
    [
        "depthwise/mobilenet_3x3/float16/nchw/forward",
        "depthwise/mobilenet_3x3_s2/float32/nhwc/backward_input",
        "depthwise/convnext_7x7_96/float16/nhwc/backward_weight",
        "depthwise/convnext_7x7_96/float16/nchw/backward_weight",
        "depthwise/x3d_3x3x3/float16/nhwc/forward",
        "depthwise/x3d_3x3x3/float32/nhwc/forward",
        "few_channels/alexnet_conv1/float32/nchw/forward",
        "few_channels/mobilenet_stem/float32/nhwc/forward",
        "large_depthwise/replknet_27/float16/nhwc/forward",
        "latency/mobilenet_3x3/float16/nchw/forward",
    ],
)
@pytest.mark.on_card(H100)
def test_the_kernels_confirm_the_planners_counts(gpu, key):
    tiling, counters = counted(gpu, CASES[key], chosen_tiling(CASES[key]))
    main = main_loop(counters)
    if main.wavefronts != main.ideal_wavefronts:
        # The compiler narrows a vector load of which one cell is used. That conflicts, but must cost no more than the
        # whole vector would, and whole vectors must not conflict.
        with edited("stencil", _LOAD, _LOAD + _KEEP_WHOLE):
            narrowed, main = main, main_loop(counted(gpu, CASES[key], chosen_tiling(CASES[key]))[1])
        assert narrowed.wavefronts <= main.wavefronts
    assert main.wavefronts == main.ideal_wavefronts > 0
    tiles = in_files(counters, "halo_box.cuh")
    assert 32 * (tiles.block_sectors_read + tiles.block_sectors_written) == pytest.approx(tiling.traffic, rel=0.03)
