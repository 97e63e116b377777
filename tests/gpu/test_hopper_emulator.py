"""The emulator's Hopper instructions: what they give, what they refuse, and the faults that they find."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gpuconv.gpu.plan import Kernel, Launch, Plan
from gpuconv.gpu.program import Program
from gpuconv.gpu.source import read
from gpuconv.gpu.tensor_map import Element, Positions, TensorMap
from tests.emulator.launch import KernelFault
from tests.probes.hopper import PROBES
from tests.probes.run import FOLDER
from tests.support.nvrtc import compile_kernel
from tests.support.sources import kernels_from

PLANTED = Path(__file__).parents[1] / "emulator" / "planted"
# What the checker must say, and a part of the line that it must name first.
FAULTS = {
    "arrival_missing": ("deadlock: waiting for 1 more arrivals", "wait_for_phase(empty"),
    "too_many_bytes_expected": ("deadlock: waiting for 16 more bytes", "wait_for_phase(full"),
    "too_few_bytes_expected": ("wrong byte count: copies bring 16 more", "load_box"),
    "too_many_registers": ("deadlock: waiting for .* more registers", "grow_registers<248>"),
    "barrier_used_early": ("may not be initialised", "wait_for_phase(full"),
    "unpublished_barrier": ("not been published", "load_box"),
    "misaligned_stage": ("misaligned tensor copy", "load_box"),
    "stage_not_awaited_full": ("wgmma read of shared byte .* before the barrier", "wgmma_f16"),
    "wrong_parity": ("deadlock", "wait_for_phase(empty"),
    "stage_not_awaited_empty": ("overwrite of shared byte .* before the barrier", "load_box"),
    "released_before_the_wait": ("race: overwrite .* may still read", "load_box"),
    "wait_leaves_a_product": ("race: overwrite .* may still read", "load_box"),
    "released_before_a_read": ("race: overwrite .* may still read", "load_box"),
    "sums_read_early": ("read of a register that a wgmma may still use", "sums_read_early"),
    "sums_written_early": ("write of a register that a wgmma may still use", "sums_written_early"),
    "no_fence": ("no wgmma.fence", "wgmma_f16"),
    "descriptor_past_the_tile": ("wgmma reads shared byte .* no tensor copy", "wgmma_f16"),
    "warp_skips_a_product": ("divergence: warp 7", "wgmma_f16"),
    "copy_left_behind": ("ends without waiting for a tensor copy", "load_box"),
}
TILED = TensorMap("in", 0, Element.bits16, (64, 1, 192), (128, 128), 64, 64, 128)
MATRICES = np.random.default_rng(0).integers(0, 3, (3, 64, 64)).astype(np.float16)


def run_planted(emulator, bug, wanted=TILED):
    kernel = Kernel.of("planted_pipeline", **{name: number for number, name in enumerate(FAULTS)})
    launch = Launch(kernel, 2, 256, ("in", "out"), {"bug": kernel[bug] if bug else -1}, 0, 11 << 10, (wanted,))
    with kernels_from(PLANTED):
        program = Program(emulator.device, Plan("planted", (launch,)), launch.buffers)
    out = emulator.device.empty((128, 16), np.dtype(np.float32))
    program(emulator.put(MATRICES), out)
    return emulator.get(out)


def test_the_clean_pipeline_passes(emulator):
    sums = np.einsum("smk,snk->mn", MATRICES[:, :, :16], MATRICES[:, :32, :16], dtype=np.float32)
    assert np.array_equal(np.sort(run_planted(emulator, None), None), np.sort(sums, None))


@pytest.mark.parametrize("bug", FAULTS)
def test_a_planted_bug_is_traced_to_its_line(emulator, bug):
    complaint, code = FAULTS[bug]
    with pytest.raises(KernelFault, match=complaint) as fault:
        run_planted(emulator, bug)
    line = int(re.search(r"planted_pipeline\.cu:(\d+)", str(fault.value))[1])
    assert code in (PLANTED / "planted_pipeline.cu").read_text().splitlines()[line - 1]


def test_a_map_that_overhangs_its_array_is_found(emulator):
    with pytest.raises(KernelFault, match="out of bounds: read of 128 bytes"):
        run_planted(emulator, None, replace(TILED, offset=128))


def im2col(rank, lower=0, upper=0, step=1, **changes):
    sizes, axes = (64, *[40000] * (rank - 2), 1), rank - 2
    sizes = sizes if rank < 5 else (64, 40, 40, 40, 1)
    strides = tuple(int(2 * np.prod(sizes[:axis])) for axis in range(1, rank))
    positions = Positions((lower,) * axes, (upper,) * axes, (step,) * axes)
    return replace(TILED, sizes=sizes, strides=strides, positions=positions, **changes)


LIMITS = {  # a map on the limit, and one past it
    "address": (replace(TILED, offset=16), replace(TILED, offset=8)),
    "rank": tuple(replace(TILED, sizes=(64, *[1] * n), strides=(128,) * n) for n in (4, 5)),
    "empty axis": (replace(TILED, sizes=(64, 1, 1)), replace(TILED, sizes=(64, 1, 0))),
    "long axis": tuple(replace(TILED, sizes=(64, 1, 2**32 + more)) for more in (0, 1)),
    "stride alignment": tuple(replace(TILED, strides=(128, stride)) for stride in (144, 136)),
    "long stride": tuple(replace(TILED, strides=(128, 2**40 - less)) for less in (16, 0)),
    "overlapping axes": (TILED, replace(TILED, strides=(128, 112))),
    "box lines": (replace(TILED, lines=256), replace(TILED, lines=257)),
    "box channels": tuple(replace(TILED, channels=count, swizzle=0) for count in (256, 264)),
    "line alignment": (replace(TILED, channels=8), replace(TILED, channels=4)),
    "line within the swizzle": tuple(replace(TILED, channels=count, swizzle=64) for count in (32, 40)),
    "im2col rank": (im2col(3), im2col(2)),
    "pixels": (im2col(3, lines=1024), im2col(3, lines=1025)),
    "pixel channels": tuple(im2col(3, channels=count, swizzle=0) for count in (256, 264)),
    "step": (im2col(3, step=8), im2col(3, step=9)),
    "empty bounding box": (im2col(3, 20000, -19999), im2col(3, 20000, -20000)),
    **{f"lower corner {n}": (im2col(n, -end), im2col(n, -end - 1)) for n, end in ((3, 32768), (4, 128), (5, 16))},
    **{f"upper corner {n}": (im2col(n, 0, end - 1), im2col(n, 0, end)) for n, end in ((3, 32768), (4, 128), (5, 16))},
}


@pytest.mark.parametrize("limit", LIMITS)
def test_the_encoder_keeps_the_drivers_limits(emulator, limit):
    allowed, refused = LIMITS[limit]
    assert emulator.device.tensor_map(allowed, 1 << 20).nbytes == 128
    with pytest.raises(RuntimeError, match="refused"):
        emulator.device.tensor_map(refused, 1 << 20)


def test_only_a_small_array_loses_the_drivers_wrong_flag(emulator):
    maps = (emulator.device.tensor_map(replace(TILED, sizes=(64, 1, lines)), 0) for lines in (1023, 1024))
    assert [np.frombuffer(encoded, np.uint64)[1] >> 21 & 1 for encoded in maps] == [0, 1]


def test_no_wrapper_lacks_a_probe():
    text = read("ptx_hopper.cuh")
    defined = {*re.findall(r"__device__ inline \w+ (\w+)\(", text), "wgmma_f16", "wgmma_bf16"}
    assert defined | {"TensorMap", "Barrier"} == set(
        re.findall(r"ptx::(\w+)", (FOLDER / "hopper_probe.cu").read_text())
    )
    assert {probe.kernel["N"] for probe in PROBES.values()} == {0, *map(int, re.findall(r"WGMMAS\((\d+)", text))}


@pytest.mark.parametrize("name", PROBES)
def test_a_probe_compiles_to_the_instructions_meant(name):
    kernel = PROBES[name].kernel
    with kernels_from(FOLDER):
        compiled = compile_kernel(kernel, 90)
    assert f"tensor.{kernel['RANK']}d.shared::cluster.global.{'im2col' if kernel['IM2COL'] else 'tile'}" in compiled.ptx
    assert (f"m64n{kernel['N']}k" in compiled.ptx) == (kernel["N"] > 0)
    assert (compiled.registers, compiled.spill_bytes) == (168, 0)  # with fewer, setmaxnreg would wait for ever
    assert "C75" not in compiled.log
