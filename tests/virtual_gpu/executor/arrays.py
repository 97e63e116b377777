"""Launches on NumPy arrays, without CuPy or the stand-in."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tests.virtual_gpu.executor.counters import Counters
from tests.virtual_gpu.executor.module import Module


def aligned(values: np.ndarray) -> np.ndarray:
    """A contiguous copy, placed as cudaMalloc would place it."""
    memory = np.zeros(values.nbytes + 512, np.uint8)
    copy = memory[256 - memory.ctypes.data % 256 :][: values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def launch(
    module: Module,
    name: str,
    shape: tuple[Sequence[int], int, int],
    arguments: Sequence[np.ndarray | np.generic | bytes],
    also: Sequence[np.ndarray] = (),
    **options: Any,
) -> Counters | None:
    """Runs with races checked. `shape` is the grid, the threads in a block and the bytes of shared memory.

    An array is passed by its address. The kernel may touch those, and the ones in `also`.
    """
    grid, threads, shared_bytes = shape
    arrays = [argument for argument in (*arguments, *also) if isinstance(argument, np.ndarray)]
    values = (
        np.uint64(argument.ctypes.data) if isinstance(argument, np.ndarray) else argument for argument in arguments
    )
    params = [value if isinstance(value, bytes) else value.tobytes() for value in values]
    regions = {(array.ctypes.data, array.nbytes) for array in arrays}
    return module.launch(name, grid, (threads,), shared_bytes, params, regions=regions, races=True, **options)
