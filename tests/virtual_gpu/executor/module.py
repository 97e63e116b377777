"""A loaded PTX module."""

from collections.abc import Sequence
from typing import Any

from tests.virtual_gpu.executor.counters import Counters
from tests.virtual_gpu.executor.errors import PtxError
from tests.virtual_gpu.executor.kernel import Kernel
from tests.virtual_gpu.executor.source import Source


class Module:
    """A kernel is decoded on its first launch, which fails if it holds any unknown instruction."""

    def __init__(self, ptx: str | bytes) -> None:
        self._source = Source(ptx if isinstance(ptx, str) else ptx.decode())
        self._kernels: dict[str, Kernel] = {}

    def param_sizes(self, name: str) -> list[int]:
        return [param.size for param in self._source.functions[name].params]

    def launch(
        self,
        name: str,
        grid: Sequence[int],
        block: Sequence[int],
        shared_bytes: int,
        params: Sequence[bytes],
        **options: Any,
    ) -> Counters | None:
        """Runs a kernel to its end. README.md lists the options."""
        if name not in self._kernels:
            if name not in self._source.functions or not self._source.functions[name].is_kernel:
                raise PtxError(f"no kernel is called {name}")
            self._kernels[name] = Kernel(self._source, name)
        return self._kernels[name].launch(grid, block, shared_bytes, params, **options)
