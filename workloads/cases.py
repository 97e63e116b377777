"""The benchmark's cases: each layer in the dtypes, layouts and passes of its row. Needs neither PyTorch nor a GPU."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

import gpuconv
from gpuconv.arguments.call import Request
from gpuconv.dispatch.explain import request_of
from gpuconv.dispatch.run import run
from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.problems import Pass
from gpuconv.geometry.window import Shape
from workloads.layers import LAYERS, SURVEY_LAYERS, Layer

NCHW, NHWC = "nchw", "nhwc"  # at any rank; weights have the layout too, as in a converted PyTorch model
CPU_BATCH, CPU_CELLS = 4, 12_000_000


class Row(NamedTuple):
    """One line of the summary. `aim` is the wanted ratio of PyTorch's time to ours."""

    name: str
    family: str
    aim: float
    dtypes: tuple[str, ...]  # "tf32" is float32 with precision="tf32"
    layouts: tuple[str, ...]
    passes: tuple[Pass, ...]


_NARROW, _BOTH, _FORWARD, _ALL = ("float16", "float32"), (NCHW, NHWC), (Pass.forward,), tuple(Pass)
GPU_ROWS = (
    Row("pool_forward", "pool", 2, _NARROW, _BOTH, _FORWARD),
    Row("pool_backward", "pool", 2.5, _NARROW, _BOTH, (Pass.backward_input,)),
    Row("depthwise", "depthwise", 2, _NARROW, _BOTH, _ALL),
    Row("large_depthwise", "large_depthwise", 5, ("float16",), _BOTH, _ALL),
    Row("grouped", "grouped", 3, ("float16",), _BOTH, _ALL),
    Row("few_channels", "few_channels", 2.5, _NARROW, _BOTH, _FORWARD),
    Row("dense_float32", "dense", 2, ("float32",), (NCHW,), _ALL),
    Row("dense_float64", "dense", 2, ("float64",), (NCHW,), _ALL),
    Row("dense_nchw", "dense", 1.6, ("float16",), (NCHW,), _ALL),
    Row("dense_nhwc", "dense", 1.1, ("float16", "tf32"), (NHWC,), _ALL),
    Row("dense_fused", "dense", 1.5, ("float16",), _BOTH, _FORWARD),
    Row("latency", "latency", 2, _NARROW, (NCHW,), _FORWARD),
)
FAMILIES = tuple(dict.fromkeys(row.family for row in GPU_ROWS))
CPU_ROWS = tuple(
    Row(f"cpu_{family}_{dtype}", family, aim, (dtype,), (NCHW,), _FORWARD if family == "latency" else _ALL)
    for dtype, aim in (("float32", 1.3), ("float64", 3))
    for family in FAMILIES
)


@dataclass(frozen=True)
class Case:
    """One public call. Its arrays go by the roles of gpuconv.geometry.problems."""

    row: str
    layer: Layer
    variant: str  # one of a row's dtypes
    layout: str
    direction: Pass  # of the problem, so a transposed layer's forward pass is backward_input

    @property
    def family(self) -> str:
        return self.layer.family

    @property
    def key(self) -> str:
        direction = _adjoint(self.direction) if self.layer.op == "conv_transpose" else self.direction
        return "/".join((self.row, self.layer.name, self.variant, self.layout, direction))

    @property
    def dtype(self) -> str:
        return "float32" if self.variant == "tf32" else self.variant

    @property
    def fused(self) -> bool:
        """Whether the call adds a bias and a residual, then applies ReLU."""
        return self.row == "dense_fused"

    @property
    def result(self) -> str:
        if self.direction is Pass.backward_input:
            return "dx" if self.layer.is_pool else "x"
        return "y" if self.direction is Pass.forward else "w"

    @property
    def shapes(self) -> dict[str, Shape]:
        """Of the inputs and the result."""
        layer = self.layer
        if not layer.is_pool:
            shapes = {"x": layer.x, "w": layer.w, "y": layer.y}
            result = shapes[self.result]
            return shapes | ({"bias": result[1:2], "residual": result} if self.fused else {})
        if self.direction is Pass.forward:
            return {"x": layer.x, "y": layer.y}
        return {"dy": layer.y, "dx": layer.x} | ({"x": layer.x} if layer.op == "max_pool" else {})

    @property
    def inputs(self) -> dict[str, Shape]:
        return {role: shape for role, shape in self.shapes.items() if role != self.result}

    @property
    def flops(self) -> int:
        return 0 if self.layer.is_pool else 2 * self.layer.multiply_adds

    @property
    def bytes(self) -> int:
        """With each input read once and the result written once."""
        return sum(map(prod, self.shapes.values())) * np.dtype(self.dtype).itemsize

    def shrunk(self, cells: int) -> "Case":
        return replace(self, layer=self.layer.shrunk(cells))

    def arrays(self, make: Callable[[Shape, Any], Array]) -> dict[str, Array]:
        """The inputs in this case's layout, from a maker of C-ordered arrays such as `np.ones`."""
        dtype = np.dtype(self.dtype)
        return {
            role: make(shape, dtype)
            if self.layout == NCHW or len(shape) == 1
            else make((shape[0], *shape[2:], shape[1]), dtype).transpose(0, len(shape) - 1, *range(1, len(shape) - 1))
            for role, shape in self.inputs.items()
        }

    def call(self, arrays: Mapping[str, Array]) -> Callable[[], Array]:
        """The gpuconv call on these inputs, ready to run."""
        layer = self.layer
        if layer.is_pool:
            window = layer.taps, layer.stride, layer.padding
            if self.direction is Pass.forward:
                return partial(getattr(gpuconv, layer.op), arrays["x"], *window)
            if self.layout == NHWC and layer.op == "avg_pool" and layer.taps == layer.sizes:
                return partial(_ChannelsLastGlobalGradient(), arrays["dy"], layer.x, *window)
            return partial(getattr(gpuconv, f"{layer.op}_backward"), arrays["dy"], arrays.get("x", layer.x), *window)
        options: dict[str, Any] = {name: getattr(layer, name) for name in ("stride", "padding", "dilation", "groups")}
        if self.variant == "tf32":
            options["precision"] = "tf32"
        if self.fused:
            options |= {"bias": arrays["bias"], "residual": arrays["residual"], "activation": "relu"}
        if self.direction is Pass.forward:
            return partial(gpuconv.conv, arrays["x"], arrays["w"], **options)
        if self.direction is Pass.backward_weight:
            return partial(gpuconv.conv_backward_weight, arrays["y"], arrays["x"], layer.w, **options)
        if layer.op == "conv_transpose":
            return partial(gpuconv.conv_transpose, arrays["y"], arrays["w"], **options)
        return partial(gpuconv.conv_backward_input, arrays["y"], arrays["w"], layer.x, **options)


class _ChannelsLastGlobalGradient:
    """A gradient with one position has no layout for the result to keep, so the call must name it."""

    def request(self, grad: Array, shape: Shape, *window: Any, **options: Any) -> Request:
        batch, channels, *sizes = shape
        arguments = grad.transpose(0, *range(2, len(shape)), 1), (batch, *sizes, channels), *window
        return request_of(gpuconv.avg_pool_backward, *arguments, channels_last=True, **options)

    def __call__(self, *args: Any, **options: Any) -> Array:
        result = run(self.request(*args, **options))
        return result.transpose(0, result.ndim - 1, *range(1, result.ndim - 1))


def _adjoint(direction: Pass) -> Pass:
    return {Pass.forward: Pass.backward_input, Pass.backward_input: Pass.forward}.get(direction, direction)


def _expand(rows: tuple[Row, ...], layers: list[Layer]) -> Iterator[Case]:
    for row in rows:
        for layer, dtype, layout, direction in product(layers, row.dtypes, row.layouts, row.passes):
            one_layout = layer.x[1] == layer.y[1] == 1
            exists = not (layer.is_pool and direction is Pass.backward_weight) and not (one_layout and layout == NHWC)
            if layer.family == row.family and exists:
                yield Case(
                    row.name, layer, dtype, layout, _adjoint(direction) if "transpose" in layer.op else direction
                )


GPU_CASES = tuple(_expand(GPU_ROWS, list(LAYERS)))
CPU_CASES = tuple(
    _expand(CPU_ROWS, [replace(layer, batch=min(layer.batch, CPU_BATCH)).shrunk(CPU_CELLS) for layer in LAYERS])
)
# The survey's layers are dealt out in turn. Schedules and rates are tuned to the first half only.
SURVEY_HALVES = {"tuning": SURVEY_LAYERS[::2], "held_out": SURVEY_LAYERS[1::2]}


def survey_cases(half: str) -> tuple[Case, ...]:
    rows = tuple(Row(f"{half}_{family}", family, 1, ("float16",), _BOTH, _ALL) for family in FAMILIES)
    return tuple(_expand(rows, list(SURVEY_HALVES[half])))


# Raced against four nested Python loops instead of PyTorch.
TEXTBOOK = Case("textbook", next(x for x in LAYERS if x.name == "lenet_conv1"), "float32", NCHW, Pass.forward)
# The first float16 channels-last case of each family, or the first of any kind.
ONE_PER_FAMILY = tuple(
    min((c for c in GPU_CASES if c.family == family), key=lambda c: (c.dtype, c.layout) != ("float16", NHWC))
    for family in FAMILIES
)
# The keys of a few on which Hopper's kernels are the default.
HOPPER_CASES = (
    "dense_nhwc/vgg_3x3_128/float16/nhwc/backward_weight",
    "dense_nhwc/vae_decoder_512/float16/nhwc/forward",
    "dense_nhwc/resnet50_3x3_256/float16/nhwc/backward_input",
    "dense_nhwc/resnet50_3x3_512/tf32/nhwc/forward",
    "dense_nhwc/resnet50_3x3_256/tf32/nhwc/backward_weight",
    "dense_nchw/vae_decoder_512/float16/nchw/forward",
    "dense_float32/deeplab_dilated/float32/nchw/forward",
    "dense_float32/resnet50_3x3_512/float32/nchw/backward_weight",
)
