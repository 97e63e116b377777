"""Whether CuPy, the driver, NVRTC and a device fit together, and what to install if not.

Nothing here makes a CUDA context, since the process may not have chosen its GPU yet.
"""

import ctypes
from importlib import metadata

import cupy
from numpy.lib import NumpyVersion

from gpuconv.gpu.device import Device
from gpuconv.gpu.runtime.cupy_runtime import OUTDATED, device_of

_OLDEST_ARCH = 53  # the first with float16 comparisons
_OLDEST_OF_CUDA_13 = (7, 5)
_NVRTC_12_FILES = ("libnvrtc.so.12", "nvrtc64_120_0.dll")
_INSUFFICIENT_DRIVER = 35
_USE_CUDA_12 = "uninstall cupy-cuda13x and nvidia-cuda-nvrtc, and install gpuconv's cuda12 extra"


def _major(version: int) -> int:
    return version // 1000


def _back_to_cuda_12() -> str:
    if _major(cupy.cuda.runtime.runtimeGetVersion()) >= 13:
        return _USE_CUDA_12
    return (
        "PyTorch's default build brings that NVRTC, and CuPy prefers it, so install a PyTorch built for CUDA 12, "
        "uninstall nvidia-cuda-nvrtc and nvidia-cuda-runtime, and keep or install gpuconv's cuda12 extra"
    )


def _needs_cuda_12() -> bool:
    devices = map(cupy.cuda.runtime.getDeviceProperties, range(cupy.cuda.runtime.getDeviceCount()))
    oldest = min((device["major"], device["minor"]) for device in devices)
    return _major(cupy.cuda.runtime.driverGetVersion()) < 13 or oldest < _OLDEST_OF_CUDA_13


def _load_nvrtc_12() -> None:
    """CuPy takes the newest NVRTC that is loaded, or if none is, the newest that is installed."""
    for package in metadata.distributions(name="nvidia-cuda-nvrtc-cu12"):
        for file in package.files or ():
            if file.name in _NVRTC_12_FILES:
                ctypes.CDLL(str(file.locate()))
                return


def _driver_fault() -> str | None:
    try:
        if not cupy.cuda.runtime.getDeviceCount():
            return "no NVIDIA GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES"
    except RuntimeError as error:
        if (
            getattr(error, "status", None) == _INSUFFICIENT_DRIVER
            and _major(cupy.cuda.runtime.driverGetVersion()) == 12
        ):
            return f"this CuPy needs a newer driver than one for CUDA 12; update the driver, or {_USE_CUDA_12}"
        return f"CuPy finds no NVIDIA driver or GPU ({error}); install the driver and check that nvidia-smi works"
    return None


def _device_fault(device: Device) -> str | None:
    version, driver = device.nvrtc[0], _major(cupy.cuda.runtime.driverGetVersion())
    supported = cupy.cuda.nvrtc.getSupportedArchs()
    which = f"{device.name} is sm_{device.arch}"
    if device.arch < _OLDEST_ARCH:
        return f"{which}, and the kernels need sm_{_OLDEST_ARCH} or later"
    if device.arch < min(supported):
        return f"{which}, which NVRTC {version} cannot compile for; {_back_to_cuda_12()}"
    if device.arch not in supported:
        return f"{which}, which NVRTC {version}.{device.nvrtc[1]} does not know; install gpuconv's cuda13 extra"
    if version > driver:  # within one major version, any driver loads any NVRTC's machine code
        return (
            f"a driver for CUDA {driver} cannot load what NVRTC {version} compiles; {_back_to_cuda_12()}, "
            "or else update the driver"
        )
    return None


def _compiler_fault(devices: list[Device]) -> str | None:
    from cuda.pathfinder import find_nvidia_header_directory  # CuPy 13 does not install it

    faults = list(map(_device_fault, devices))
    if all(faults):
        return faults[0]
    if find_nvidia_header_directory("cudart") is None:
        return "CuPy finds no CUDA headers, without which it compiles nothing; install gpuconv's cuda12 or cuda13 extra"
    program = cupy.cuda.nvrtc.createProgram("", "empty.cu", [], [])
    try:
        cupy.cuda.nvrtc.compileProgram(program, [])  # NVRTC loads its second library, of built-in functions, only now
    finally:
        cupy.cuda.nvrtc.destroyProgram(program)
    return None


def unavailable_reason() -> str | None:
    """Why no kernel can run, and the fix; None if they can."""
    if NumpyVersion(cupy.__version__) < "14.1.0":
        return OUTDATED.format(cupy.__version__)
    if found := _driver_fault():
        return found
    try:
        if _needs_cuda_12():
            _load_nvrtc_12()
        return _compiler_fault(list(map(device_of, range(cupy.cuda.runtime.getDeviceCount()))))
    except (RuntimeError, OSError, ImportError) as error:
        cause = str(error).partition("\n")[0]
        return f"CuPy cannot run NVRTC, the CUDA compiler ({cause}); install gpuconv's cuda12 or cuda13 extra"
