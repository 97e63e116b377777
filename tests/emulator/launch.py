"""Launches a compiled kernel, after the checks that a driver would make and some that it would not."""

import ctypes
import threading
from collections.abc import Sequence
from ctypes import POINTER, Structure, c_char, c_int, c_size_t, c_uint64, c_void_p
from dataclasses import fields
from itertools import count

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tests.emulator import compiler
from tests.emulator.array import DeviceArray
from tests.emulator.counters import Counters, Counts, total

_MAX_BLOCKS, _MAX_THREADS, _MAX_ARGUMENT_BYTES = 2**31 - 1, 1024, 4096
_RUNTIME_LOCK = threading.Lock()  # the runtime's state is global


class KernelFault(RuntimeError):
    """A kernel, or its launch, did something that is wrong on a GPU."""


def _ints(*names: str) -> list[tuple[str, type]]:
    return [(name, c_int) for name in names]


# These mirror include/abi.h and runtime/state.h.
class _Parameter(Structure):
    _fields_ = _ints("size", "is_pointer", "is_writable")


class _Module(Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("entry", "begin", "end")),
        ("parameters", POINTER(_Parameter)),
        *_ints("parameter_count", "max_threads"),
    )


class _Region(Structure):
    _fields_ = (("begin", c_size_t), ("size", c_size_t), ("is_element", c_void_p), *_ints("argument", "is_writable"))


class _Fault(Structure):
    _fields_ = (("message", c_char * 512), ("sites", c_void_p * 2))


class _Launch(Structure):
    _fields_ = (
        ("module", POINTER(_Module)),
        ("arguments", POINTER(c_void_p)),
        ("regions", POINTER(_Region)),
        *_ints("region_count", "blocks", "threads", "shared_bytes", "counting"),
        ("fault", _Fault),
    )


def _element_map(array: np.ndarray) -> np.ndarray | None:
    """Which bytes between an array's bounds belong to it, unless all do."""
    low, high = byte_bounds(array)
    if high - low == array.nbytes:
        return None
    is_element = np.zeros(high - low, bool)
    np.ndarray((*array.shape, array.itemsize), bool, is_element, array.ctypes.data - low, (*array.strides, 1))[:] = True
    return is_element


class CompiledKernel:
    def __init__(self, text: str, name: str, arch: int) -> None:
        self._source, self._name = (text, name, arch), name
        with _RUNTIME_LOCK:
            self._runtime = compiler.runtime()
        self._module = _Module.in_dll(ctypes.CDLL(str(compiler.build(*self._source))), "emulator_module")

    def _locate(self, sites: Sequence[int]) -> list[str]:
        return compiler.source_lines(*self._source, [site - self._module.begin for site in sites])

    def _require(self, condition: bool, complaint: str) -> None:
        if not condition:
            raise KernelFault(f"{self._name}: {complaint}")

    def _encode(self, args: Sequence[object]) -> list[np.ndarray]:
        """The bytes of each argument, as CuPy would pass them."""
        wanted = self._module.parameter_count
        self._require(len(args) == wanted, f"{len(args)} arguments for {wanted} parameters")
        values = []
        for index, (arg, parameter) in enumerate(zip(args, self._module.parameters)):
            if parameter.is_pointer:
                self._require(arg is None or isinstance(arg, DeviceArray), f"argument {index} is not a device array")
                values.append(np.array(0 if arg is None else arg.data.ptr, np.uintp))
            else:
                value = np.array(arg)
                self._require(value.dtype.names is None, f"argument {index} has fields, which slow CuPy's launch")
                fits = value.size == 1 and value.nbytes == parameter.size
                self._require(fits, f"argument {index} has {value.nbytes} bytes, but its parameter {parameter.size}")
                values.append(value)
        self._require(sum(value.nbytes for value in values) <= _MAX_ARGUMENT_BYTES, "the arguments exceed 4 KiB")
        return values

    def _counters(self) -> Counters:
        read_site, counts = self._runtime.emulator_site, (c_uint64 * len(fields(Counts)))()
        read_site.restype = c_void_p
        sites: dict[int, Counts] = {}
        for index in count():
            if not (site := read_site(c_size_t(index), counts)):
                break
            sites[site] = total([sites.get(site, Counts()), Counts(*counts)])
        return Counters(sites, self._locate)

    def run(self, blocks: int, threads: int, args: Sequence[object], shared_bytes: int, counting: bool) -> Counters:
        limit = min(self._module.max_threads, _MAX_THREADS)
        self._require(1 <= blocks <= _MAX_BLOCKS, f"a grid cannot have {blocks} blocks")
        self._require(1 <= threads <= limit, f"{threads} threads, but the launch bounds and the card allow {limit}")
        values = self._encode(args)
        regions, maps = [], []
        for index, arg in enumerate(args):
            if isinstance(arg, DeviceArray) and arg.host.size:
                low, high = byte_bounds(arg.host)
                writable = self._module.parameters[index].is_writable
                maps.append(is_element := _element_map(arg.host) if writable else None)
                pointer = None if is_element is None else is_element.ctypes.data
                regions.append(_Region(low, high - low, pointer, index, writable))
        launch = _Launch(
            ctypes.pointer(self._module),
            (c_void_p * len(values))(*(value.ctypes.data for value in values)),
            (_Region * len(regions))(*regions),
            *(len(regions), blocks, threads, shared_bytes, counting),
        )
        with _RUNTIME_LOCK:
            self._runtime.emulator_run(ctypes.byref(launch))
            counters = self._counters()
        if launch.fault.message:
            places = self._locate([site for site in launch.fault.sites if site])
            raise KernelFault(f"{launch.fault.message.decode()} at {'; the other is at '.join(places)}")
        return counters
