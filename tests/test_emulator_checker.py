"""The checker rests on compiler internals, so each kind of fault is planted to show that it is still found."""

from pathlib import Path

import numpy as np
import pytest

from gpuconv.gpu.plan import Kernel, Launch, Plan
from gpuconv.gpu.program import Program
from tests.emulator.launch import KernelFault
from tests.support.sources import kernels_from

FOLDER = Path(__file__).parent / "emulator" / "planted"
COMPLAINTS = {
    "read_past_the_end": "out of bounds: read of 4 bytes at byte 1024 of 1024 of argument 0",
    "read_before_the_start": "out of bounds: read of 4 bytes at byte -4 of 1024 of argument 0",
    "write_past_the_end": "out of bounds: write .* of argument 1",
    "write_to_an_input": "write to argument 0, which is const",
    "misaligned_vector": "misaligned read of 16 bytes",
    "misaligned_wide_vector": "misaligned write of 32 bytes",
    "struct_past_the_end": "out of bounds: read of 12 bytes",
    "memcpy_past_the_end": "out of bounds: read",
    "register_past_the_end": "out of bounds: index",
    "argument_past_the_end": "out of bounds: read",
    "atomic_past_the_end": "out of bounds: atomic",
    "division_by_zero": "division by zero",
    "shared_past_the_end": "out of bounds: write .* 1024 of shared memory",
    "shared_before_the_start": "out of bounds: write .* -4 of 1024 of shared memory",
    "misaligned_shared": "misaligned write of 8 bytes at shared",
    "uninitialised": "uninitialised read .*block 1",
    "partly_initialised": "uninitialised read of 4 bytes at shared byte 4",
    "uninitialised_vector": "uninitialised read of 16 bytes",
    "read_after_write": "race: read .* writes",
    "write_after_read": "race: write .* reads",
    "write_after_write": "race: write .* writes",
    "race_in_a_warp": "race: read",
    "overwrite_in_a_warp": "race: write",
    "syncwarp_across_warps": "race: read",
    "syncwarp_of_other_lanes": "race: read",
    "overwrite_in_a_pair": "race: write",
    "read_beside_atomics": "race: atomic .* reads",
    "different_barriers": "divergence: __syncthreads waits for thread 32",
    "lane_misses_a_shuffle": "divergence: shuffle waits for thread 5",
    "mask_without_caller": "divergence: the mask",
    "lane_exits_before_mma": "divergence: mma needs all 32 lanes",
    "wait_leaves_a_copy": "in flight",
    "copy_never_committed": "in flight",
    "barrier_before_the_wait": "race: read",
    "copy_over_a_read": "race: write .* reads",
    "copy_past_the_end": "out of bounds: read of 16 bytes",
    "misaligned_copy": "misaligned read of 8 bytes",
    "misaligned_matrix": "misaligned read of 16 bytes at shared",
    "uninitialised_matrix": "uninitialised read",
}
PLANTED = Kernel.of("planted", **{name: number for number, name in enumerate(COMPLAINTS)})


def run_planted(emulator, routine, bug):
    launch = Launch(PLANTED, 2, 64, ("in", "out"), {"routine": PLANTED[routine], "bug": bug}, 0, 1024)
    with kernels_from(FOLDER):
        program = Program(emulator.device, Plan(routine, (launch,)), ["in", "out"])
    out = emulator.device.empty((256,), np.dtype(np.int32))
    program(emulator.put(np.arange(256, dtype=np.int32)), out)
    return emulator.get(out)[:64]


@pytest.mark.parametrize("routine", COMPLAINTS)
def test_a_planted_bug_is_traced_to_its_line(emulator, routine):
    lines = (FOLDER / "planted.cu").read_text().splitlines()
    (line,) = (number for number, text in enumerate(lines, 1) if routine in text.partition("  // ")[2].split())
    with pytest.raises(KernelFault, match=rf"{COMPLAINTS[routine]}.*planted\.cu:{line}\b"):
        run_planted(emulator, routine, bug=1)


@pytest.mark.parametrize("routine", COMPLAINTS)
def test_its_clean_twin_passes(emulator, routine):
    assert np.array_equal(run_planted(emulator, routine, bug=0), np.arange(64) ^ 1)
