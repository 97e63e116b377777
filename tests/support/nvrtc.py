"""Compiles a kernel with real NVRTC, as CuPy would for a launch. No GPU is needed.

    compiled = compile_kernel(plan.launches[0].kernel, 90)
    assert compiled.spill_bytes == 0 and "HMMA" in compiled.sass

A test that calls it is skipped where CuPy is not installed.
"""

import json
import os
import re
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pytest

from gpuconv.gpu.plan import Kernel
from gpuconv.gpu.runtime.source import source
from tests.support.disk_cache import cached
from workloads.nvrtc import compile_text


def _disassemble(cubin: Path) -> str:
    folders = [*map(str, Path(sysconfig.get_path("platlib")).glob("nvidia/*/bin")), os.environ["PATH"]]
    program = shutil.which("nvdisasm", path=os.pathsep.join(folders)) or pytest.skip("nvdisasm is not installed")
    return subprocess.run([program, "--print-code", cubin], capture_output=True, text=True, check=True).stdout


@dataclass(frozen=True, repr=False)
class Compiled:
    ptx: str
    cubin: bytes
    log: str

    def _reported(self, pattern: str) -> list[int]:
        return [int(number) for number in re.findall(pattern, self.log)]

    @property
    def registers(self) -> int:
        return max(self._reported(r"Used (\d+) registers"))

    @property
    def spill_bytes(self) -> int:
        return max(self._reported(r"(\d+) bytes spill"))

    @property
    def stack_bytes(self) -> int:
        """Local memory, which an array needs as soon as it is indexed at run time."""
        return max(self._reported(r"(\d+) bytes stack frame"))

    @cached_property
    def sass(self) -> str:
        cubin = cached("nvrtc", self.cubin, ".cubin", lambda path: path.write_bytes(self.cubin))
        return cached("nvrtc", self.cubin, ".sass", lambda path: path.write_text(_disassemble(cubin))).read_text()


def compile_kernel(kernel: Kernel, arch: int) -> Compiled:
    """`arch` is 90 for sm_90."""
    version = pytest.importorskip("cupy").cuda.nvrtc.getVersion()
    text, options = source(kernel), (*kernel.options, "--ptxas-options=-v")

    def make(path: Path) -> None:
        ptx, cubin, log = compile_text(text, arch, options)
        path.write_text(json.dumps([ptx, cubin.hex(), log]))

    ptx, cubin, log = json.loads(cached("nvrtc", (version, arch, options, text), ".json", make).read_text())
    return Compiled(ptx, bytes.fromhex(cubin), log)
