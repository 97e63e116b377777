"""Image filters as plain data: passes that each keep the shape of an array, which has no batch or channel axes."""

from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.problems import Reduction
from gpuconv.geometry.window import Padding


class Reach(NamedTuple):
    """A window along one axis. It starts `before` cells ahead of its result."""

    taps: int = 1
    before: int = 0
    mode: Padding = Padding.zeros

    @property
    def after(self) -> int:
        return self.taps - 1 - self.before


@dataclass(frozen=True, eq=False)
class Stage:
    """One pass: a pool if it has a `reduction`, and otherwise a correlation with `weights`, shaped like its taps."""

    window: tuple[Reach, ...]  # for every axis of the array
    weights: Array = None
    reduction: Reduction | None = None

    @cached_property
    def taps(self) -> tuple[int, ...]:
        return tuple(reach.taps for reach in self.window)

    @cached_property
    def gain(self) -> float:
        """The most that a result can be, in units of the largest cell. NaN for weights on a GPU."""
        if self.reduction:
            return 1
        return float(np.abs(self.weights).sum()) if isinstance(self.weights, np.ndarray) else np.nan

    @property
    def selects(self) -> bool:
        return self.reduction in (Reduction.max, Reduction.min)


class Rounding(StrEnum):
    """What it takes to bring the sums of one stage to the result's dtype, which the next stage starts from."""

    none = auto()  # it may as well wait until the end
    truncate = auto()  # they lie within that integer type's range
    wrap = auto()  # the whole conversion of `geometry.problems`


Chain = tuple[Stage, ...]  # each reads the last one's result, and no two move along the same axis


@dataclass(frozen=True, eq=False)
class Filter:
    """The sum of what its chains give, or for a `magnitude` the root of their squares' sum, in the result's dtype.

    Each stage pads its own input, where "zeros" padding reads `fill`, and computes in `dtype`.
    """

    chains: tuple[Chain, ...]
    magnitude: bool
    fill: complex
    dtype: DType
    result_dtype: DType
    rounding: Rounding

    @cached_property
    def stages(self) -> list[Stage]:
        return [stage for chain in self.chains for stage in chain]

    @property
    def pads_once(self) -> bool:
        """Whether a chain may pad every axis at its start: its stages must then leave the fill as it is."""
        return not self.fill or (self.rounding is Rounding.none and all(stage.selects for stage in self.stages))

    def reaches(self, axis: int) -> set[Reach]:
        """The windows that move along this axis."""
        return {stage.window[axis] for stage in self.stages if stage.window[axis].taps > 1}
