"""A checked call: the problem, and how the caller's arrays map onto it."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from gpuconv.geometry.boxes import dense_strides
from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.problems import Problem
from gpuconv.geometry.window import Shape

Axes = tuple[int | None, ...]  # for each axis of the problem, the caller's axis, or None if it was left out

_UNPICKLABLE = (TypeError, AttributeError, pickle.PicklingError)
_IN_ORDER = tuple(range(8))


class Spec(NamedTuple):
    """All that checking needs to know of an array. Strides are in bytes, and the dtype is in native order."""

    shape: Shape
    strides: Shape
    dtype: DType
    is_list: bool = False  # the caller wrote a list, so did not choose the dtype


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
        return sorted(range(len(self.shape)), key=lambda axis: axis == self.channel_axis)

    @property
    def strides(self) -> Shape:
        """In bytes, of what `allocate` gives."""
        return dense_strides(self.shape, self.order, self.dtype.itemsize)

    def __post_init__(self) -> None:
        if prod(filter(None, self.shape)) * self.dtype.itemsize >= 2**56:
            raise MemoryError(f"a {self.dtype} result of shape {self.shape} is too large for any memory")


@dataclass(frozen=True, slots=True)
class Call:
    problem: Problem
    inputs: tuple[Operand | None, ...]  # one for each array argument
    results: tuple[Result, ...]


@dataclass(frozen=True, eq=False)
class Operation:
    """A public function: `describe(name, rank, *specs, *options)` checks a call to it."""

    name: str
    arrays: tuple[str, ...]  # the names of its array arguments
    describe: Callable[..., Call]


class Request(NamedTuple):
    """A call without its arrays."""

    operation: Operation
    rank: int | None  # pinned by a suffixed name
    options: bytes  # from `freeze`
    list_weight: bool = False

    @property
    def name(self) -> str:
        return self.operation.name + (f"{self.rank}d" if self.rank else "")

    def describe(self, specs: tuple[Spec | None, ...]) -> Call:
        return _describe(self, specs)


@lru_cache(maxsize=1024)
def _describe(request: Request, specs: tuple[Spec | None, ...]) -> Call:
    if request.list_weight and specs[1]:
        specs = (specs[0], specs[1]._replace(is_list=True), *specs[2:])
    return request.operation.describe(request.name, request.rank, *specs, *pickle.loads(request.options))


def freeze(options: tuple[Any, ...]) -> bytes:
    """A cache key that, unlike the tuple, takes lists and tells 1 from 1.0 and True."""
    try:
        return pickle.dumps(options)
    except _UNPICKLABLE:
        return pickle.dumps(tuple(map(_picklable, options)))


@dataclass(frozen=True, repr=False)
class _Unusable:
    """Stands in for a generator or the like, so that the check that refuses it can name the argument."""

    text: str

    def __repr__(self) -> str:
        return self.text


def _picklable(option: Any) -> Any:
    try:
        pickle.dumps(option)
    except _UNPICKLABLE:
        return _Unusable(repr(option))
    return option
