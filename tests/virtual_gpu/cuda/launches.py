"""Modules and launches. A module's image is PTX, which the executor runs with all its checks on."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_uint64, string_at
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod

from tests.virtual_gpu import executor
from tests.virtual_gpu.cuda.abi import Refusal, destroy, find, put_handle, put_int, require
from tests.virtual_gpu.cuda.devices import card, driver_gpu
from tests.virtual_gpu.cuda.memory import reachable
from tests.virtual_gpu.cuda.streams import stream_of

_MAX_THREADS, _STATIC_SHARED, _MAX_DYNAMIC_SHARED = 0, 1, 8
_VARIABLE = r"(?:\.align (\d+) )?\.[a-z]+(\d+)(?: \.ptr(?: \.\w+)*(?: \d+)?)? \w+(?:\[(\d+)\])?"
_counted: list | None = None


@contextmanager
def counting() -> Iterator[list]:
    """Collects the executor's `Counters` for each launch that is made in the block, once it has run."""
    global _counted
    _counted = []
    try:
        yield _counted
    finally:
        _counted = None


@dataclass
class Module:
    gpu: int
    ptx: str

    @cached_property
    def executable(self) -> executor.Module:
        return executor.Module(self.ptx)


@dataclass
class Function:
    module: Module
    name: str
    sizes: list[int]
    attributes: dict[int, int]


def _run(function: Function, shape: Sequence, params: list[bytes], counted: list | None) -> None:
    """`shape` is the grid, the block and the bytes of shared memory."""
    options = {"regions": reachable(function.module.gpu), "races": True, "exact": True, "count": counted is not None}
    try:
        counters = function.module.executable.launch(function.name, *shape, params, **options)
    except executor.PtxError as error:
        raise Refusal("LaunchFailure", str(error)) from None
    if counted is not None:
        counted.append(counters)


def cuModuleLoadData(out: int, image: int) -> None:
    gpu, ptx = driver_gpu(), string_at(image).decode(errors="replace")
    if not (target := re.search(r"^\.target sm_(\d+)(a?)", ptx, re.MULTILINE)):
        raise Refusal("InvalidKernelImage", "the stand-in loads only PTX")
    fits = int(target[1]) == card(gpu).arch or (int(target[1]) < card(gpu).arch and not target[2])
    require(fits, "NoKernelImageForDevice", f"{target[0]} does not run on sm_{card(gpu).arch}")
    put_handle(out, Module(gpu, ptx))


cuModuleUnload = destroy


def cuModuleGetFunction(out: int, handle: int, name_address: int) -> None:
    module, name = find(handle, Module), string_at(name_address).decode()
    require(module.gpu == driver_gpu(), "InvalidResourceHandle", "the module belongs to another context")
    if not (entry := re.search(rf"\.entry {re.escape(name)}\((.*?)\)(.*?)^\{{(.*?)^\}}", module.ptx, re.S | re.M)):
        raise Refusal("SymbolNotFound", f"no kernel is called {name}")
    sizes = [int(bits) // 8 * int(n or 1) for _, bits, n in re.findall(rf"\.param {_VARIABLE}", entry[1])]
    require(sum(sizes) <= 4096, "InvalidValue", f"{name} has more than 4 KB of parameters")
    static = sum(int(bits) // 8 * int(n or 1) for _, bits, n in re.findall(rf"\.shared {_VARIABLE};", entry[3]))
    bound = re.search(r"\.maxntid ([\d, ]+)", entry[2])
    threads = prod(map(int, bound[1].split(","))) if bound else 1024
    attributes = {_MAX_THREADS: threads, _STATIC_SHARED: static, _MAX_DYNAMIC_SHARED: (48 << 10) - static}
    put_handle(out, Function(module, name, sizes, attributes))


def cuFuncGetAttribute(out: int, attribute: int, handle: int) -> None:
    driver_gpu()
    put_int(out, find(handle, Function).attributes.get(attribute, 0))


def cuFuncSetAttribute(handle: int, attribute: int, value: int) -> None:
    driver_gpu()
    function = find(handle, Function)
    most = (card(function.module.gpu).shared_kib << 10) - function.attributes[_STATIC_SHARED]
    require(attribute != _MAX_DYNAMIC_SHARED or 0 <= value <= most, "InvalidValue", f"at most {most} shared bytes")
    function.attributes[attribute] = value


def cuLaunchKernel(handle: int, *arguments: int) -> None:
    grid, block, (shared, stream_handle, pointers, _) = arguments[:3], arguments[3:6], arguments[6:]
    gpu, function, stream = driver_gpu(), find(handle, Function), stream_of(stream_handle)
    require(gpu == function.module.gpu == stream.gpu, "InvalidResourceHandle", "kernel, stream and context differ")
    limits = zip((*grid, *block), (2**31 - 1, 65535, 65535, 1024, 1024, 64))
    fits = all(0 < size <= most for size, most in limits) and prod(block) <= function.attributes[_MAX_THREADS]
    require(fits, "InvalidValue", f"{function.name} cannot have grid {grid} and block {block}")
    require(shared <= function.attributes[_MAX_DYNAMIC_SHARED], "InvalidValue", f"no opt-in to {shared} shared bytes")
    params = list(map(string_at, (c_uint64 * len(function.sizes)).from_address(pointers), function.sizes))
    stream.add(partial(_run, function, (grid, block, shared), params, _counted))
