"""Builds the runtime and the kernels with g++, and traces their code back to source lines."""

import ctypes
import platform
import re
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from tests.support.disk_cache import cached

_HERE = Path(__file__).parent
_COMMON = (
    *("-std=c++17", "-shared", "-fPIC", "-pipe", "-fvisibility=hidden", "-fno-plt", "-fno-use-linker-plugin"),
    *("-fno-strict-aliasing", "-fwrapv", "-ffp-contract=off", "-fno-exceptions", "-fno-math-errno"),
    *(("-mavx2", "-mfma", "-mf16c") if platform.machine() == "x86_64" else ()),
)
# The sanitizers only insert calls; the runtime answers them. Splitting structs would hide a vector's alignment.
_KERNEL = (
    *("-O1", "-nostdlib", "-fno-tree-sra", "-fno-asynchronous-unwind-tables", "-w"),
    *("-fsanitize=thread,integer-divide-by-zero,bounds-strict", "-fno-sanitize-recover=all"),
    "-ftemplate-depth=100",  # NVRTC has a limit too, near 200
    "--param=tsan-instrument-func-entry-exit=0",
)
_RUNTIME = ("-O3", "-Wl,-soname,libgpuconv_emulator.so")


class CompileError(RuntimeError):
    """g++ refused a kernel."""


def _run(*command: str | Path, text: str = "") -> str:
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    if done.returncode:
        raise CompileError(done.stderr[:6000])
    return done.stdout


@cache
def _fingerprint(folder: str) -> str:
    """All that a build depends on, apart from its flags and a kernel's text."""
    return _run("g++", "--version") + "".join(path.read_text() for path in sorted((_HERE / folder).iterdir()))


@cache
def _runtime_path() -> Path:
    flags = (*_COMMON, *_RUNTIME)
    key = (*map(_fingerprint, ("include", "hopper", "runtime")), flags)
    return cached("emulator", key, ".so", lambda path: _run("g++", *flags, _HERE / "runtime/runtime.cpp", "-o", path))


@cache
def runtime() -> ctypes.CDLL:
    return ctypes.CDLL(str(_runtime_path()))


def build(text: str, name: str, arch: int, *flags: str) -> Path:
    """A library whose `emulator_module` describes the kernel `name`. It loads only after `runtime()`."""
    flags = (*_COMMON, *_KERNEL, f"-D__CUDA_ARCH__={arch}0", f"-DEMULATED_KERNEL={name}", *flags)
    whole = f'#include "ptx.h"\n{text}\n#include "entry.h"\n'
    headers = _fingerprint("include")
    if "GPUCONV_PTX_HOPPER_CUH" in text:
        whole, headers = f'#include "../hopper/ptx_hopper.h"\n{whole}', headers + _fingerprint("hopper")

    def make(path: Path) -> None:
        inputs = ("-iquote", _HERE / "include", "-xc++", "-", "-xnone", _runtime_path(), "-lgcc")
        _run("g++", *flags, *inputs, "-o", path, text=whole)

    return cached("emulator", (headers, flags, whole), ".so", make)


def source_lines(text: str, name: str, arch: int, returns: Sequence[int]) -> list[str]:
    """For each return address, as an offset in the library, a place such as "vector.cuh:18 < direct.cu:40"."""
    # Line tables cost time and do not change the code, so they are made only when they are wanted.
    library = build(text, name, arch, "-g1")
    listing = _run("addr2line", "-a", "-i", "-s", "-e", library, text="".join(f"{at - 1:#x}\n" for at in returns))
    chains = re.split(r"^0x\w+$", listing, flags=re.MULTILINE)[1:]
    return [" < ".join(re.findall(r"^\w+\.cuh?:\d+", chain, re.MULTILINE)) for chain in chains]
