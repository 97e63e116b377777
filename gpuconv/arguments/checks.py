"""Checks on the arrays themselves, which every backend makes before any work."""

from collections.abc import Sequence
from math import prod

from gpuconv.arguments.call import Result, Spec
from gpuconv.geometry.problems import Unpool


def _nests(array: Spec) -> bool:
    """Whether each axis steps over all the finer ones, as in any slice or transpose of a dense array."""
    covered = array.dtype.itemsize
    for step, length in sorted(zip(map(abs, array.strides), array.shape)):
        if length > 1 and step < covered:
            return False
        covered += (length - 1) * step
    return True


def check_out(out: Spec, result: Result, first: Spec) -> None:
    if (out.gpu is None) != (first.gpu is None):
        place = "host" if first.gpu is None else "GPU"
        raise ValueError(f"out must be on the {place}, as the first array and therefore the result are")
    if out.shape != result.shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {result.shape}")
    if out.dtype != result.dtype:
        raise TypeError(f"out has dtype {out.dtype}, but the result has dtype {result.dtype}")
    if all(out.shape) and not _nests(out):
        raise ValueError(f"out has strides {out.strides}, so its elements may share memory; pass an ordinary array")


def check_one_gpu(names: Sequence[str], gpus: Sequence[int | None]) -> None:
    placed = {name: gpu for name, gpu in zip((*names, "out"), gpus) if gpu is not None}
    if len(set(placed.values())) > 1:
        where = ", ".join(f"{name} is on GPU {gpu}" for name, gpu in placed.items())
        raise ValueError(f"the arrays must be on one GPU, but {where}")


def check_indices(problem: Unpool, extremes: tuple[int, int] | None) -> None:
    cells = prod(problem.sizes)
    if extremes and not 0 <= extremes[0] <= extremes[1] < cells:
        raise ValueError(
            f"indices run from {extremes[0]} to {extremes[1]}, but a result plane of size {problem.sizes} has "
            f"cells 0 to {cells - 1}; if the pooled input was larger, give its size as output_size"
        )
