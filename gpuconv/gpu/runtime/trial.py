"""Runs a problem's plans on made-up arrays, and says whether they agree with the plain kernel.

The arrays are made and compared on the GPU, so only a few kilobytes cross the bus however large they are.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from gpuconv.geometry.dtypes import INT64, Array, DType, is_bfloat16
from gpuconv.geometry.window import ceil_div
from gpuconv.gpu.plan import Kernel, Launch, Plan
from gpuconv.gpu.runtime.program import Program
from gpuconv.gpu.runtime.protocol import Runtime
from gpuconv.gpu.tensor import WIDEST_ACCESS, Tensor, Tensors

_PERIOD = 65537  # a prime, so that no layout lines up with it
_THREADS, _MOST_BLOCKS = 256, 1024
_BYTE = np.dtype(np.uint8)


def _compared_as(dtype: DType) -> tuple[DType, float]:
    """The elements of kernels/common/compare.cu, and its tolerance.

    Sums of small integers are exact, so only a last division or activation may round differently.
    """
    if dtype.kind in "biu":
        return _BYTE, 0
    if is_bfloat16(dtype):
        return dtype, 4 * 2.0**-7
    return np.finfo(dtype).dtype, 4 * float(np.finfo(dtype).eps)


def agree(runtime: Runtime, found: Array, expected: Array) -> bool:
    """For two arrays without gaps, of one size and dtype."""
    element, tolerance = _compared_as(found.dtype)
    count = found.nbytes // element.itemsize
    blocks = min(ceil_div(count, 16 * _THREADS), _MOST_BLOCKS)
    kernel = Kernel.of("compare", index_t=INT64, THREADS=_THREADS, T=element)
    params = {"count": count, "tolerance": tolerance}
    launch = Launch(kernel, blocks, _THREADS, ("found", "expected", "differs"), params)
    differs = runtime.empty((blocks,), _BYTE)
    Program(runtime, Plan("compare", (launch,)), launch.buffers)(found, expected, differs)
    return not runtime.download(differs).any()


def _origin(tensor: Tensor) -> int:
    """Where the tensor's pointer lies in its memory: after what negative strides reach, and aligned as it is."""
    behind = tensor.reach if min(tensor.strides) < 0 else 0
    return behind + -behind % WIDEST_ACCESS + tensor.alignment % WIDEST_ACCESS // tensor.dtype.itemsize


class Trial:
    def __init__(self, runtime: Runtime, tensors: Tensors, written: Sequence[str], plain: Plan) -> None:
        self._runtime, self._tensors, self._written = runtime, tensors, written
        self._buffers = {role: self._made_up(role) for role in tensors}
        self.runner(plain)()
        self._expected = [self._buffers[role] for role in written]
        self._buffers |= {role: self._made_up(role) for role in written}

    def _made_up(self, role: str) -> Array:
        """Memory for every element that the tensor can reach."""
        tensor = self._tensors[role]
        buffer = self._runtime.empty((_origin(tensor) + tensor.reach + 1,), tensor.dtype)
        self._fill(buffer, role)
        return buffer

    def _fill(self, buffer: Array, role: str) -> None:
        """With small integers, which are the same every time for one role."""
        rng, filled = np.random.default_rng(list(self._tensors).index(role)), min(buffer.size, _PERIOD)
        values = rng.integers(0 if buffer.dtype.kind == "u" else -2, 3, filled).astype(buffer.dtype)
        self._runtime.copy(buffer[:filled], self._runtime.upload(values))
        while filled < buffer.size:
            rest = buffer[filled : 2 * filled]
            self._runtime.copy(rest, buffer[: rest.size])
            filled += rest.size

    def runner(self, plan: Plan) -> Callable[[], None]:
        pointers = [self._buffers[role][_origin(tensor) :] for role, tensor in self._tensors.items()]
        return partial(Program(self._runtime, plan, list(self._tensors)), *pointers)

    def is_right(self, run: Callable[[], None]) -> bool:
        for role in self._written:
            self._fill(self._buffers[role], role)
        run()
        pairs = zip(self._written, self._expected)
        return all(agree(self._runtime, self._buffers[role], expected) for role, expected in pairs)
