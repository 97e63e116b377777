"""Compiles with NVRTC as CuPy would for a launch, but past every cache. Needs no GPU."""

from collections.abc import Sequence
from typing import NamedTuple


class Output(NamedTuple):
    ptx: str
    cubin: bytes
    log: str


def compile_text(text: str, arch: int, options: Sequence[str] = ()) -> Output:
    """`arch` is 90 for sm_90, unless `options` name one. An error carries the compiler's log."""
    from cupy.cuda import nvrtc

    by_cupy = ["--std=c++17", "-ftz=true", "--device-as-default-execution-space"]
    uncached = ["--no-cache"] if nvrtc.getVersion() >= (12, 9) else []
    target = [] if any(option.startswith("-arch") for option in options) else [f"-arch=sm_{arch}"]
    program = nvrtc.createProgram(text, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, [*options, *by_cupy, *target, *uncached])
        # CuPy takes a cubin's last byte for a string's terminator, and drops it.
        return Output(nvrtc.getPTX(program).decode(), nvrtc.getCUBIN(program) + b"\0", nvrtc.getProgramLog(program))
    except nvrtc.NVRTCError as error:
        error.add_note(nvrtc.getProgramLog(program))
        raise
    finally:
        nvrtc.destroyProgram(program)
