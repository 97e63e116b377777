"""The probes of Hopper's instructions cover every wrapper, and compile to what they are meant to."""

import re

import pytest

from gpuconv.gpu.runtime.source import read
from tests.probes.hopper import PROBES
from tests.probes.run import FOLDER
from tests.support.nvrtc import compile_kernel
from tests.support.sources import kernels_from


def test_no_wrapper_lacks_a_probe():
    text = read("hopper/ptx_hopper.cuh")
    defined = {*re.findall(r"__device__ inline \w+ (\w+)\(", text), "wgmma_f16", "wgmma_bf16"}
    assert defined | {"TensorMap", "Barrier", "pin"} == set(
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
