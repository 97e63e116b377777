"""What an operator's rules are given: its arguments by name, and the views between their axes and the standard ones."""

from typing import Any

from torch import Tensor

from gpuconv.arguments.layout import Layout, find_layout
from gpuconv.geometry.window import Shape


class Arguments:
    """A rule for a derivative also finds `shapes`, `needs` and perhaps `result` here."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.__dict__ = values

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)  # defined so that type checkers allow any name

    def some(self, *names: str) -> dict[str, Any]:
        values = self.__dict__
        return {name: values[name] for name in names}

    def layout(self, shape: Shape) -> Layout:
        return find_layout("", self.rank, "x", shape, self.channels_last)

    def standard_shape(self, shape: Shape) -> Shape:
        """An activation's, as (N, C, *spatial)."""
        if len(shape) == self.rank + 2 and not self.channels_last:
            return tuple(shape)
        return self.layout(shape).operand("x").arrange(shape, 1)

    def join(self, like: Shape, channels: int, sizes: Shape) -> Shape:
        """The shape of an activation with the axes and the batch of `like`."""
        return self.layout(like).join(self.standard_shape(like)[0], channels, sizes)

    def standard(self, tensor: Tensor, leading: int = 0) -> Tensor:
        """An activation viewed as (N, C, *spatial), after `leading` axes that stay as they are."""
        ndim = tensor.ndim - leading
        if self.channels_last and ndim > self.rank:
            tensor = tensor.movedim(-1, -1 - self.rank)
        for _ in range(self.rank + 2 - ndim):
            tensor = tensor.unsqueeze(leading)
        return tensor

    def standard_weight(self) -> Tensor:
        """With the channel axes that a bare kernel lacks."""
        return self.weight if self.weight.ndim > self.rank else self.weight.unsqueeze(0).unsqueeze(0)

    def as_given(self, tensor: Tensor, ndim: int, leading: int = 0) -> Tensor:
        """Undoes `standard`, for an activation that had `ndim` axes."""
        for _ in range(self.rank + 2 - ndim):
            tensor = tensor.squeeze(leading)
        return tensor.movedim(-1 - self.rank, -1) if self.channels_last and ndim > self.rank else tensor
