"""A device that plans and packs as a GPU would, but holds no data and launches nothing."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import count
from typing import Any, NamedTuple, cast
from unittest.mock import patch

from gpuconv.geometry.boxes import dense_strides
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Shape
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Kernel
from gpuconv.gpu.runtime import gpu_status
from gpuconv.gpu.runtime.probation import Probation
from gpuconv.gpu.runtime.protocol import LoadedKernel, Runtime

H100 = Device("NVIDIA H100", 90, 132, 227 << 10, 80 << 30, (13, 0))
_POINTERS = count(1 << 40, 1 << 40)


class Memory(NamedTuple):
    ptr: int
    device_id: int


class NullArray(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: DType
    data: Memory

    def transpose(self, *axes: int) -> "NullArray":
        shape, strides = (tuple([values[axis] for axis in axes]) for values in (self.shape, self.strides))
        return NullArray(shape, strides, self.dtype, self.data)


class NullRuntime:
    """The part of `Runtime` that a call on aligned device arrays uses."""

    array_type = NullArray

    def __init__(self, card: Device) -> None:
        self._card = card
        self._strides: dict[tuple[Shape, DType], Shape] = {}

    def current(self) -> int:
        return 0

    def using(self, index: int) -> AbstractContextManager[Any]:
        return nullcontext()

    def device(self) -> Device:
        return self._card

    def empty(self, shape: Shape, dtype: DType) -> NullArray:
        strides = self._strides.get((shape, dtype))  # remembered, so that it adds little to a call being timed
        if strides is None:
            strides = self._strides[shape, dtype] = dense_strides(shape, range(len(shape)), dtype.itemsize)
        return NullArray(shape, strides, dtype, Memory(next(_POINTERS), 0))

    transient: Callable[..., NullArray] = empty

    def load(self, kernel: Kernel, shared_bytes: int) -> LoadedKernel:
        return lambda grid, block, args, *, shared_mem: None


@contextmanager
def null_device(card: Device = H100) -> Iterator[NullRuntime]:
    """Within the block, gpuconv takes this device for the GPU."""
    device = NullRuntime(card)
    with (
        patch.object(gpu_status, "found", gpu_status.Status(cast(Runtime, device), None)),
        patch.object(
            Probation, "admits", lambda *args, checking: True
        ),  # a kernel cannot be checked without running it
    ):
        yield device
