"""Runs a method that would spread a NaN or an infinity, or overflow early, as if it did neither."""

from math import isfinite, sqrt

import numpy as np

from gpuconv.cpu import blocks
from gpuconv.cpu.conv.operands import Fill, Operand, Output
from gpuconv.geometry.boxes import boxes, slowest_first
from gpuconv.geometry.window import Window

_GROWTH = 256  # no sum within a method exceeds the product of its factors' norms by this much


def _norm(operand: Operand) -> float:
    """It is infinite where its square overflows."""
    whole, total = operand.array.transpose(slowest_first(operand.array.strides)[0]), 0.0
    for box in boxes(whole.shape, blocks.MAX_BYTES // 16):
        block = operand.converted(whole[blocks.at(*box)]).ravel()
        total += float(np.vdot(block, block).real)
    return sqrt(total)


def guarded(quick: Fill, plain: Fill, first: Operand, second: Operand, result: Output, window: Window) -> None:
    """`plain` gives the results that a NaN or an infinity reaches, and `quick` gives the others as it always does."""
    limit = float(np.finfo(result.dtype).max) / _GROWTH
    if _norm(first) * _norm(second) < limit:
        quick(first, second, result, window)
        return
    finite = first._replace(finite=True), second._replace(finite=True)
    if _norm(finite[0]) * _norm(finite[1]) < limit:
        quick(*finite, result, window)
        result = result._replace(mending=True)
    plain(first, second, result, window)


def retried(quick: Fill, plain: Fill, first: Operand, second: Operand, result: Output, window: Window) -> None:
    """Like `guarded`, but looks at the result first. That suits a weight gradient, which is small and unfused."""
    if not result.mending:  # a false NaN would stay
        quick(first, second, result, window)
        if isfinite(_norm(Operand(result.array, result.dtype))):
            return
    guarded(quick, plain, first, second, result, window)
