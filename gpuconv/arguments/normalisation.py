"""Integers, per-axis values, flags and names."""

import operator
import reprlib
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, SupportsIndex, TypeVar

import numpy as np

from gpuconv.geometry.window import Shape

Ints = SupportsIndex | Sequence[SupportsIndex]
PaddingLike = SupportsIndex | str | Sequence[Ints]

MAX_RANK = 6
LARGEST = 2**40  # keeps every coordinate far inside 64 bits

Choice = TypeVar("Choice", bound=StrEnum)


def is_masked(value: Any) -> bool:
    """True of NumPy's and astropy's masked arrays. The `mask` of a data frame is a method, and does not count."""
    return hasattr(value, "mask") and isinstance(value.mask, np.ndarray | np.bool_)


def entries(value: Any) -> list[Any] | None:
    """The items of a list, tuple or array; None for anything that is a single value."""
    if type(value) is int:
        return None
    if hasattr(value, "tolist") and not is_masked(value):
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple | range) else None


def integer(name: str, value: Any, least: int = 1) -> int:
    try:
        if type(value) is not int and (isinstance(value, bool | np.bool_) or is_masked(value)):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {reprlib.repr(value)}") from None
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    if number > LARGEST:
        raise ValueError(f"{name} must be at most 2**40, not {number}")
    return number


def per_axis(name: str, value: Any, rank: int) -> list[Any]:
    items = entries(value)
    if items is None:
        return [value] * rank
    if len(items) not in (1, rank):
        raise ValueError(
            f"{name}={reprlib.repr(value)} has {len(items)} entries; give one, or one for each of the {rank} "
            "spatial axes"
        )
    return items * rank if len(items) == 1 else items


def integers(name: str, value: Any, rank: int, least: int = 1) -> Shape:
    return tuple(integer(name, item, least) for item in per_axis(name, value, rank))


def whole_shape(name: str, value: Any) -> Shape:
    if getattr(value, "ndim", 0) > 1:
        raise TypeError(f"{name} must be a shape, not an array of shape {tuple(value.shape)}; pass its .shape")
    items = entries(value)
    if items is None:
        raise TypeError(f"{name} must be a whole shape such as (8, 3, 32, 32), not {value!r}")
    return tuple(integer(name, item, 0) for item in items)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice(name: str, value: Any, choices: type[Choice]) -> Choice:
    if isinstance(value, str) and value in choices.__members__:
        return choices(value)
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{name} must be one of {', '.join(repr(str(item)) for item in choices)}, not {value!r}")
