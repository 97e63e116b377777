"""Random problems for the NumPy backend, and their answers from explicit lists of cells."""

from functools import partial
from math import prod

import ml_dtypes
import numpy as np

from gpuconv import cpu
from gpuconv.dispatch.isolation import quiet
from gpuconv.dispatch.loading import host_method
from gpuconv.geometry.problems import Pass
from gpuconv.geometry.window import Axis, Padding, count_positions, positions, sizes, span

NUMPY_MODES = {
    Padding.reflect: "reflect",
    Padding.symmetric: "symmetric",
    Padding.replicate: "edge",
    Padding.circular: "wrap",
}
REAL_TYPES = [np.dtype(t) for t in (np.float32, np.float64, np.float16, ml_dtypes.bfloat16)]
TYPES = [*REAL_TYPES, np.dtype(np.complex64), np.dtype(np.complex128)]


def pick(rng, options):
    return options[rng.integers(len(options))]


def axis(size, taps, stride=1, dilation=1, before=0, after=None, mode=Padding.zeros, ceil_mode=False):
    after = before if after is None else after
    count = count_positions(size, span(taps, dilation), stride, before, after, ceil_mode)
    return Axis(size, taps, stride, dilation, before, after, count, mode)


def random_window(rng, modes=(Padding.zeros,), ceil_mode=False):
    rank = pick(rng, [1, 1, 2, 2, 2, 2, 3, 4])
    longest = {1: 40, 2: 14, 3: 6, 4: 4}[rank]
    window = []
    while len(window) < rank:
        size, taps = rng.integers(1, longest + 1), rng.integers(1, pick(rng, [3, longest // 2 + 1]) + 1)
        steps = [pick(rng, [1, 1, 1, 2, 2, 3, 5]), pick(rng, [1, 1, 1, 2, 3]) if taps > 1 else 1]
        pads = rng.integers(0, pick(rng, [1, 3, longest // 2 + 1]), 2).tolist()
        candidate = axis(int(size), int(taps), *steps, *pads, pick(rng, modes), ceil_mode)
        if candidate.positions > 0:
            window.append(candidate)
    return tuple(window)


def disguised(rng, array):
    """The same values in a random layout, perhaps reversed, with gaps, unaligned or byte-swapped."""
    kind = pick(
        rng, ["plain", "plain", "plain", "channels last", "Fortran", "reversed", "gaps", "unaligned", "swapped"]
    )
    if kind == "channels last" and array.ndim > 1:
        return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)
    if kind == "Fortran":
        return array.copy("F")
    if kind == "reversed":
        return np.flip(np.flip(array).copy())
    if kind == "gaps":
        return np.repeat(array, 2, -1)[..., ::2]
    if kind == "unaligned":
        return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(array.shape)
    if kind == "swapped" and array.dtype != ml_dtypes.bfloat16:
        return array.astype(array.dtype.newbyteorder())
    return array.copy()


def small_integers(rng, shape, dtype):
    """Their sums are exact in any order."""
    values = rng.integers(-3, 4, shape)
    return (values + 1j * rng.integers(-3, 4, shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def wide(array):
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def run(problem, inputs, results, rng=None):
    """`results` maps roles to (shape, dtype). With `rng`, every array is disguised."""
    arrays = inputs | {role: np.full(shape, 77, dtype) for role, (shape, dtype) in results.items()}
    arrays = {role: disguised(rng, array) if rng else array for role, array in arrays.items()}
    quiet(cpu.on_every_core(partial(host_method, False), problem).run)(arrays)
    for role, array in inputs.items():
        assert arrays[role].astype(array.dtype).tobytes() == array.tobytes(), f"{role} was modified"
    return [arrays[role].astype(dtype) for role, (_, dtype) in results.items()]


def _axis_cells(axis):
    overhang = max(axis.covered - axis.before - axis.size, 0)
    how = {"mode": NUMPY_MODES[axis.mode]} if axis.mode in NUMPY_MODES else {"constant_values": -1}
    padded = np.pad(np.arange(axis.size), (axis.before, overhang), **how)
    return padded[np.add.outer(np.arange(axis.taps) * axis.dilation, np.arange(axis.positions) * axis.stride)]


def combined(per_axis, extents):
    """(taps, positions) cells of each axis as (all taps, all positions) flat cells; -1 is padding."""
    cells = np.zeros((1, 1), int)
    for along, extent in zip(per_axis, extents):
        outer, inner = cells[:, None, :, None], along[None, :, None, :]
        cells = np.where((outer < 0) | (inner < 0), -1, outer * extent + inner).reshape(len(cells) * len(along), -1)
    return cells


def window_cells(window):
    return combined(map(_axis_cells, window), sizes(window))


def gathered(x, cells, fill=0):
    """(batch, channels, taps, positions)."""
    return np.where(cells < 0, fill, x.reshape(*x.shape[:2], -1)[:, :, cells])


def scattered(values, cells, extents):
    total = np.zeros((*values.shape[:2], prod(extents) + 1), values.dtype)
    np.add.at(total, (*np.indices(values.shape, sparse=True)[:2], cells), values)
    return total[..., :-1].reshape(*values.shape[:2], *extents)


def conv_shapes(problem):
    p, window = problem, problem.window
    return {
        "x": (p.batch, p.groups * p.channels, *sizes(window)),
        "w": (p.groups * p.filters, p.channels, *(axis.taps for axis in window)),
        "y": (p.batch, p.groups * p.filters, *positions(window)),
    }


def plain_conv(problem, arrays):
    p, cells, shapes = problem, window_cells(problem.window), conv_shapes(problem)
    x, w, y = (wide(arrays.get(role, np.zeros(shapes[role]))) for role in "xwy")
    x, w = (x.conj(), w.conj()) if p.conjugate else (x, w)
    x = gathered(x, cells).reshape(p.batch, p.groups, p.channels, *cells.shape)
    w = w.reshape(p.groups, p.filters, p.channels, len(cells))
    y = y.reshape(p.batch, p.groups, p.filters, cells.shape[1])
    if p.direction is Pass.forward:
        return np.einsum("bgctp,gfct->bgfp", x, w).reshape(shapes["y"])
    if p.direction is Pass.backward_weight:
        return np.einsum("bgctp,bgfp->gfct", x, y).reshape(shapes["w"])
    terms = np.einsum("gfct,bgfp->bgctp", w, y).reshape(p.batch, -1, *cells.shape)
    return scattered(terms, cells, sizes(p.window))
