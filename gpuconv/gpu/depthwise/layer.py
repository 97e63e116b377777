"""Any pass with 1 to 3 spatial axes, as filters that slide over arrays of (image, channel, depth, row, column)."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

from gpuconv.geometry.dtypes import DType, accumulator
from gpuconv.geometry.problems import Activation, Conv, Pass
from gpuconv.geometry.window import Axis, Padding, Shape, span
from gpuconv.gpu.tensor import Tensor, Tensors

CHANNEL, DEPTH, ROW, COLUMN = range(4)  # the axes of a tile, as in halo_box.cuh
_MOST_PAIRS = 32  # of a channel and a filter, in one group
_MOST_STEM_SOURCES, _FEWEST_STEM_FILTERS = 4, 8
_LONGEST_STRIDE, _MOST_COLOURS = 4, 4
_MOST_TAPS = 8192  # a thread adds them all in one chain, which then loses about 27 roundings of the 33 allowed


class FilterAxis(NamedTuple):
    """Tap t of position o meets source cell `(o * stride + t * dilation - before) / upsample`, if that is whole.

    `upsample` is the stride of a transposed convolution: as if zeros stood between the source's cells.
    """

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    upsample: int = 1
    before: int = 0
    mode: Padding = Padding.zeros

    def start(self, multiple: int) -> int:
        """The first source cell of the first tile, rounded down to a multiple."""
        return -self.before // (self.upsample * multiple) * multiple

    def lead(self, multiple: int) -> int:
        """LEAD in halo.cuh: how far the first tap lies into the tile, since `start` rounds down."""
        return -self.before - self.start(multiple) * self.upsample

    def cells(self, positions: int, multiple: int = 1) -> int:
        """From the tile's first cell to the last one that these positions meet."""
        last = (positions - 1) * self.stride + span(self.taps, self.dilation) - 1
        return (last + self.lead(multiple)) // self.upsample + 1


@dataclass(frozen=True)
class Layer:
    """The filters lie over `positions` and read `source`. An input gradient swaps x with y and flips the filters."""

    problem: Conv
    tensors: Tensors
    axes: tuple[FilterAxis, ...]  # along depth, row and column
    sources: int  # channels in a group
    filters: int
    source: Tensor
    positions: Tensor
    residual: Tensor | None
    interleaved: int  # INTERLEAVED in halo_padding.cuh

    @property
    def is_gradient(self) -> bool:
        """Whether the filters are the result."""
        return self.problem.direction is Pass.backward_weight

    @property
    def is_narrow(self) -> bool:
        """Whether a tile can hold whole groups."""
        return self.sources * self.filters <= _MOST_PAIRS

    @property
    def is_stem(self) -> bool:
        """Whether a thread can apply several filters to the cells it has read."""
        return self.sources <= _MOST_STEM_SOURCES and self.filters >= _FEWEST_STEM_FILTERS and not self.is_gradient

    @property
    def taps(self) -> Shape:
        return tuple(along.taps for along in self.axes)

    @cached_property
    def filter_rows(self) -> int:
        return self.sources * prod(self.taps[:2])

    @cached_property
    def filter_taps(self) -> int:
        return self.sources * prod(self.taps)

    @property
    def accumulator(self) -> DType:
        return accumulator(self.problem.dtype)

    @cached_property
    def cell(self) -> DType:
        """What tiles of operands hold in shared memory. A narrow source is quickest to widen as threads read it."""
        if self.problem.fill:
            return self.accumulator
        is_narrower = self.source.dtype.itemsize < self.problem.dtype.itemsize == self.accumulator.itemsize
        return self.source.dtype if is_narrower and not self.is_gradient else self.problem.dtype

    def converts(self, operand: Tensor) -> bool:
        return operand.dtype != self.cell or self.cell.itemsize > self.problem.dtype.itemsize

    @property
    def finishes_early(self) -> bool:
        """FINISH_EARLY in halo_filter.cuh."""
        return self.residual is None and self.problem.activation not in (Activation.gelu, Activation.silu)

    @cached_property
    def staged(self) -> DType:
        """What the tile of positions holds in shared memory: y, results, or accumulators that await the epilogue."""
        if self.is_gradient:
            return self.cell
        return self.positions.dtype if self.finishes_early else self.accumulator

    def filter_bank(self) -> tuple[int, Shape]:
        """The weights' offset, and their steps along group, filter, source channel, depth, row and column."""
        w = self.tensors["w"]
        outer, inner, *spatial = w.strides
        group, spatial = outer * self.problem.filters, [0] * (3 - len(spatial)) + spatial
        if self.problem.direction is not Pass.backward_input:
            return w.offset, (group, outer, inner, *spatial)
        last_tap = sum(step * (taps - 1) for step, taps in zip(spatial, self.taps))
        return w.offset + last_tap, (group, inner, outer, *(-step for step in spatial))


def inner_axis(tensor: Tensor) -> int:
    """Of CHANNEL and COLUMN, the one whose neighbours are closer in memory."""
    _, channels, _, _, columns = tensor.shape
    return CHANNEL if channels > 1 and (columns == 1 or abs(tensor.strides[1]) < abs(tensor.strides[4])) else COLUMN


def _five_axes(tensor: Tensor) -> Tensor:
    """Below three spatial axes the batch becomes one more, with a single tap, so that a tile can span images."""

    def arrange(values: Shape, missing: int) -> Shape:
        batch, channels, *spatial = values
        return values if len(spatial) == 3 else (missing, channels, *(missing, batch, *spatial)[-3:])

    return replace(tensor, shape=arrange(tensor.shape, 1), strides=arrange(tensor.strides, 0))


def _filter_axis(axis: Axis, transposed: bool) -> FilterAxis:
    if transposed:
        return FilterAxis(axis.taps, 1, axis.dilation, axis.stride, axis.span - 1 - axis.before)
    return FilterAxis(axis.taps, axis.stride, axis.dilation, 1, axis.before, axis.mode)


def _colours(problem: Conv, tensors: Tensors) -> int:
    """The length of a last spatial axis that only holds the colours of a pixel, or 1."""
    if len(problem.window) < 2:
        return 1
    *_, across, last = problem.window
    is_unfiltered = last.taps == last.stride == across.stride == 1 and not last.leaves_input
    images = [tensors[role] for role in ("x", "y", "residual") if role in tensors]
    joins = all(image.strides[-2] == last.size * image.strides[-1] for image in images)
    return last.size if is_unfiltered and joins and last.size <= _MOST_COLOURS else 1


def _as_columns(problem: Conv, tensors: Tensors, colours: int) -> tuple[Conv, Tensors]:
    """Joins the last two axes, so that rows are long. The filter's taps then lie a pixel apart."""
    *outer, across, _ = problem.window
    lengths = {name: colours * getattr(across, name) for name in ("size", "dilation", "before", "after", "positions")}

    def joined(role: str, tensor: Tensor) -> Tensor:
        if role == "bias":
            return tensor
        shape, strides = (*tensor.shape[:-2], prod(tensor.shape[-2:])), tensor.strides
        return replace(tensor, shape=shape, strides=(*strides[:-2], strides[-2 if role == "w" else -1]))

    window = (*outer, replace(across, **lengths))
    return replace(problem, window=window), {role: joined(role, tensor) for role, tensor in tensors.items()}


def as_layer(problem: Conv, tensors: Tensors) -> Layer | None:
    """None where halo tiles do not suit the problem."""
    if (colours := _colours(problem, tensors)) > 1:
        problem, tensors = _as_columns(problem, tensors, colours)
    window, transposed = problem.window, problem.direction is Pass.backward_input
    if (
        len(window) > 3
        or not problem.channels * problem.filters
        or any(axis.stride > _LONGEST_STRIDE for axis in window)
    ):
        return None
    sources, filters = (problem.filters, problem.channels) if transposed else (problem.channels, problem.filters)
    source, positions = (_five_axes(tensors[role]) for role in ("yx" if transposed else "xy"))
    axes = (FilterAxis(), FilterAxis(), *(_filter_axis(axis, transposed) for axis in window))[-3:]
    residual = _five_axes(tensors["residual"]) if "residual" in tensors else None
    layer = Layer(problem, tensors, axes, sources, filters, source, positions, residual, colours)
    additions = layer.filter_taps * (2 if problem.dtype.kind == "c" else 1)
    return layer if additions <= _MOST_TAPS and (layer.is_narrow or layer.is_stem) else None
