"""What differs between NumPy and CuPy.

Spectra have the axes (images, groups, filters, channels, repeats, *space), where repeats is a run of tiles.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gpuconv.cpu.conv.operands import Operand, Output
from gpuconv.fft.pieces import Piece
from gpuconv.fft.tiling import Cut, Tiling
from gpuconv.fft.values import Survey
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.window import Shape, Window

Code = Callable[[Array, Array], None]  # of cells and a tile: stores what is transformed in their place
Term = tuple[Code | None, Code | None]  # for x and for w


class Factor(NamedTuple):
    """An operand, and what it may hold."""

    operand: Operand
    survey: Survey

    def part(self, *index: slice) -> "Factor":
        return Factor(self.operand.part(*index), self.survey.part(*index[:2]))


class Block(NamedTuple):
    """Some positions of the correlation of x (images, groups, channels, ...) and w (groups, filters, channels, ...)."""

    x: Factor
    w: Factor
    window: Window
    cuts: tuple[Cut, ...]
    positions: Box


class Library(ABC):
    xp: Any  # numpy or cupy
    output: type[Output]  # adds the bias and residual, and applies the activation
    on_host: bool

    @abstractmethod
    def empty(self, shape: Shape, dtype: DType) -> Array: ...

    @abstractmethod
    def empty_like(self, array: Array, dtype: DType, shape: Shape | None = None) -> Array:
        """In the layout that suits a spectrum like `array`."""

    @abstractmethod
    def surveys(self, x: Operand, w: Operand) -> Sequence[Survey]: ...

    @abstractmethod
    def kernel_spectrum(self, w: Factor, code: Code | None, tiling: Tiling) -> Array:
        """It correlates, and has whatever factor the transforms lack. `w` has only the taps of one piece."""

    @abstractmethod
    def input_spectrum(self, x: Factor, code: Code | None, tiling: Tiling, piece: Piece, repeats: int) -> Array: ...

    @abstractmethod
    def inverse(self, spectrum: Array, tiling: Tiling, dtype: DType) -> Array:
        """The tiles' true windows, which do not wrap around. It may overwrite `spectrum`, and frees it early."""

    @abstractmethod
    def sums(self, block: Block, correlate: Callable[..., Array | None]) -> Array | None:
        """With the scale, NaNs and infinities that the spectra left out. `correlate` is the block's `Tiles.sums`."""
