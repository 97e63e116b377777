"""A call as it was written (`Request`), and once checked (`Call`): its problem, and how its arrays map onto that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

from gpuconv.arguments.promotion import check_dtype
from gpuconv.geometry.boxes import dense_strides
from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.problems import Problem
from gpuconv.geometry.window import Shape

Axes = tuple[int | None, ...]  # for each axis of the problem, the caller's axis, or None if it was left out

_IN_ORDER = tuple(range(8))


class Spec(NamedTuple):
    """All that checks and plans depend on of an array. Strides are in bytes."""

    shape: Shape
    strides: Shape
    dtype: DType
    gpu: int | None = None  # None on the host
    low_bits: int = 0  # of a GPU array's address, which give its alignment

    @property
    def native(self) -> "Spec":
        return self if self.dtype.isnative else self._replace(dtype=self.dtype.newbyteorder())


@dataclass(frozen=True, slots=True)
class Operand:
    role: str
    axes: Axes

    def arrange(self, values: Shape, missing: int) -> Shape:
        """A shape or strides of the caller's, in the problem's axis order."""
        return tuple(missing if axis is None else values[axis] for axis in self.axes)

    def view(self, array: Array) -> Array:
        """The caller's array with the problem's axes."""
        if self.axes == _IN_ORDER[: len(self.axes)]:
            return array
        array = array.transpose([axis for axis in self.axes if axis is not None])
        return array[tuple(None if axis is None else slice(None) for axis in self.axes)]


@dataclass(frozen=True, slots=True)
class Result:
    operand: Operand
    shape: Shape  # as the caller sees it
    dtype: DType
    channel_axis: int | None = None  # set when that axis is to be innermost in memory though it is not last
    steps: Shape = field(init=False)  # its strides, in elements

    def allocate(self, empty: Callable[[Shape, DType], Array]) -> Array:
        axis, shape = self.channel_axis, self.shape
        if axis is None:
            return empty(shape, self.dtype)
        last = len(shape) - 1
        memory = empty((*shape[:axis], *shape[axis + 1 :], shape[axis]), self.dtype)
        return memory.transpose(*range(axis), last, *range(axis, last))

    @property
    def order(self) -> list[int]:
        """The axes in memory, slowest first."""
        order = list(range(len(self.shape)))
        if self.channel_axis is not None:
            order.append(order.pop(self.channel_axis))
        return order

    @property
    def strides(self) -> Shape:
        """In bytes, of what `allocate` gives."""
        return tuple(step * self.dtype.itemsize for step in self.steps)

    def __post_init__(self) -> None:
        if prod(filter(None, self.shape)) * self.dtype.itemsize >= 2**56:
            raise MemoryError(f"a {self.dtype} result of shape {self.shape} is too large for any memory")
        object.__setattr__(self, "steps", dense_strides(self.shape, self.order))


@dataclass(frozen=True, slots=True)
class Call:
    problem: Problem
    inputs: tuple[Operand | None, ...]  # one for each array argument
    results: tuple[Result, ...]

    @property
    def operands(self) -> tuple[Operand | None, ...]:
        return (*self.inputs, *(result.operand for result in self.results))


class Operation(NamedTuple):
    """What one public name does."""

    name: str
    rank: int | None  # fixed by a name that ends in 1d, 2d or 3d
    arrays: tuple[str, ...]  # the names of its array arguments
    check: Callable[..., Call]  # of a request and a `Spec` for each array


@dataclass(slots=True)
class Request:
    operation: Operation
    arrays: Sequence[Array]
    options: Any  # ConvOptions or PoolOptions
    out: Array = None
    backend: Any = None
    # What is lost in turning the caller's arguments into NumPy or CuPy arrays:
    list_weight: bool = False  # the weight was a list, so the caller did not choose its dtype
    private_out: bool = False  # the memory of `out` has no second address

    def check(self, specs: Sequence[Spec | None]) -> Call:
        """Raises an error that names the argument at fault. `specs` stand for the arrays, which are not looked at."""
        for name, spec in zip(self.operation.arrays, specs):
            if spec:
                check_dtype(name, spec.dtype)
            elif name not in ("bias", "residual"):
                raise TypeError(f"{name} must be an array, not None")
        return self.operation.check(self, *[spec and spec.native for spec in specs])
