"""Has the real NVRTC stop at PTX, with line numbers, and hands that to CuPy when it asks for machine code."""

from ctypes import addressof, c_char_p

from cuda.bindings import cynvrtc

from tests.virtual_gpu.cuda.callbacks import exported

TABLE = cynvrtc.__pyx_capi__
_real = {
    name: exported(TABLE, f"nvrtc{name}")
    for name in ("CompileProgram", "GetCUBIN", "GetCUBINSize", "GetPTX", "GetPTXSize")
}
_assembled: set[int] = set()  # the programs that yield real machine code


def nvrtcCompileProgram(program: int, count: int, given: int) -> int:
    options = list((c_char_p * count).from_address(given)) if count else []
    _assembled.discard(program)
    if any(option.startswith(b"--ptxas-options") for option in options):  # the caller wants to see ptxas's work
        _assembled.add(program)
    else:
        options.append(b"-lineinfo")
        # Skipping ptxas saves a quarter of the time. Which of two architectures counts is left for NVRTC to say.
        if sum(option.startswith(b"-arch=") for option in options) == 1:
            options = [option.replace(b"-arch=sm_", b"-arch=compute_") for option in options]
    changed = (c_char_p * len(options))(*options)
    return _real["CompileProgram"](program, len(options), addressof(changed))


def nvrtcGetCUBINSize(program: int, out: int) -> int:
    return _real["GetCUBINSize" if program in _assembled else "GetPTXSize"](program, out)


def nvrtcGetCUBIN(program: int, out: int) -> int:
    return _real["GetCUBIN" if program in _assembled else "GetPTX"](program, out)
