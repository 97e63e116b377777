"""Global traffic and bank conflicts, as the PTX executor counts them, of the benchmark's stencil and Toeplitz cases."""

import pytest

from gpuconv.gpu import shared_layout
from tests.support.reduced import count, in_files, moved_bytes
from workloads.cases import GPU_CASES

_STENCILS = ("gray_4k_15x15", "volume_5x5x5", "rgb_4k_5x5", "mobilenet_3x3")
_STEMS = ("resnet_stem", "alexnet_conv1", "mobilenet_stem")  # in 16 bits they go to the tensor cores
CASES = {
    case.key: case
    for case in GPU_CASES
    if "depthwise" in case.family
    or case.layer.name in _STENCILS
    or (case.layer.name in _STEMS and case.dtype == "float32")
    if case.layer.stride > 1 or not case.key.endswith("input")  # else it has the forward pass's plan
}

# The compiler narrows a vector load of which only some cells are used, and narrow loads 16 bytes apart conflict.
_LOAD = "const auto raw = *reinterpret_cast<const Raw<sizeof(T) * N>*>(at);"
_KEEP_WHOLE = 'if constexpr (sizeof(raw) > 4) { UNROLL for (u32 word : raw.words) asm volatile("" ::"r"(word)); }'
WHOLE_VECTORS = (_LOAD, _LOAD + _KEEP_WHOLE)


def main_loop(counters):
    return in_files(counters, "stencil.cuh", "toeplitz.cuh")


# The aims are 1.3 times the arrays' bytes, and no conflicts. Cases whose keys begin so miss them, by at most this much.
_MORE_TRAFFIC = {
    # A volume's halos come again from the L2 cache. No tile that fits in a block is large enough to meet the aim.
    "depthwise/x3d_3x3x3/float16/nhwc/forward": 2.4,
    "depthwise/x3d_3x3x3/float16/nhwc/backward_weight": 2.8,
    "depthwise/x3d_3x3x3/float32/nhwc/forward": 1.57,
    "depthwise/x3d_3x3x3/float32/nhwc/backward_weight": 2,
    "few_channels/volume_5x5x5/float16": 1.62,
    "few_channels/volume_5x5x5/float32": 1.72,
    # These tiles hold only eight of a sector's sixteen channels.
    "large_depthwise/replknet_13/float16/nhwc/backward_weight": 2,
    "large_depthwise/replknet_27/float16/nhwc/backward_weight": 2,
    "large_depthwise/replknet_31/float16/nhwc": 2,
}
# Two of a subtile's fifteen rows of x take half as many passes again as the others.
_MORE_CONFLICTS = {
    "depthwise/mobilenet_3x3_s2/float16/nchw/backward_weight": 1.07,
    "depthwise/mobilenet_3x3_s2/float32/nchw/backward_weight": 1.07,
}


def limit(key, misses, aim):
    return next((most for beginning, most in misses.items() if key.startswith(beginning)), aim)


@pytest.mark.parametrize("key", CASES)
def test_tiles_have_few_conflicts_and_little_traffic(key):
    case = CASES[key]
    counters, share = count(case, edit=WHOLE_VECTORS)
    main = main_loop(counters)
    assert 0 < main.wavefronts <= limit(key, _MORE_CONFLICTS, 1) * main.ideal_wavefronts
    assert (counters.mmas > 0) or not key.startswith("large_depthwise")
    assert (
        0.95 <= moved_bytes(in_files(counters, "halo_box.cuh")) / (share * case.bytes) <= limit(key, _MORE_TRAFFIC, 1.3)
    )


@pytest.mark.parametrize(
    "name", ["mobilenet_3x3/float16/nchw/forward", "efficientnet_5x5/float16/nchw/backward_weight"]
)
def test_narrowed_loads_cost_about_what_whole_vectors_do(name):
    narrowed, whole = (count(CASES[f"depthwise/{name}"], **edit)[0] for edit in ({}, {"edit": WHOLE_VECTORS}))
    assert main_loop(narrowed).wavefronts <= 1.05 * main_loop(whole).wavefronts


@pytest.mark.parametrize(
    "key",
    ["depthwise/convnext_7x7_384/float32/nchw/forward", "large_depthwise/replknet_27/float16/nchw/forward"],
)
def test_without_padding_the_counts_show_conflicts(key, monkeypatch):
    solve = shared_layout.solve

    def unpadded(shape, itemsize, pad_bytes, *accesses):
        return solve(shape, itemsize, shared_layout.WAVEFRONT_BYTES, *accesses)._replace(conflicts=(1.0,))

    monkeypatch.setattr(shared_layout, "solve", unpadded)
    main = main_loop(count(CASES[key], edit=WHOLE_VECTORS)[0])
    assert main.wavefronts > 1.2 * main.ideal_wavefronts
