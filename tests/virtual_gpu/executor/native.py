"""Builds src/ on first use, and declares the functions of src/interface.cpp."""

import ctypes
import fcntl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, c_char_p, c_int, c_uint32, c_uint64, c_void_p
from functools import cache
from pathlib import Path

from tests.support.disk_cache import ROOT, cached

MESSAGE_BYTES = 2048

_SOURCES = Path(__file__).with_name("src")
_COMPILER = [
    *("g++", "-std=c++20", "-O2", "-march=native", "-fPIC", "-fvisibility=hidden", "-Wno-psabi"),
    *("-fvect-cost-model=dynamic", "-fno-trapping-math", "-fno-math-errno", "-fno-strict-aliasing"),
    "-ffp-contract=off",  # a product and a sum must round twice, as the PTX says
]
_PARTS = 2  # files are compiled together in so many parts, as the standard headers take longer than most of them


class Launch(ctypes.Structure):
    """As in src/launch.h."""

    _fields_ = (
        *((name, c_uint32 * 3) for name in ("grid", "block")),
        *((name, c_uint32) for name in ("shared_start", "shared_end", "dynamic_shared_bytes", "local_bytes")),
        *((name, c_uint32) for name in ("registers", "arch", "races", "exact", "reverse", "init_fence")),
        ("step_limit", c_uint64),
        ("params", c_char_p),
        ("param_bytes", c_uint64),
        ("buffers", c_void_p),
        ("buffer_count", c_uint64),
        ("counts", c_void_p),
    )


def _compiler(*arguments: str | Path, source: str = "") -> str:
    return subprocess.run([*_COMPILER, *arguments], input=source, stdout=subprocess.PIPE, text=True, check=True).stdout


def _build(path: Path) -> None:
    def compile_part(part: int) -> Path:
        includes = "".join(f'#include "{file}"\n' for file in sorted(_SOURCES.glob("*.cpp"))[part::_PARTS])
        output = path.with_name(f"{part}.o")
        _compiler("-c", "-o", output, "-xc++", "-", source=includes)
        return output

    with ThreadPoolExecutor() as threads:
        _compiler("-shared", "-o", path, *threads.map(compile_part, range(_PARTS)))


@cache
def library() -> ctypes.CDLL:
    macros = _compiler("-dM", "-E", "-xc++", "-")  # these name the compiler's version and the processor's features
    key = _COMPILER, sorted(macros.splitlines()), [file.read_bytes() for file in sorted(_SOURCES.glob("*.[ch]*"))]
    ROOT.mkdir(exist_ok=True)
    with (ROOT / "executor.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # so that parallel workers build it once
        loaded = ctypes.CDLL(str(cached("executor", key, ".so", _build)))
    loaded.decode_kernel.argtypes = c_char_p, c_void_p, c_int, c_void_p, c_int, c_int, c_char_p
    loaded.decode_kernel.restype = c_void_p
    loaded.free_kernel.argtypes = (c_void_p,)
    loaded.run_kernel.argtypes = c_void_p, POINTER(Launch), c_char_p
    return loaded
