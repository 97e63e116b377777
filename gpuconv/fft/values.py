"""Keeping a transform from spreading what it must not: NaN, infinity and overflow.

The sums are taken over the finite values alone, scaled by a power of two if they are extreme. The other terms are then
added by `holes` on the host, and by `kernels.repair` on the GPU.
"""

from typing import Any, NamedTuple

from gpuconv.cpu.conv.operands import Operand
from gpuconv.geometry.dtypes import Array, DType, is_inexact

SAFE_EXPONENT = 30  # two such factors, and a sum over any tile and kernel, stay well within float32's range


class Survey(NamedTuple):
    """What an operand may hold. Asking a GPU would make the host wait for it, so there it may hold anything."""

    shifts: Array | None  # for each index of the first two axes, the power of two that is taken out
    non_finite: bool
    infinities: int = 0  # how many, if it is real and on the host
    found: Array = None  # on the GPU, what the call's tiles have needed so far; see kernels/fft/load.cuh

    def part(self, *index: slice) -> "Survey":
        return self if self.shifts is None else Survey(self.shifts[index], *self[1:])

    @property
    def swapped(self) -> "Survey":
        return self if self.shifts is None else self._replace(shifts=self.shifts.T)


ORDINARY = Survey(None, False)


def is_moderate(operand: Operand) -> bool:
    """Whether its dtype alone rules out extreme values."""
    return not is_inexact(operand.array.dtype) and (operand.array.itemsize < 4 or operand.dtype.char in "dD")


def nan_of(dtype: DType) -> Any:
    """A complex one is NaN in both parts."""
    return dtype.type(complex("nan+nanj") if dtype.kind == "c" else float("nan"))
