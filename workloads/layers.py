"""The layers of shapes.csv and survey.csv."""

import csv
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

from gpuconv.geometry.window import Shape, ceil_div, count_positions, span


@dataclass(frozen=True)
class Layer:
    """Maps x to y. A transposed convolution is stored as its adjoint, so its input is y."""

    family: str
    name: str
    op: str  # conv, conv_transpose, max_pool or avg_pool
    batch: int
    groups: int  # a pool has one for each channel
    channels: int  # per group
    filters: int  # per group
    sizes: Shape
    taps: Shape
    stride: int | Shape  # these three are for every axis, or for each
    padding: int | Shape
    dilation: int | Shape

    @property
    def window(self) -> tuple[Shape, ...]:
        """The stride, the padding and the dilation of each axis."""
        values = self.stride, self.padding, self.dilation
        return tuple((value,) * len(self.taps) if isinstance(value, int) else value for value in values)

    @property
    def is_pool(self) -> bool:
        return self.op.endswith("pool")

    @property
    def x(self) -> Shape:
        return (self.batch, self.groups * self.channels, *self.sizes)

    @property
    def w(self) -> Shape:
        return (self.groups * self.filters, self.channels, *self.taps)

    @property
    def y(self) -> Shape:
        positions = [
            count_positions(size, span(taps, dilation), stride, padding, padding, False)
            for size, taps, stride, padding, dilation in zip(self.sizes, self.taps, *self.window)
        ]
        return (self.batch, self.groups * self.filters, *positions)

    @property
    def multiply_adds(self) -> int:
        return prod(self.y) * prod(self.w[1:])

    def shrunk(self, cells: int) -> "Layer":
        """A like layer whose im2col matrix and result have about `cells` cells between them, where that can be.

        The batch goes first, then the number of groups, then the image. Taps and channels per group stay.
        """
        if prod(self.y) + self.multiply_adds // self.filters <= cells:
            return self
        longest = max(self.sizes)
        if self.batch > 1:
            smaller = replace(self, batch=self.batch // 2)
        elif self.groups % 16 == 0:
            smaller = replace(self, groups=self.groups // 2)
        elif longest >= 2 * max(8, *map(span, self.taps, self.window[2])):
            axis, half = self.sizes.index(longest), ceil_div(longest, 4) * 2
            smaller = replace(self, sizes=(*self.sizes[:axis], half, *self.sizes[axis + 1 :]))
        else:
            return self
        return smaller.shrunk(cells)


def _parse(line: dict[str, str]) -> Layer:
    keys = "input", "weight_or_kernel", "stride", "padding", "dilation"
    (batch, channels, *sizes), weight, *window = (tuple(map(int, line[key].split("x"))) for key in keys)
    stride, padding, dilation = (values if len(values) > 1 else values[0] for values in window)
    groups = int(line["groups"])
    if line["op"].endswith("pool"):
        groups, weight = channels, (channels, 1, *weight)
    shapes = batch, groups, weight[1], weight[0] // groups, tuple(sizes), weight[2:]
    layer = Layer(line["family"], line["name"], line["op"], *shapes, stride, padding, dilation)
    if layer.op != "conv_transpose":
        return layer
    axes = zip(sizes, layer.taps, *layer.window)
    return replace(layer, sizes=tuple((n - 1) * step + span(taps, gap) - 2 * pad for n, taps, step, pad, gap in axes))


def _read(name: str) -> tuple[Layer, ...]:
    return tuple(map(_parse, csv.DictReader(Path(__file__).with_name(name).read_text().splitlines())))


LAYERS, SURVEY_LAYERS = _read("shapes.csv"), _read("survey.csv")
