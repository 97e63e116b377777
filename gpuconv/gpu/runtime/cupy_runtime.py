"""Real GPUs, through CuPy."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from math import gcd, prod
from typing import Any, NamedTuple

import cupy
import numpy as np

from gpuconv.geometry.boxes import slowest_first
from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.window import Shape
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Kernel
from gpuconv.gpu.runtime.protocol import Lender, LoadedKernel
from gpuconv.gpu.runtime.source import source
from gpuconv.gpu.tensor_map import TensorMap, encode

_SHARED_BYTES_WITHOUT_OPT_IN = 48 << 10
_WIDEST_INTEGER = 8
OUTDATED = "CuPy {} is too old; upgrade it to 14.1 or later"


class _Handle(NamedTuple):
    """A `cudaStream_t`, as CuPy takes one."""

    address: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.address


@lru_cache(maxsize=256)
def _wrapped(address: int, gpu: int) -> Any:
    """Stream 0 is a different one on each GPU, and CuPy notes the current GPU in the object."""
    return cupy.cuda.Stream.from_external(_Handle(address))


def _stream(address: int) -> Any:
    if not hasattr(cupy.cuda.Stream, "from_external"):
        raise ValueError(
            f"gpuconv reads other libraries' GPU arrays through CuPy, but {OUTDATED.format(cupy.__version__)}"
        )
    return _wrapped(address, cupy.cuda.runtime.getDevice())


def _pointer(address: int, size: int, owner: object, gpu: int) -> Any:
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, size, owner, gpu), 0)


class _Borrower(NamedTuple):
    """A CuPy allocator that takes its memory from another library."""

    lend: Lender
    gpu: int

    def __call__(self, size: int) -> Any:
        address, owner = self.lend(size)
        return _pointer(address, size, owner, self.gpu)


def _bind_context() -> None:
    """The driver's functions need a current context, which a new thread lacks."""
    cupy.cuda.runtime.setDevice(cupy.cuda.runtime.getDevice())


def _wait(stream: Any, earlier: Any) -> None:
    # A capturing stream may not wait for work outside its graph, nor hold such work up.
    if _is_capturing(stream) == _is_capturing(earlier):
        stream.wait_event(earlier.record(cupy.cuda.Event(disable_timing=True)))


def _is_capturing(stream: Any) -> bool:
    return bool(stream.ptr and stream.is_capturing())


@lru_cache(maxsize=64)
def device_of(index: int) -> Device:
    found = cupy.cuda.runtime.getDeviceProperties(index)
    return Device(
        name=found["name"].decode(),
        arch=10 * found["major"] + found["minor"],
        sm_count=found["multiProcessorCount"],
        shared_bytes=max(found["sharedMemPerBlockOptin"], found["sharedMemPerBlock"]),
        memory_bytes=found["totalGlobalMem"],
        nvrtc=tuple(cupy.cuda.nvrtc.getVersion()),
    )


@lru_cache(maxsize=1024)
def _compile(kernel: Kernel, index: int) -> Any:
    raw = cupy.RawKernel(source(kernel), kernel.name, options=kernel.options)
    raw.compile()
    return raw


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")


class CupyRuntime:
    """Implements `Runtime`."""

    array_type: type = cupy.ndarray

    def current(self) -> int:
        return cupy.cuda.runtime.getDevice()

    @contextmanager
    def using(self, index: int) -> Iterator[None]:
        previous = self.current()
        # Selecting a GPU makes a context on it, which takes hundreds of megabytes. A thread without a context has
        # chosen no GPU, and goes back to the default one only if the process uses that one anyway.
        goes_back = previous != index and (
            cupy.cuda.driver.ctxGetCurrent() or cupy.get_default_memory_pool().total_bytes()
        )
        cupy.cuda.runtime.setDevice(index)
        try:
            yield
        finally:
            if goes_back:
                cupy.cuda.runtime.setDevice(previous)

    def stream(self) -> int:
        return cupy.cuda.get_current_stream().ptr

    @contextmanager
    def borrowing(self, stream: int, lend: Lender) -> Iterator[None]:
        # Not `with stream`, whose exit forgets a stream that the caller chose with `use()`.
        previous = cupy.cuda.get_current_stream()
        _stream(stream).use()
        try:
            with cupy.cuda.using_allocator(_Borrower(lend, self.current())):
                yield
        finally:
            previous.use()

    @contextmanager
    def joined(self, stream: int) -> Iterator[None]:
        ours, theirs = cupy.cuda.get_current_stream(), _stream(stream)
        _wait(ours, theirs)
        try:
            yield
        finally:
            _wait(theirs, ours)

    def synchronize(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def device(self) -> Device:
        return device_of(self.current())

    def empty(self, shape: Shape, dtype: DType) -> Array:
        return cupy.ndarray(shape, dtype)

    def transient(self, shape: Shape, dtype: DType) -> Array:
        # CuPy's pool would hand this memory out again while a graph still replays into it. A stream-ordered
        # allocation is captured with the launches, so the graph owns it. A lender looks after its own graphs.
        if self.capturing() and not isinstance(cupy.cuda.get_allocator(), _Borrower):
            return cupy.ndarray(shape, dtype, cupy.cuda.malloc_async(prod(shape) * dtype.itemsize))
        return cupy.ndarray(shape, dtype)

    def upload(self, array: np.ndarray) -> Array:
        order, undo = slowest_first(array.strides)
        return cupy.array(array.transpose(order), order="C").transpose(undo)

    def download(self, array: Array) -> np.ndarray:
        order, undo = slowest_first(array.strides)
        source = array.transpose(order)
        with self.using(array.data.device_id):
            if not source.flags.c_contiguous:  # CuPy's own gathering takes every element to be aligned
                gaps, source = source, cupy.ndarray(source.shape, source.dtype, cupy.cuda.alloc(source.nbytes))
                self.copy(source, gaps)
            return source.get().transpose(undo)

    def from_dlpack(self, source: Any) -> Array:
        return cupy.from_dlpack(source)

    def gpu_at(self, address: int) -> int | None:
        found = cupy.cuda.runtime.pointerGetAttributes(address)
        return None if found.type == cupy.cuda.runtime.memoryTypeUnregistered else found.device

    def view_at(
        self, address: int, gpu: int, owner: object, shape: Shape, dtype: DType, strides: Shape | None
    ) -> Array:
        return cupy.ndarray(shape, dtype, _pointer(address, prod(shape) * dtype.itemsize, owner, gpu), strides)

    def copy(self, destination: Array, source: Array) -> None:
        order = slowest_first(destination.strides)[0]  # arrays laid out alike are then one memcpy
        offsets = (destination.data.ptr, source.data.ptr, *destination.strides, *source.strides)
        word = np.dtype(f"u{gcd(_WIDEST_INTEGER, source.dtype.itemsize, *offsets)}")
        cupy.copyto(*(array.transpose(order)[..., None].view(word) for array in (destination, source)))

    def extremes(self, array: Array) -> tuple[int, int] | None:
        if self.capturing():
            return None
        least, greatest = cupy.stack([array.min(), array.max()]).tolist()
        return least, greatest

    def capturing(self) -> bool:
        return _is_capturing(cupy.cuda.get_current_stream())

    def load(self, kernel: Kernel, shared_bytes: int) -> LoadedKernel:
        _bind_context()
        raw = _compile(kernel, self.current())
        if shared_bytes > _SHARED_BYTES_WITHOUT_OPT_IN:
            # The device's limit rather than this launch's need, which another launch of the kernel may exceed.
            raw.max_dynamic_shared_size_bytes = self.device().shared_bytes
        return raw

    def tensor_map(self, wanted: TensorMap, address: int) -> np.void:
        _bind_context()
        return encode(_driver(), wanted, address)

    def seconds(self, work: Callable[[], object]) -> float:
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        work()
        end.record()
        end.synchronize()
        return cupy.cuda.get_elapsed_time(start, end) / 1e3
