"""Every PTX wrapper does what the manual says."""

import re

import pytest

from gpuconv.gpu.runtime.source import read
from tests.probes.probes import PROBES
from tests.probes.run import FOLDER, KERNEL, in_hexadecimal, run_probe, wrong_lanes
from tests.support.nvrtc import compile_kernel
from tests.support.sources import kernels_from


@pytest.mark.parametrize("name", PROBES)
def test_a_probe_gives_the_expected_bits(gpu, name, record_property):
    if gpu.runtime.device().arch < PROBES[name].arch:
        pytest.skip(f"needs sm_{PROBES[name].arch}")
    outputs = run_probe(gpu.runtime, name)
    record_property("outputs", in_hexadecimal(outputs))  # the hardware check keeps them, right or wrong
    lanes = wrong_lanes(name, outputs)
    assert not lanes, f"{outputs[lanes]} instead of {PROBES[name].expected[lanes]}"


def test_no_wrapper_lacks_a_probe():
    defined = re.findall(
        r"^(?:__device__ inline [\w ]+ (\w+)\(|GPUCONV_\w+\((\w+),)", read("common/ptx.cuh"), re.MULTILINE
    )
    probed = re.findall(r"ptx::(\w+)", (FOLDER / "probe.cu").read_text())
    assert {function or made for function, made in defined} == {*probed, "pin"}  # which is no instruction


def test_a_wrong_output_is_noticed():
    outputs = PROBES["multiply"].expected.copy()
    outputs[0] *= -1  # the sign of a zero
    assert wrong_lanes("multiply", outputs) == [0]


@pytest.mark.parametrize("arch", [75, 80, 90])
def test_the_probes_compile_to_the_instructions_meant(arch):
    with kernels_from(FOLDER):
        compiled = compile_kernel(KERNEL, arch)
    for instruction in ("LDGSTS", "HMMA.16816.F32.BF16", "HMMA.1688.F32.TF32", "DMMA"):
        assert (instruction in compiled.sass) == (arch >= 80), instruction
    for instruction in ("LDSM.16.M88.4", "LDSM.16.MT88.2", "HMMA.1688.F32 "):
        assert instruction in compiled.sass
    assert ".ftz" not in compiled.ptx
    assert compiled.registers > 0
    assert compiled.spill_bytes == compiled.stack_bytes == 0
