"""Faults of Hopper's instructions: mbarriers, tensor copies, proxy fences and wgmma."""

import numpy as np
import pytest

from tests.virtual_gpu.checks.compiling import compiled, line_number, numbered
from tests.virtual_gpu.executor import PtxError, encode_tiled
from tests.virtual_gpu.executor.arrays import aligned, launch

# What the executor must say, and a part of a line that it must name.
FAULTS = {
    "arrival_missing": ("deadlock.* lacks 1 arrivals", "wait_for_ever(empty"),
    "too_many_arrivals": ("more arrivals in one phase", "ptx::arrive(full"),
    "too_many_bytes_expected": ("deadlock.* lacks 16 bytes", "wait_for_ever(full"),
    "too_few_bytes_expected": ("deadlock.* 16 bytes too many", "load_box"),
    "too_many_registers": ("deadlock", "grow_registers<248>"),
    "wrong_parity": ("before the barrier", "load_box"),
    "barrier_used_early": ("may not be initialised", "wait_for_ever(full"),
    "barrier_overwritten": ("uninitialised or overwritten", "arrive_expecting"),
    "unpublished_barrier": ("no fence between a tensor copy and the init", "load_box"),
    "misaligned_stage": ("misaligned tensor copy", "load_box"),
    "stage_not_awaited_full": ("read of shared byte .* before the barrier", "volatile u8"),
    "stage_not_awaited_empty": ("more arrivals in one phase", "arrive_expecting"),
    "copy_repeated": ("overwrite of shared byte .* before the barrier", "load_box"),
    "product_before_the_copy": ("wgmma read of shared byte .* before the barrier", "wgmma_f16"),
    "stage_written_early": ("race: write .* the wgmma .* may still read", "bug == stage_written_early"),
    "released_before_the_wait": ("race: overwrite .* the wgmma .* may still read", "load_box"),
    "wait_leaves_a_product": ("race: overwrite .* the wgmma .* may still read", "load_box"),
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
    "copy_left_behind": ("ends without waiting for the tensor copy", "load_box"),
    "product_left_behind": ("ends without waiting for the wgmma", "wgmma_f16"),
}
BUGS = numbered(FAULTS)
MATRICES = aligned(np.random.default_rng(0).integers(0, 3, (3, 64, 64)).astype(np.float16))
FLOAT16, SWIZZLE_128 = 6, 3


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
