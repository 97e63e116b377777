"""Which axes of an activation are the batch, the channels and space."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from gpuconv.arguments.call import Axes, Operand, Result, Spec
from gpuconv.arguments.normalisation import MAX_RANK, flag
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Shape


def in_order(role: str, ndim: int) -> Operand:
    return Operand(role, tuple(range(ndim)))


@dataclass(frozen=True, slots=True)
class Layout:
    """The axis order that all activations of one call share."""

    rank: int
    omitted: int  # 1 without the batch axis, 2 without the channel axis too
    channels_last: bool

    @property
    def axes(self) -> Axes:
        if self.omitted == 2:
            return (None, None, *range(self.rank))
        first = 1 - self.omitted
        rest = list(range(first, first + self.rank + 1))
        return (None if self.omitted else 0, *(rest[-1:] + rest[:-1] if self.channels_last else rest))

    def operand(self, role: str) -> Operand:
        return Operand(role, self.axes)

    def split(self, name: str, shape: Shape) -> tuple[int, int, Shape]:
        """Batch, channels and spatial sizes."""
        ndim = self.rank + 2 - self.omitted
        if len(shape) != ndim:
            raise ValueError(f"{name} has shape {shape}, but must have {ndim} axes like the other activation")
        batch, channels, *sizes = self.operand(name).arrange(shape, 1)
        if 0 in sizes:
            raise ValueError(f"{name} has shape {shape}; every spatial axis needs at least one cell")
        return batch, channels, tuple(sizes)

    def spatial(self, sizes: Shape) -> Shape:
        """The spatial part of a whole shape, whatever its batch and channels. Other sizes stay as they are."""
        if len(sizes) not in (self.rank + 2, self.rank + 2 - self.omitted) or len(sizes) == self.rank:
            return sizes
        return sizes[-self.rank - 1 : -1] if self.channels_last else sizes[-self.rank :]

    def join(self, batch: int, channels: int, sizes: Shape) -> Shape:
        present = [pair for pair in zip(self.axes, (batch, channels, *sizes)) if pair[0] is not None]
        return tuple(extent for _, extent in sorted(present))

    def result(self, role: str, shape: Shape, dtype: DType, like: Spec | None) -> Result:
        """A result that keeps channels-last strides if `like` has them."""
        keep = like is not None and not self.channels_last and self._channels_innermost(like)
        return Result(self.operand(role), shape, dtype, self.axes[1] if keep else None)

    def _channels_innermost(self, spec: Spec) -> bool:
        batch, channels, *spatial = self.axes
        if channels is None or spec.shape[channels] < 2:
            return False
        moving = [axis for axis in (batch, *spatial, channels) if axis is not None and spec.shape[axis] > 1]
        steps = [abs(spec.strides[axis]) for axis in moving]
        return bool(set(moving) & set(spatial)) and all(outer > inner for outer, inner in pairwise([*steps, 0]))


def has_suffixed_names(function: str) -> bool:
    return "backward" not in function and function not in ("im2col", "col2im")


def find_layout(function: str, rank: int | None, name: str, shape: Shape, channels_last: Any) -> Layout:
    last = channels_last is not None and flag("channels_last", channels_last)
    full = "(N, *spatial, C)" if last else "(N, C, *spatial)"
    if rank is None:
        if not 1 <= len(shape) - 2 <= MAX_RANK:
            hint = ""
            if 0 < len(shape) < 3:
                whole = (1, *shape, 1) if last else (1, 1, *shape)
                hint = f"; for one bare signal or image, give every array a batch and a channel axis, as in {whole}"
                hint += f", or call {function}{len(shape)}d" * has_suffixed_names(function)
            raise ValueError(
                f"{name} has shape {shape}, but {function} takes {full} with 1 to {MAX_RANK} spatial axes{hint}"
            )
        return Layout(len(shape) - 2, 0, last)
    if not rank <= len(shape) <= rank + 2:
        raise ValueError(
            f"{name} has shape {shape}, but {function} takes {rank + 2} axes {full}, {rank + 1} without the "
            f"batch, or {rank} for a bare image"
        )
    return Layout(rank, rank + 2 - len(shape), last)


def expect_shape(name: str, shape: Shape, expected: Shape, what: str) -> None:
    if shape != expected:
        raise ValueError(f"{name} has shape {shape}, but must have {what}, {expected}")
