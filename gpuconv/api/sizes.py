"""The size of a result, without computing it."""

from __future__ import annotations

from collections.abc import Sequence
from math import isqrt
from typing import SupportsIndex, overload

from gpuconv.arguments.normalisation import Ints, PaddingLike, entries, flag, integers
from gpuconv.arguments.windows import sliding_window
from gpuconv.geometry.window import Axis, Shape, positions


@overload
def output_size(
    size: SupportsIndex,
    kernel_size: Ints,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    *,
    ceil_mode: bool = False,
    exact: bool = False,
) -> int: ...
@overload
def output_size(
    size: Sequence[SupportsIndex],
    kernel_size: Ints,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    *,
    ceil_mode: bool = False,
    exact: bool = False,
) -> Shape: ...
def output_size(
    size: Ints,
    kernel_size: Ints,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    *,
    ceil_mode: bool = False,
    exact: bool = False,
) -> int | Shape:
    """How many windows fit along each axis: an integer for an integer, a tuple for a tuple.

    With `exact`, windows that do not tile the padded input are an error that names settings that would.
    """
    items = entries(size)
    rank = len(items) if items else 1
    sizes, taps = integers("size", size, rank), integers("kernel_size", kernel_size, rank)
    window = sliding_window(sizes, taps, stride, padding, dilation, ceil_mode=flag("ceil_mode", ceil_mode))
    if flag("exact", exact):
        for number, axis in enumerate(window):
            _require_tiling(axis, f" on axis {number}" * (rank > 1))
    return positions(window) if items else window[0].positions


def _require_tiling(axis: Axis, where: str) -> None:
    total = axis.before + axis.after
    travel = axis.size + total - axis.span
    left_over = travel % axis.stride
    if not left_over:
        return
    # Two steps each way, since every other total can be odd and then has no single-integer spelling.
    totals = [total - left_over + step * axis.stride for step in (-1, 0, 1, 2)]
    totals = [cells for cells in totals if cells >= max(0, axis.span - axis.size)]
    totals = sorted(totals, key=lambda cells: abs(cells - total))[:2]
    fixes = [f"padding={[(n // 2, n - n // 2)] if n % 2 else n // 2}" for n in sorted(totals)]
    if travel > 0:
        divisors = {d for low in range(1, isqrt(travel) + 1) if travel % low == 0 for d in (low, travel // low)}
        fixes.append(f"stride={max(d for d in divisors if d < axis.stride)}")
        fixes += [f"stride={d}" for d in sorted(divisors) if d > axis.stride][:1]
    raise ValueError(
        f"a kernel spanning {axis.span} cells with stride={axis.stride} does not tile size {axis.size}{where} "
        f"with padding {(axis.before, axis.after)}; it would with {' or '.join(fixes)}"
    )
