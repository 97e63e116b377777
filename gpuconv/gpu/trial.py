"""Runs a problem's plans on made-up arrays, and says whether they agree with the plain kernel."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from gpuconv.geometry.boxes import pieces
from gpuconv.geometry.dtypes import Array, is_bfloat16
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.program import Program
from gpuconv.gpu.tensor import WIDEST_ACCESS, Tensor, Tensors

_PERIOD = 65537  # a prime, so that no layout lines up with it
_PIECE = 1 << 20


def _agree(found: np.ndarray, expected: np.ndarray) -> bool:
    """Sums of small integers are exact, so only a last division or activation may round differently."""
    if found.dtype.kind in "biu":
        return np.array_equal(found, expected)
    tolerance = 4 * (2.0**-7 if is_bfloat16(found.dtype) else float(np.finfo(found.dtype).eps))
    wide = np.complex128 if found.dtype.kind == "c" else np.float64
    parts = (slice(part.start, part.stop) for part in pieces(found.size, _PIECE))
    return all(np.allclose(found[at].astype(wide), expected[at].astype(wide), tolerance, tolerance) for at in parts)


class Trial:
    def __init__(self, device: Device, tensors: Tensors, written: Sequence[str], plain: Plan) -> None:
        self._device, self._tensors, self._written = device, tensors, written
        self._rng = np.random.default_rng(0)
        self._buffers = {role: self._made_up(tensor) for role, tensor in tensors.items()}
        self._blanks = {role: device.download(self._buffers[role]) for role in written}
        self._expected = self._results(self.runner(plain))

    def _made_up(self, tensor: Tensor) -> Array:
        """Memory for every element that the tensor can reach, holding small integers."""
        length = self._origin(tensor) + tensor.reach + 1
        values = self._rng.integers(0 if tensor.dtype.kind == "u" else -2, 3, _PERIOD)
        return self._device.upload(np.resize(values.astype(tensor.dtype), length))

    @staticmethod
    def _origin(tensor: Tensor) -> int:
        """Where the tensor's pointer lies in its memory: after what negative strides reach, and aligned as it is."""
        behind = tensor.reach if min(tensor.strides) < 0 else 0
        return behind + -behind % WIDEST_ACCESS + tensor.alignment % WIDEST_ACCESS // tensor.dtype.itemsize

    def runner(self, plan: Plan) -> Callable[[], None]:
        pointers = [self._buffers[role][self._origin(tensor) :] for role, tensor in self._tensors.items()]
        return partial(Program(self._device, plan, list(self._tensors)), *pointers)

    def _results(self, run: Callable[[], None]) -> list[np.ndarray]:
        for role, blank in self._blanks.items():
            self._device.copy(self._buffers[role], self._device.upload(blank))
        run()
        return [self._device.download(self._buffers[role]) for role in self._written]

    def is_right(self, run: Callable[[], None]) -> bool:
        return all(map(_agree, self._results(run), self._expected))
