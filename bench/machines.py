"""Where a benchmark runs. All that differs between a CPU and a GPU when timing is here."""

import platform
from collections.abc import Callable, Sequence
from os import cpu_count
from typing import Any, NamedTuple

import numpy as np
import torch

import gpuconv
from gpuconv.dispatch import gpu_status
from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.window import ceil_div

Calls = Sequence[Callable[[], Array]]
_LEAST_CALLS_IN_A_GRAPH = 8


class Graph(NamedTuple):
    seconds: Callable[[], float]  # replays it, and gives the device time of one call
    results: list[Array]  # which each replay writes again
    memory: object  # what else it writes


class Cpu:
    name = "cpu"
    seconds_per_case = 0.25

    def __init__(self, threads: int) -> None:
        from threadpoolctl import threadpool_limits

        threadpool_limits(threads)
        torch.set_num_threads(threads)
        self._threads = threads
        # A BLAS's idle workers spin for a while, on cores that the next contender needs.
        self.pause = 0.05 if threads > 1 else 0.0

    def describe(self) -> dict[str, Any]:
        processor = f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()})"
        return {"hardware": f"{processor}, {self._threads} of {cpu_count()} threads", "versions": _versions()}

    def share(self, tensor: torch.Tensor) -> Array:
        return tensor.numpy()

    def input_sets(self, nbytes: int) -> int:
        return 1

    def synchronize(self) -> None:
        pass

    def release(self) -> None:
        pass


class Gpu:
    name = "cuda"
    seconds_per_case = 0.15
    pause = 0.0

    def __init__(self) -> None:
        import cupy

        device, obstacle = gpu_status.find()
        if obstacle or not device or not torch.cuda.is_available():
            raise SystemExit(f"cannot benchmark on the GPU: {obstacle or 'this PyTorch has no CUDA'}")
        self._cupy, self.device = cupy, device
        torch.cuda.init()
        # One stream orders both libraries' work, and unlike the default stream it can be captured.
        # It is entered for good: any later `with stream` would undo `use()`.
        self._cupy_stream = cupy.cuda.Stream(non_blocking=True).__enter__()
        self._stream = torch.cuda.ExternalStream(self._cupy_stream.ptr)
        torch.cuda.set_stream(self._stream)

    def describe(self) -> dict[str, Any]:
        card = self.device.card()
        nvrtc = ".".join(map(str, card.nvrtc))
        versions = {"cupy": self._cupy.__version__, "nvrtc": nvrtc, "cudnn": torch.backends.cudnn.version()}
        return {"hardware": card.name, "versions": _versions() | versions}

    def share(self, tensor: torch.Tensor) -> Array:
        return self._cupy.from_dlpack(tensor)

    def input_sets(self, nbytes: int) -> int:
        """Enough that a set has left the L2 cache before its next turn, unless the sets are tiny."""
        cache = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
        return min(1 + ceil_div(2 * cache, nbytes), 32)

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def release(self) -> None:
        self.synchronize()
        self._cupy.get_default_memory_pool().free_all_blocks()
        torch.cuda.empty_cache()

    def capture(self, calls: Calls) -> Graph:
        graph, pool = torch.cuda.CUDAGraph(), self._cupy.cuda.MemoryPool()
        laps = ceil_div(_LEAST_CALLS_IN_A_GRAPH, len(calls))
        results: list[Array] = []
        # A pool of its own keeps others out of what the graph writes. It allocates, which "relaxed" permits.
        with (
            self._cupy.cuda.using_allocator(pool.malloc),
            torch.cuda.graph(graph, stream=self._stream, capture_error_mode="relaxed"),
        ):
            for _ in range(laps):
                results.clear()
                results += [call() for call in calls]

        def seconds() -> float:
            graph.replay()  # keeps the GPU busy while the timed replay is queued
            return self.device.seconds(graph.replay) / (laps * len(calls))

        return Graph(seconds, results, pool)


Machine = Cpu | Gpu


def _versions() -> dict[str, Any]:
    return {
        "gpuconv": gpuconv.__version__,
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "python": platform.python_version(),
    }
