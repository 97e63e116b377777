"""Compiles this folder's kernels with NVRTC, on top of gpuconv's headers."""

from functools import cache
from pathlib import Path

from gpuconv.gpu.plan import Kernel
from gpuconv.gpu.runtime.source import source
from tests.support.sources import kernels_from
from tests.virtual_gpu.executor import Module
from workloads.nvrtc import compile_text

FOLDER = Path(__file__).parent


@cache
def compiled(name, **constants):
    with kernels_from(FOLDER):
        text = source(Kernel.of(name, **constants))
    return Module(compile_text(text, 90, ["-arch=sm_90a", "-lineinfo"]).ptx)


def numbered(names):
    return {name: number for number, name in enumerate(names)}


def line_number(file, wanted):
    """Of the one line for which wanted(text) holds."""
    (number,) = (number for number, text in enumerate((FOLDER / file).read_text().splitlines(), 1) if wanted(text))
    return number
