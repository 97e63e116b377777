"""gpuconv's `Device`, on the CPU."""

import threading
import time
from contextlib import contextmanager
from functools import cache

import numpy as np

from gpuconv.gpu.device import Card
from gpuconv.gpu.plan import Kernel
from gpuconv.gpu.runtime.source import source
from gpuconv.gpu.tensor_map import TensorMap, encode
from tests.emulator import compiler
from tests.emulator.array import DeviceArray, poisoned
from tests.emulator.counters import Counters
from tests.emulator.launch import CompiledKernel, KernelFault

_SHARED_BYTES_WITHOUT_OPT_IN = 48 << 10
_compiled = cache(CompiledKernel)


def _dense_copy(array: np.ndarray) -> np.ndarray:
    """In native byte order, with the axes in the same order in memory."""
    order = sorted(range(array.ndim), key=lambda axis: -(abs(array.strides[axis]) or np.inf))
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    copy = poisoned(array.transpose(order).shape, dtype).transpose(np.argsort(order))
    copy[...] = array
    return copy


class EmulatedDevice:
    """Two GPUs, 0 and 1, of one kind. Tests may set these attributes:

    `allocations_left`: how many more allocations succeed before each raises MemoryError; None for no limit.
    `is_capturing`: pretend that a graph is being captured, so that host-device copies raise.
    `counting`: append every launch's `Counters` to `counters`, which slows it down.
    """

    array_type: type = DeviceArray
    gpus = 2

    def __init__(self, card: Card) -> None:
        self._card = card
        self._thread = threading.local()
        self.allocations_left: int | None = None
        self.is_capturing = False
        self.counting = False
        self.counters: list[Counters] = []

    def current(self) -> int:
        return getattr(self._thread, "gpu", 0)

    @contextmanager
    def using(self, index):
        if not 0 <= index < self.gpus:
            raise RuntimeError(f"there is no GPU {index}")
        previous, self._thread.gpu = self.current(), index
        try:
            yield
        finally:
            self._thread.gpu = previous

    def card(self) -> Card:
        return self._card

    def _allocated(self, host: np.ndarray) -> DeviceArray:
        if self.allocations_left == 0 or host.nbytes > self._card.memory_bytes:
            raise MemoryError(f"the emulated GPU is out of memory for {host.nbytes} bytes")
        if self.allocations_left:
            self.allocations_left -= 1
        return DeviceArray(host, self.current())

    def empty(self, shape, dtype) -> DeviceArray:
        return self._allocated(poisoned(shape, dtype))

    def transient(self, shape, dtype) -> DeviceArray:
        return self._allocated(poisoned(shape, dtype))

    def _refuse_if_capturing(self) -> None:
        if self.is_capturing:
            raise RuntimeError("host-device copies cannot be captured in a graph")

    def upload(self, array: np.ndarray) -> DeviceArray:
        self._refuse_if_capturing()
        return self._allocated(_dense_copy(array))

    def download(self, array: DeviceArray) -> np.ndarray:
        self._refuse_if_capturing()
        return _dense_copy(array.host)

    def copy(self, destination: DeviceArray, source: DeviceArray) -> None:
        if (destination.shape, destination.dtype) != (source.shape, source.dtype):
            raise ValueError(f"cannot copy {source} to {destination}")
        destination.host[...] = source.host

    def extremes(self, array: DeviceArray) -> tuple[int, int] | None:
        return None if self.is_capturing else (int(array.host.min()), int(array.host.max()))

    def capturing(self) -> bool:
        return self.is_capturing

    def load(self, kernel: Kernel, shared_bytes: int):
        compiled, gpu = _compiled(source(kernel), kernel.name, self._card.arch), self.current()
        opted_in = shared_bytes > _SHARED_BYTES_WITHOUT_OPT_IN
        shared_limit = self._card.shared_bytes if opted_in else _SHARED_BYTES_WITHOUT_OPT_IN

        def launch(grid, block, args, *, shared_mem):
            if not 0 <= shared_mem <= shared_limit:
                raise KernelFault(f"{kernel.name}: {shared_mem} bytes of shared memory, but it may have {shared_limit}")
            if {gpu, self.current(), *(arg.data.device_id for arg in args if isinstance(arg, DeviceArray))} != {gpu}:
                raise KernelFault(f"{kernel.name}: loaded on GPU {gpu}, but launched on or with arrays of another")
            (blocks,), (threads,) = grid, block
            counters = compiled.run(blocks, threads, args, shared_mem, self.counting)
            if self.counting:
                self.counters.append(counters)

        return launch

    def tensor_map(self, wanted: TensorMap, address: int) -> np.void:
        return encode(compiler.runtime(), wanted, address)

    def seconds(self, work) -> float:
        """The emulation's own time, which says nothing about a GPU's."""
        start = time.perf_counter()
        work()
        return time.perf_counter() - start
