"""Layers in a row."""

from collections.abc import Iterator, Sequence
from textwrap import indent
from typing import SupportsIndex, overload

from gpuconv.arguments.normalisation import whole_shape
from gpuconv.geometry.window import Shape
from gpuconv.nn import passes
from gpuconv.nn.layer import Layer, Leaf, Trace
from gpuconv.nn.summary import table


class Sequential(Layer):
    """Runs layers in order, keeping data on the GPU between them and fusing each ReLU into the layer before it."""

    def __init__(self, *layers: Layer) -> None:
        for position, layer in enumerate(layers):
            if not isinstance(layer, Layer):
                hint = "; unpack it: Sequential(*layers)" if isinstance(layer, list | tuple) else ""
                given = repr(layer) if isinstance(layer, type) else f"an instance of {type(layer)}"
                raise TypeError(f"layer {position} must be a gpuconv.nn layer such as ReLU(), not {given}{hint}")
        self._layers = layers
        self._flat = [(f"{i}.{prefix}", leaf) for i, layer in enumerate(layers) for prefix, leaf in layer._leaves()]
        self._fused = passes.fused(self._flat)

    def _leaves(self) -> Sequence[tuple[str, Leaf]]:
        return self._flat

    def _steps(self) -> Sequence[passes.Step]:
        return self._fused

    def _traces(self, shape: Shape) -> list[Trace]:
        """Windows slide over a sample without its batch axis too, so that mistake would show only layers later."""
        try:
            return super()._traces(shape)
        except ValueError as error:
            try:
                super()._traces((1, *shape))
            except ValueError:
                raise error from None
        raise ValueError(
            f"an input of shape {shape} lacks the batch axis that this network needs; give one sample the shape "
            f"{(1, *shape)}, as x[None] does"
        )

    def summary(self, input_shape: Sequence[SupportsIndex]) -> str:
        """A table of each layer's output shape, parameters, multiply-adds and receptive field."""
        shape = whole_shape("input_shape", input_shape)
        return table(shape, self._flat, self._traces(shape), self.num_parameters)

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self._layers)

    @overload
    def __getitem__(self, index: int) -> Layer: ...
    @overload
    def __getitem__(self, index: slice) -> "Sequential": ...
    def __getitem__(self, index: int | slice) -> Layer:
        """A slice shares its layers with this network, and numbers them from 0."""
        return Sequential(*self._layers[index]) if isinstance(index, slice) else self._layers[index]

    def __repr__(self) -> str:
        return "Sequential(\n" + indent("".join(f"{layer!r},\n" for layer in self), "    ") + ")"
