"""Where a benchmark runs. All that differs between a CPU and a GPU when timing is here."""

import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from os import cpu_count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

import gpuconv
from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.window import ceil_div
from gpuconv.gpu.runtime import gpu_status

Calls = Sequence[Callable[[], Array]]


class Graph(NamedTuple):
    replay: Callable[[], object]
    results: list[Array]  # which each replay writes again
    memory: object  # what else it writes


class Cpu:
    name = "cpu"  # of PyTorch's device
    has_peers = True
    seconds_per_case = 0.25

    def __init__(self, threads: int) -> None:
        from threadpoolctl import threadpool_limits

        threadpool_limits(threads)
        torch.set_num_threads(threads)
        self._threads = threads
        # A BLAS's idle workers spin for a while, on cores that the next contender needs.
        self.pause = 0.05 if threads > 1 else 0.0

    def working(self) -> AbstractContextManager[Any]:
        """All work on the machine goes inside this block."""
        return nullcontext()

    def describe(self) -> dict[str, Any]:
        processor = f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()})"
        hardware = f"{processor}, {self._threads} of {cpu_count()} threads"
        return {"hardware": hardware, "threads": self._threads, "versions": _versions()}

    def share(self, tensor: torch.Tensor) -> Array:
        return tensor.numpy()

    def as_tensor(self, array: Array) -> torch.Tensor:
        return from_dlpack(array)

    def input_sets(self, nbytes: int) -> int:
        return 1

    def synchronize(self) -> None:
        pass

    def release(self) -> None:
        pass


class Gpu:
    """A GPU that only CuPy uses. PyTorch draws the inputs and computes the references on the host, and cannot race."""

    name = "cpu"
    has_peers = False
    seconds_per_case = 0.15
    pause = 0.0

    def __init__(self) -> None:
        runtime, unavailable = gpu_status.find()
        if unavailable or not runtime:
            raise SystemExit(f"cannot benchmark on the GPU: {unavailable}")
        import cupy

        self._cupy, self.runtime = cupy, runtime
        # Unlike the default stream, it can be captured.
        self.stream = cupy.cuda.Stream(non_blocking=True)

    def working(self) -> AbstractContextManager[Any]:
        return self.stream

    def describe(self) -> dict[str, Any]:
        device = self.runtime.device()
        nvrtc = ".".join(map(str, device.nvrtc))
        versions = {"cupy": self._cupy.__version__, "nvrtc": nvrtc, "cudnn": torch.backends.cudnn.version()}
        return {"hardware": device.name, "versions": _versions() | versions}

    def share(self, tensor: torch.Tensor) -> Array:
        return self.runtime.upload(tensor.numpy())

    def as_tensor(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(self.runtime.download(array))

    def input_sets(self, nbytes: int) -> int:
        """Enough that a set has left the L2 cache before its next turn, unless the sets are tiny."""
        return min(1 + ceil_div(2 * self._cupy.cuda.Device().attributes["L2CacheSize"], nbytes), 32)

    def synchronize(self) -> None:
        self._cupy.cuda.runtime.deviceSynchronize()

    def release(self) -> None:
        self.synchronize()
        self._cupy.get_default_memory_pool().free_all_blocks()

    def capture(self, work: Callable[[], list[Array]]) -> Graph:
        # A pool of its own keeps others out of what the graph writes. It allocates, which "relaxed" permits.
        pool = self._cupy.cuda.MemoryPool()
        with self._cupy.cuda.using_allocator(pool.malloc):
            self.stream.begin_capture(self._cupy.cuda.runtime.streamCaptureModeRelaxed)
            try:
                results = work()
            finally:
                graph = self.stream.end_capture()
        return Graph(partial(graph.launch, self.stream), results, pool)


class SharedGpu(Gpu):
    """Both libraries work on the same memory, and one stream orders them."""

    name = "cuda"
    has_peers = True

    def __init__(self) -> None:
        super().__init__()
        if not torch.cuda.is_available():
            raise SystemExit("cannot time anything on the GPU, as this PyTorch has no CUDA; --rehearse needs none")
        torch.cuda.init()
        self._torch_stream = torch.cuda.ExternalStream(self.stream.ptr)

    @contextmanager
    def working(self) -> Iterator[None]:
        with self.stream, torch.cuda.stream(self._torch_stream):
            yield

    def share(self, tensor: torch.Tensor) -> Array:
        return self._cupy.from_dlpack(tensor)

    def as_tensor(self, array: Array) -> torch.Tensor:
        return from_dlpack(array)

    def release(self) -> None:
        super().release()
        torch.cuda.empty_cache()

    def capture_peer(self, work: Callable[[], list[Array]]) -> Graph:
        """PyTorch's allocator has to be told of a capture."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._torch_stream, capture_error_mode="relaxed"):
            results = work()
        return Graph(graph.replay, results, None)


Machine = Cpu | Gpu


def _versions() -> dict[str, Any]:
    return {
        "gpuconv": gpuconv.__version__,
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "python": platform.python_version(),
    }
