"""The GPUs on show, and which of them each thread has chosen."""

import os
import threading
from ctypes import memset

from cuda import bindings
from cuda.bindings import runtime

from tests.virtual_gpu import VARIABLE
from tests.virtual_gpu.cards import CARDS, Specification
from tests.virtual_gpu.cuda.abi import put_address, put_int, require


def _visible(names: list[str]) -> list[str]:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return names if listed is None else [names[int(index)] for index in listed.split(",") if index.isdigit()]


NAMES = _visible(os.environ[VARIABLE].split(","))
_MAJOR, _MINOR = map(int, bindings.__version__.split(".")[:2])
VERSION = 1000 * _MAJOR + 10 * _MINOR
_ATTRIBUTES = {
    int(value): name.removeprefix("cudaDevAttr") for name, value in runtime.cudaDeviceAttr.__members__.items()
}


class _Thread(threading.local):
    gpu = 0
    has_context = False  # the runtime binds one when it needs it, and the driver never does


thread = _Thread()
contexts: set[int] = set()  # the GPUs on which this process has made one


def runtime_gpu() -> int:
    thread.has_context = True
    contexts.add(thread.gpu)
    return thread.gpu


def driver_gpu() -> int:
    require(thread.has_context, "DeviceUninitialized", "this thread has no current context")
    return thread.gpu


def card(gpu: int) -> Specification:
    require(0 <= gpu < len(NAMES), "InvalidDevice", f"there is no GPU {gpu}")
    return CARDS[NAMES[gpu]]


def cudaGetDeviceCount(out: int) -> None:
    require(NAMES, "NoDevice", "no GPU is visible")
    put_int(out, len(NAMES))


def cudaGetDevice(out: int) -> None:
    put_int(out, thread.gpu)


def cudaSetDevice(gpu: int) -> None:
    card(gpu)
    thread.gpu = gpu
    runtime_gpu()  # since CUDA 12


def cuCtxGetCurrent(out: int) -> None:
    put_address(out, (thread.gpu + 1) * thread.has_context)


def cuDevicePrimaryCtxGetState(gpu: int, flags: int, active: int) -> None:
    put_int(flags, 0)
    put_int(active, gpu in contexts)


def cudaRuntimeGetVersion(out: int) -> None:
    put_int(out, VERSION)


cudaDriverGetVersion = cuDriverGetVersion = cudaRuntimeGetVersion


def cudaDeviceCanAccessPeer(out: int, gpu: int, peer: int) -> None:
    put_int(out, 0)


def cudaDeviceGetAttribute(out: int, attribute: int, gpu: int) -> None:
    found = card(gpu)
    values = {
        "ComputeCapabilityMajor": found.arch // 10,
        "ComputeCapabilityMinor": found.arch % 10,
        "MultiProcessorCount": found.multiprocessors,
        "MaxSharedMemoryPerBlock": 48 << 10,
        "MaxSharedMemoryPerBlockOptin": found.shared_kib << 10,
        "MaxThreadsPerBlock": 1024,
        "WarpSize": 32,
        "MemoryPoolsSupported": 1,
    }
    put_int(out, values.get(_ATTRIBUTES.get(attribute, ""), 0))


def cudaGetDeviceProperties(out: int, gpu: int) -> None:
    found, properties = card(gpu), runtime.cudaDeviceProp(out)
    memset(out, 0, 1000)  # the struct is a little longer, in CUDA 12 and 13
    properties.name = f"Virtual {NAMES[gpu]}".encode().ljust(256, b"\0")
    properties.major, properties.minor = divmod(found.arch, 10)
    properties.multiProcessorCount, properties.totalGlobalMem = found.multiprocessors, found.memory_gib << 30
    properties.sharedMemPerBlock, properties.sharedMemPerBlockOptin = 48 << 10, found.shared_kib << 10
