"""Faults of Hopper's instructions: mbarriers, tensor copies, proxy fences and wgmma."""

import numpy as np
import pytest

from tests.virtual_gpu.checks.compiling import compiled, line_number, numbered
from tests.virtual_gpu.executor import PtxError, encode_im2col, encode_tiled
from tests.virtual_gpu.executor.arrays import aligned, launch

# What the executor must say, and a part of a line that it must name.
FAULTS = {
    "arrival_missing": ("deadlock.* lacks 1 arrivals", "wait_for_ever(empty"),
    "no_arrivals": ("cannot count 0 arrivals", "init_barrier"),
    "not_a_parity": ("2 is not a parity", "wait_for_ever(full"),
    "too_many_bytes_to_count": ("cannot count 1048576 bytes", "bug == too_many_bytes_to_count"),
    "map_of_another_rank": ("not a tensor map of this rank", "bug == map_of_another_rank"),
    "registers_grow_downward": ("cannot go from 168 to 96", "grow_registers<96>"),
    "too_many_arrivals": ("more arrivals in one phase", "ptx::arrive(full"),
    "too_many_bytes_expected": ("deadlock.* lacks 16 bytes", "wait_for_ever(full"),
    "too_few_bytes_expected": ("deadlock.* 16 bytes too many", "&map, full, at"),
    "too_many_registers": ("deadlock", "grow_registers<248>"),
    "wrong_parity": ("before the barrier", "&map, full, at"),
    "barrier_used_early": ("may not be initialised", "wait_for_ever(full"),
    "barrier_overwritten": ("uninitialised or overwritten", "arrive_expecting(full"),
    "unpublished_barrier": ("no fence between a tensor copy and the init", "&map, full, at"),
    "misaligned_stage": ("misaligned tensor copy", "&map, full, at"),
    "stage_not_awaited_full": ("read of shared byte .* before the barrier", "volatile u8"),
    "stage_not_awaited_empty": ("more arrivals in one phase", "arrive_expecting(full"),
    "copy_repeated": ("overwrite of shared byte .* before the barrier", "&map, full, at"),
    "product_before_the_copy": ("wgmma read of shared byte .* before the barrier", "wgmma_f16"),
    "stage_written_early": ("race: write .* the wgmma .* may still read", "bug == stage_written_early"),
    "released_before_the_wait": ("race: overwrite .* the wgmma .* may still read", "&map, full, at"),
    "wait_leaves_a_product": ("race: overwrite .* the wgmma .* may still read", "&map, full, at"),
    "released_before_a_read": ("race: overwrite .* may still read", "seen += data"),
    "released_for_unseen_lanes": ("race: overwrite .* may still read", "seen += data"),
    "copy_over_an_unfenced_read": ("no proxy fence before the overwrite .* reads", "seen += data"),
    "copy_over_an_unfenced_write": (
        "no proxy fence before the overwrite .* writes",
        "bug == copy_over_an_unfenced_write",
    ),
    "product_of_an_unfenced_write": ("no proxy fence before the wgmma read .* writes", "volatile u8"),
    "sums_read_early": ("read of a register that the wgmma .* may still use", "bug == sums_read_early"),
    "sums_written_early": ("write of a register that the wgmma .* may still use", "bug == sums_written_early"),
    "no_fence": ("no wgmma.fence", "wgmma_f16"),
    "descriptor_past_the_tile": ("uninitialised wgmma read", "wgmma_f16"),
    "lanes_differ": ("divergence: lane 1", "wgmma_f16"),
    "warp_skips_a_product": ("divergence: warp 7", "wgmma_f16"),
    "copy_left_behind": ("ends without waiting for the tensor copy", "&map, full, at"),
    "product_left_behind": ("ends without waiting for the wgmma", "wgmma_f16"),
}
BUGS = numbered(FAULTS)
MATRICES = aligned(np.random.default_rng(0).integers(0, 3, (3, 64, 64)).astype(np.float16))
FLOAT16, FLOAT32, SWIZZLE_128 = 6, 7, 3


def run_planted(bug=None, offset=0, **options):
    address, box = MATRICES.ctypes.data + offset, (64, 1, 64)
    tensor_map = encode_tiled(FLOAT16, 3, address, (64, 1, 192), (128, 128), box, (1, 1, 1), 0, SWIZZLE_128, 0, 0)
    out = aligned(np.zeros((2, 128, 16), np.float32))
    module, arguments = compiled("planted_pipeline", **BUGS), (tensor_map, out, np.int32(BUGS.get(bug, -1)))
    launch(module, "planted_pipeline", ([2], 256, 11 << 10), arguments, also=[MATRICES], **options)
    return out[1]


@pytest.mark.parametrize("reverse", [False, True])
def test_the_clean_pipeline_passes(reverse):
    sums = np.einsum("smk,snk->mn", MATRICES[:, :, :16], MATRICES[:, :32, :16], dtype=np.float32)
    assert np.array_equal(np.sort(run_planted(reverse=reverse), None), np.sort(sums, None))


@pytest.mark.parametrize("bug", FAULTS)
def test_a_planted_bug_is_traced_to_its_line(bug):
    complaint, code = FAULTS[bug]
    with pytest.raises(PtxError, match=complaint) as fault:
        run_planted(bug)
    fault.match(rf"planted_pipeline\.cu:{line_number('planted_pipeline.cu', lambda text: code in text)}\b")


def test_a_map_that_overhangs_its_array_is_found():
    with pytest.raises(PtxError, match="out of bounds: read of 16 bytes"):
        run_planted(offset=128)


PIXEL_FAULTS = {
    "window_outside_the_box": ("outside its bounding box", "tma_load_im2col"),
    "tap_too_far": ("offset of 256 is too large", "tma_load_im2col"),
    "factor_written_early": ("write of a register that the wgmma", "bug == factor_written_early"),
    "factor_written_after_the_fence": ("no wgmma.fence", "wgmma_tf32"),
}
PIXEL_BUGS = numbered(PIXEL_FAULTS)


def run_on_pixels(bug=None):
    image = aligned(np.ones((4, 8, 32), np.float32))
    layout, corners = (image.ctypes.data, (32, 8, 4, 1), (128, 1024, 4096)), ((0, 0), (0, 0))
    tensor_map = encode_im2col(FLOAT32, 4, *layout, *corners, 32, 32, (1, 1, 1, 1), 0, SWIZZLE_128, 0, 0)
    out = aligned(np.zeros(128, np.float32))
    module, arguments = compiled("planted_pixels", **PIXEL_BUGS), (tensor_map, out, np.int32(PIXEL_BUGS.get(bug, -1)))
    launch(module, "planted_pixels", ([1], 128, 6 << 10), arguments, also=[image])
    return out


def test_the_clean_product_of_pixels_passes():
    assert (run_on_pixels() == 16).all()


@pytest.mark.parametrize("bug", PIXEL_FAULTS)
def test_a_bug_with_pixels_or_factors_in_registers_is_traced_to_its_line(bug):
    complaint, code = PIXEL_FAULTS[bug]
    with pytest.raises(PtxError, match=complaint) as fault:
        run_on_pixels(bug)
    fault.match(rf"planted_pixels\.cu:{line_number('planted_pixels.cu', lambda text: code in text)}\b")
