"""Real GPUs, through CuPy."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, lru_cache
from math import prod
from typing import Any

import cupy
import numpy as np

from gpuconv.geometry.boxes import slowest_first
from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.window import Shape
from gpuconv.gpu.card import Card
from gpuconv.gpu.device import LoadedKernel
from gpuconv.gpu.plan import Kernel
from gpuconv.gpu.source import source
from gpuconv.gpu.tensor_map import TensorMap, encode

_SHARED_BYTES_WITHOUT_OPT_IN = 48 << 10
_OLDEST_ARCH = 53  # the first with float16 comparisons


def obstacle() -> str | None:
    """Why no kernel can run, and the fix; None if they can."""
    if int(cupy.__version__.split(".")[0]) < 14:
        return f"CuPy {cupy.__version__} is too old; upgrade it to 14 or later"
    try:
        if not cupy.cuda.runtime.getDeviceCount():
            return "no NVIDIA GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES"
    except RuntimeError as error:
        return f"CuPy finds no NVIDIA driver or GPU ({error}); install the driver and check that nvidia-smi works"
    try:
        supported = [arch for arch in cupy.cuda.nvrtc.getSupportedArchs() if arch >= _OLDEST_ARCH]
    except (RuntimeError, OSError, ImportError):
        return "CuPy cannot load NVRTC, the CUDA compiler; install gpuconv's cuda12 or cuda13 extra"
    cards = list(map(_card, range(cupy.cuda.runtime.getDeviceCount())))
    if not any(card.arch in supported for card in cards):
        return (
            f"{cards[0].name} is sm_{cards[0].arch}, but with this NVRTC the kernels compile for sm_{min(supported)} "
            f"to sm_{max(supported)}; gpuconv's cuda12 extra covers older cards, and cuda13 the newest"
        )
    return None


def _wait(stream: Any, earlier: Any) -> None:
    # A capturing stream may not wait for work outside its graph, nor hold such work up.
    if stream.ptr != earlier.ptr and _is_capturing(stream) == _is_capturing(earlier):
        stream.wait_event(earlier.record(cupy.cuda.Event(disable_timing=True)))


def _is_capturing(stream: Any) -> bool:
    return bool(stream.ptr and stream.is_capturing())


@lru_cache(maxsize=64)
def _card(index: int) -> Card:
    found = cupy.cuda.runtime.getDeviceProperties(index)
    return Card(
        name=found["name"].decode(),
        arch=10 * found["major"] + found["minor"],
        multiprocessors=found["multiProcessorCount"],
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


class CupyDevice:
    """Implements `Device`."""

    array_type: type = cupy.ndarray

    def current(self) -> int:
        return cupy.cuda.runtime.getDevice()

    def using(self, index: int) -> AbstractContextManager[Any]:
        return cupy.cuda.Device(index)

    @contextmanager
    def on_stream(self, stream: Any) -> Iterator[Any]:
        # Not `with stream`, whose exit forgets a stream that the caller chose with `use()`.
        previous = cupy.cuda.get_current_stream()
        cupy.cuda.Stream.from_external(stream).use()
        try:
            yield previous
        finally:
            previous.use()

    @contextmanager
    def joined(self, stream: Any) -> Iterator[None]:
        ours, theirs = cupy.cuda.get_current_stream(), cupy.cuda.Stream.from_external(stream)
        _wait(ours, theirs)
        try:
            yield
        finally:
            _wait(theirs, ours)

    def synchronize(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def card(self) -> Card:
        return _card(self.current())

    def empty(self, shape: Shape, dtype: DType) -> Array:
        return cupy.ndarray(shape, dtype)

    def transient(self, shape: Shape, dtype: DType) -> Array:
        # The pool would hand this memory out again while a graph still replays into it. A stream-ordered
        # allocation is captured with the launches, so the graph owns it.
        memory = cupy.cuda.malloc_async(prod(shape) * dtype.itemsize) if self.capturing() else None
        return cupy.ndarray(shape, dtype, memory)

    def upload(self, array: np.ndarray) -> Array:
        order, undo = slowest_first(array.strides)
        return cupy.array(array.transpose(order), order="C").transpose(undo)

    def download(self, array: Array) -> np.ndarray:
        order, undo = slowest_first(array.strides)
        with array.device:
            return array.transpose(order).get().transpose(undo)

    def from_dlpack(self, source: Any) -> Array:
        return cupy.from_dlpack(source)

    def copy(self, destination: Array, source: Array) -> None:
        order = slowest_first(destination.strides)[0]  # arrays laid out alike are then one memcpy
        cupy.copyto(*(array.transpose(order)[..., None].view(np.uint8) for array in (destination, source)))

    def extremes(self, array: Array) -> tuple[int, int] | None:
        if self.capturing():
            return None
        least, greatest = cupy.stack([array.min(), array.max()]).tolist()
        return least, greatest

    def capturing(self) -> bool:
        return _is_capturing(cupy.cuda.get_current_stream())

    def load(self, kernel: Kernel, shared_bytes: int) -> LoadedKernel:
        raw = _compile(kernel, self.current())
        if shared_bytes > _SHARED_BYTES_WITHOUT_OPT_IN:
            # The card's limit rather than this launch's need, which another launch of the kernel may exceed.
            raw.max_dynamic_shared_size_bytes = self.card().shared_bytes
        return raw

    def tensor_map(self, wanted: TensorMap, address: int) -> np.void:
        cupy.cuda.runtime.setDevice(self.current())  # gives a new thread the context that the driver needs
        return encode(_driver(), wanted, address)

    def seconds(self, work: Callable[[], object]) -> float:
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        work()
        end.record()
        end.synchronize()
        return cupy.cuda.get_elapsed_time(start, end) / 1e3
