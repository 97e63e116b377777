"""Faults of memory accesses, barriers and warp instructions."""

import numpy as np
import pytest

from tests.virtual_gpu.checks.compiling import compiled, line_number, numbered
from tests.virtual_gpu.executor import PtxError
from tests.virtual_gpu.executor.arrays import aligned, launch

COMPLAINTS = {
    "read_past_the_end": "out of bounds: read of 4 bytes .* byte 1024 of a buffer of 1024",
    "read_before_the_start": "out of bounds: read of 4 bytes .* byte -4 of a buffer of 1024",
    "write_past_the_end": "out of bounds: write .* byte 1024 of a buffer",
    "misaligned_vector": "misaligned read of 16 bytes",
    "misaligned_wide_vector": "misaligned write of 16 bytes",
    "struct_past_the_end": "out of bounds: read of 4 bytes",
    "local_past_the_end": "out of bounds: write .* byte 256 of 256 of local memory",
    "parameter_past_the_end": "out of bounds: read .* of the parameters",
    "write_to_a_parameter": "write to the parameters",
    "write_of_another_block": "race: write .* of another block writes",
    "read_of_another_block": "race: write .* of another block reads",
    "global_race_in_a_block": "race: read .* of this block writes",
    "stale_cached_read": "read-only cache",
    "atomic_past_the_end": "out of bounds: atomic",
    "division_by_zero": "division by zero",
    "shared_past_the_end": "out of bounds: write .* 1024 of shared memory",
    "shared_before_the_start": "out of bounds: write .* -4 of 1024 of shared memory",
    "misaligned_shared": "misaligned write of 8 bytes at shared",
    "uninitialised": "uninitialised read .*block 1",
    "partly_initialised": "uninitialised read of 4 bytes",
    "uninitialised_vector": "uninitialised read of 16 bytes",
    "read_after_write": "race: read .* writes",
    "write_after_read": "race: write .* reads",
    "write_after_write": "race: write .* writes",
    "race_on_a_byte": "race: write of shared byte 0",
    "race_in_a_warp": "race: read",
    "overwrite_in_a_warp": "race: write",
    "syncwarp_across_warps": "race: read",
    "syncwarp_of_other_lanes": "race: read",
    "overwrite_in_a_pair": "race: write",
    "read_beside_atomics": "race: read .* writes",
    "different_barriers": "divergence: other threads wait at the barrier",
    "too_few_at_a_barrier": "deadlock",
    "no_such_barrier": "no barrier 16",
    "barrier_for_part_of_a_warp": "bad or changing count",
    "trap": "trap",
    "endless_loop": "step limit",
    "lane_misses_a_shuffle": "deadlock.* lanes 0xffffffdf of warp 0",
    "mask_without_caller": "divergence: the mask",
    "shuffle_without_caller": "divergence: the mask",
    "lane_exits_before_mma": "divergence: the instruction needs all 32 lanes",
    "wait_leaves_a_copy": "in flight",
    "copy_never_committed": "in flight",
    "barrier_before_the_wait": "race: read",
    "copy_over_a_read": "race: write .* reads",
    "copy_past_the_end": "out of bounds: read of 16 bytes",
    "copy_of_too_much": "source size of 5",
    "misaligned_copy": "misaligned read of 8 bytes",
    "misaligned_matrix": "misaligned read of 16 bytes at shared",
    "uninitialised_matrix": "uninitialised read",
    "matrix_of_other_lanes": "race: read",
}
ROUTINES = numbered(COMPLAINTS)


def run_planted(routine, bug, **options):
    given, out, spare = (aligned(np.arange(size, dtype=np.int32)) for size in (256, 256, 2048))
    arguments = given, out, spare, np.int32([ROUTINES[routine], bug]).tobytes()
    module = compiled("planted", **ROUTINES)
    return out[:64], launch(module, "planted", ([2], 64, 1024), arguments, step_limit=10**6, **options)


@pytest.mark.parametrize("routine", COMPLAINTS)
def test_a_planted_bug_is_traced_to_its_line(routine):
    line = line_number("planted.cu", lambda text: routine in text.rpartition("  // ")[2].split() and "  // " in text)
    with pytest.raises(PtxError, match=rf"{COMPLAINTS[routine]}.*planted\.cu:{line}\b"):
        run_planted(routine, bug=1)


@pytest.mark.parametrize("routine", COMPLAINTS)
def test_its_clean_twin_passes(routine):
    assert np.array_equal(run_planted(routine, bug=0)[0], np.arange(64) ^ 1)


def test_matrix_loads_and_products_are_counted():
    loading, multiplying = (
        run_planted(routine, bug=0, count=True)[1] for routine in ("matrix_of_other_lanes", "lane_exits_before_mma")
    )
    (loads,) = (
        counts for line, counts in loading.by_line().items() if line.startswith("ptx.cuh") and counts.wavefronts
    )
    warps, matrices = 4, 4
    assert loads.wavefronts == loads.ideal_wavefronts == warps * matrices
    assert (loading.mmas, multiplying.mmas) == (0, warps)
