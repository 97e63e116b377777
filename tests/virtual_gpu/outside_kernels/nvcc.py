"""Compiles with nvcc, since these libraries need the host's headers."""

import subprocess
from pathlib import Path

from tests.support.disk_cache import cached
from tests.virtual_gpu.executor import Module


def nvcc(text: str, suffix: str, *options: str) -> Path:
    def make(path: Path) -> None:
        path.with_suffix(".cu").write_text(text)
        subprocess.run(["nvcc", "-w", "-std=c++17", *options, path.with_suffix(".cu"), "-o", path], check=True)

    return cached("outside_kernels", (text, options), suffix, make)


def module_of(text: str, *options: str) -> Module:
    return Module(nvcc(text, ".ptx", "-ptx", *options).read_text())
