"""What runs plans."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.window import Shape
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Kernel
from gpuconv.gpu.tensor_map import TensorMap

Lender = Callable[[int], tuple[int, object]]  # from a size in bytes to an address and the object that owns it


class LoadedKernel(Protocol):
    def __call__(self, grid: Shape, block: Shape, args: tuple[Any, ...], *, shared_mem: int) -> None: ...


class Runtime(Hashable, Protocol):
    """The GPUs of this process. Methods act on the current GPU and its current stream.

    Its arrays have `shape`, `strides`, `dtype`, `transpose`, `data.ptr` and `data.device_id`, as CuPy's do.
    """

    array_type: type

    def current(self) -> int: ...

    def using(self, index: int) -> AbstractContextManager[Any]:
        """Makes a GPU the current one in this thread."""

    def stream(self) -> int:
        """The current stream's handle."""

    def borrowing(self, stream: int, lend: Lender) -> AbstractContextManager[None]:
        """The block runs on another library's stream, and takes all new memory from that library."""

    def joined(self, stream: int) -> AbstractContextManager[None]:
        """The block's work follows what `stream` has been given so far, and precedes what it is given afterwards."""

    def synchronize(self) -> None:
        """Waits for the current stream."""

    def device(self) -> Device: ...

    def empty(self, shape: Shape, dtype: DType) -> Array: ...

    def transient(self, shape: Shape, dtype: DType) -> Array:
        """Like `empty`, for an array that is dropped as soon as the work on it has been launched."""

    def upload(self, array: np.ndarray) -> Array: ...

    def download(self, array: Array) -> np.ndarray:
        """Of any view on any GPU, however it is aligned."""

    def from_dlpack(self, source: Any) -> Array:
        """Shares GPU memory. The current stream waits for an array's owner, but not for a bare capsule's."""

    def gpu_at(self, address: int) -> int | None:
        """None if CUDA does not know this memory."""

    def view_at(
        self, address: int, gpu: int, owner: object, shape: Shape, dtype: DType, strides: Shape | None
    ) -> Array:
        """An array on memory that `owner` keeps alive. No strides mean C order."""

    def copy(self, destination: Array, source: Array) -> None:
        """Between two arrays of one shape and dtype, however they are aligned."""

    def extremes(self, array: Array) -> tuple[int, int] | None:
        """The least and greatest integer. Waits for the GPU, so gives None under graph capture."""

    def capturing(self) -> bool: ...

    def load(self, kernel: Kernel, shared_bytes: int) -> LoadedKernel:
        """Compiles a kernel, or finds it compiled."""

    def tensor_map(self, wanted: TensorMap, address: int) -> np.void:
        """The kernel argument that describes a buffer at `address`."""

    def seconds(self, work: Callable[[], object]) -> float:
        """The time that the launches of `work` take on the GPU."""
