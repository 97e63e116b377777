"""The table that describes a network."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from math import ceil, gcd

from gpuconv.geometry.problems import AdaptivePool, Conv, Pool
from gpuconv.geometry.window import Shape, ceil_div
from gpuconv.nn.layer import Leaf, Trace
from gpuconv.nn.linear import Linear
from gpuconv.nn.relu import ReLU

_HEADINGS = ("layer", "output shape", "parameters", "multiply-adds", "receptive field")


def _windows(trace: Trace) -> list[tuple[int, Fraction]]:
    """Along each axis, the widest window and the mean step between windows."""
    problem = trace.problem
    if isinstance(problem, AdaptivePool):
        return [
            (ceil_div(size + count - gcd(size, count), count), Fraction(size, count))
            for size, count in zip(problem.sizes, problem.positions)
        ]
    return [(axis.span, Fraction(axis.stride)) for axis in problem.window] if isinstance(problem, Conv | Pool) else []


def _receptive_fields(leaves: Sequence[Leaf], traces: Sequence[Trace]) -> Iterator[str]:
    """How many input cells, padding included, one output of each layer spans; "-" once axes are mixed."""
    axes: list[tuple[Fraction, Fraction]] | None = None  # the field and the step, in input cells
    text = "1"
    for leaf, trace in zip(leaves, traces):
        windows = _windows(trace)
        if axes is None and windows:
            axes = [(Fraction(1), Fraction(1))] * len(windows)
        if axes and len(axes) == len(windows):
            axes = [(field + (span - 1) * step, step * stride) for (field, step), (span, stride) in zip(axes, windows)]
            text = "x".join(str(ceil(field)) for field, _ in axes)
        elif not isinstance(leaf, ReLU):
            axes, text = [], "all" if isinstance(leaf, Linear) and len(trace.shape) <= 2 else "-"
        yield text


def table(shape: Shape, leaves: Sequence[tuple[str, Leaf]], traces: Sequence[Trace], parameters: int) -> str:
    fields = _receptive_fields([leaf for _, leaf in leaves], traces)
    rows = [_HEADINGS, ("input", str(shape), "", "", "")]
    for (prefix, leaf), trace, field in zip(leaves, traces, fields):
        counts = f"{leaf.num_parameters:,}", f"{trace.multiply_adds:,}"
        rows.append((f"{prefix[:-1]} {leaf!r}", str(trace.shape), *counts, field))
    rows.append(("total", "", f"{parameters:,}", f"{sum(trace.multiply_adds for trace in traces):,}", ""))
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = ("  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<>>>", widths)) for row in rows)
    return "\n".join(line.rstrip() for line in lines)
