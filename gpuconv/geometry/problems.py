"""Validated problems, and the arrays that each one reads and writes.

Arrays go by role, named as in the forward pass, and always have their axes in the order
(batch, channels, *spatial); layout is only strides. A result may be any writable view, is never empty and
never overlaps an input. Inputs may have any supported dtype.

A forward `Conv` or average `Pool` may have a "y" of any real dtype but bool. A sum becomes an integer as a C cast makes
it on x86: it is cut towards zero to `dtypes.truncation_type`, and then wraps around. So -1.5 is 255 in uint8.
"""

from dataclasses import dataclass
from enum import StrEnum, auto

from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Padding, Shape, Window


class Pass(StrEnum):
    forward = auto()
    backward_input = auto()
    backward_weight = auto()


class Activation(StrEnum):
    none = auto()
    relu = auto()
    relu6 = auto()
    gelu = auto()
    silu = auto()


class Algorithm(StrEnum):
    auto = "auto"
    direct = "direct"
    im2col = "im2col"
    implicit_gemm = "implicit_gemm"
    fft = "fft"


class Precision(StrEnum):
    full = auto()
    tf32 = auto()


class Reduction(StrEnum):
    max = auto()
    min = auto()  # forward only, and without indices
    avg = auto()


@dataclass(frozen=True, slots=True)
class Conv:
    """Two of "x", "w" and "y" give the third. A transposed convolution is `backward_input`.

    x is (batch, groups * channels, *sizes), w is (groups * filters, channels, *taps) and y is
    (batch, groups * filters, *positions). Both factors are converted to `dtype` before they multiply. The
    result may be narrower, if its dtype would have rounded the weight.
    An optional "bias" (one per result channel) and "residual" (shaped like the result) are added in the
    accumulator's type. Only a weight gradient can have a batch of 0.
    """

    direction: Pass
    batch: int
    groups: int
    channels: int  # per group
    filters: int  # per group
    window: Window
    dtype: DType
    conjugate: bool = False  # conjugate the factor that is not y
    activation: Activation = Activation.none
    precision: Precision = Precision.full
    algorithm: Algorithm = Algorithm.auto
    fill: complex = 0  # what "zeros" padding reads, in the accumulator's type; forward only

    @property
    def operands(self) -> tuple[str, str]:
        return _ROLES[self.direction][:2]

    @property
    def result(self) -> str:
        return _ROLES[self.direction][2]


_ROLES = {
    Pass.forward: ("x", "w", "y"),
    Pass.backward_input: ("y", "w", "x"),
    Pass.backward_weight: ("y", "x", "w"),
}


@dataclass(frozen=True, slots=True)
class Pool:
    """Forward: "x" gives "y", and for max perhaps "indices". Backward: "dy", and for max "x", give "dx".

    Every max window has a real cell. An average divides by `divisor` if there is one, else by the taps inside
    the padded input (`count_padding`) or inside the input; a window with nothing to count gives 0.

    Forward, and without indices, padding follows each axis's mode, and "zeros" padding reads `fill` if there is one.
    Such padding counts as real cells. For a maximum or minimum, `fill` is a value that x's dtype holds.
    """

    reduction: Reduction
    backward: bool
    batch: int
    channels: int
    window: Window
    count_padding: bool = True
    divisor: int | None = None
    fill: float | None = None
    dtype: DType | None = None  # an average is summed in this type's accumulator; None stands for the type of "y"

    @property
    def reads_padding(self) -> bool:
        return self.fill is not None or any(axis.mode is not Padding.zeros for axis in self.window)


@dataclass(frozen=True, slots=True)
class AdaptivePool:
    """Roles as in `Pool`. Window `o` of `n` covers cells `floor(o * size / n)` to `ceil((o + 1) * size / n)`.

    Where a fixed window does the same, as in global pooling, the problem is a `Pool` instead.
    """

    reduction: Reduction
    backward: bool
    batch: int
    channels: int
    sizes: Shape
    positions: Shape


@dataclass(frozen=True, slots=True)
class Unpool:
    """ "y" and integer "indices", both (batch, channels, *positions), give "x" (batch, channels, *sizes).

    The last duplicate in C order wins. Indices were checked, except under graph capture.
    """

    batch: int
    channels: int
    sizes: Shape
    positions: Shape


@dataclass(frozen=True, slots=True)
class Columns:
    """ "x" gives "columns" (batch, channels * all taps, all positions); backward, "columns" sum into "x"."""

    backward: bool
    batch: int
    channels: int
    window: Window


@dataclass(frozen=True, slots=True)
class Resampling:
    """A 1-D convolution whose stride is the fraction `down / up`, in its lowest terms. One filter serves every line.

    "x" (batch, channels, size) and "w" (taps,) give "y" (batch, channels, positions), summed in `dtype`:

        y[position] = the sum over cells of x[cell] * w[start + position * down - cell * up]

    Terms beyond the ends of x or w are left out. So each position reads one phase of w: every `up`th tap.
    """

    batch: int
    channels: int
    size: int
    taps: int
    up: int
    down: int
    start: int
    positions: int
    dtype: DType


Problem = Conv | Pool | AdaptivePool | Unpool | Columns | Resampling
