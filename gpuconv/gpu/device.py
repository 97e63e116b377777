"""What runs plans."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.window import Shape
from gpuconv.gpu.card import Card
from gpuconv.gpu.plan import Kernel
from gpuconv.gpu.tensor_map import TensorMap


class LoadedKernel(Protocol):
    def __call__(self, grid: Shape, block: Shape, args: tuple[Any, ...], *, shared_mem: int) -> None: ...


class Device(Hashable, Protocol):
    """The GPUs of this process. Methods act on the current GPU and its current stream.

    Its arrays have `shape`, `strides`, `dtype`, `transpose`, `data.ptr` and `data.device_id`, as CuPy's do.
    """

    array_type: type

    def current(self) -> int: ...

    def using(self, index: int) -> AbstractContextManager[Any]:
        """Makes a GPU the current one in this thread."""

    def on_stream(self, stream: Any) -> AbstractContextManager[Any]:
        """Makes any library's stream the current one, and yields the one it replaces."""

    def joined(self, stream: Any) -> AbstractContextManager[None]:
        """The block's work follows what `stream` has been given so far, and precedes what it is given afterwards."""

    def synchronize(self) -> None:
        """Waits for the current stream."""

    def card(self) -> Card: ...

    def empty(self, shape: Shape, dtype: DType) -> Array: ...

    def transient(self, shape: Shape, dtype: DType) -> Array:
        """Like `empty`, for an array that is dropped as soon as the work on it has been launched."""

    def upload(self, array: np.ndarray) -> Array: ...

    def download(self, array: Array) -> np.ndarray: ...

    def from_dlpack(self, source: Any) -> Array:
        """Shares GPU memory. The current stream waits for an array's owner, but not for a bare capsule's."""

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
