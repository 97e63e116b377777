"""Arguments as users spell them, as an operator's schema takes them, and back. torch.compile traces the way in."""

from collections.abc import Callable
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch

import gpuconv
from gpuconv.arguments.normalisation import flag, integer, integers
from gpuconv.arguments.windows import padding_pairs

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")

RANKED = "int rank, bool? channels_last"
STEPS = "int[] stride, int[] padding, str? named_padding, int[] dilation"


def with_rank(function: Callable[Concatenate[int, Parameters], Returned], rank: int) -> Callable[Parameters, Returned]:
    pinned: Any = partial(function, rank)
    pinned.__name__, pinned.__doc__ = f"{function.__name__}{rank}d", function.__doc__
    pinned.request = getattr(gpuconv, pinned.__name__).request
    return pinned


def word(name: str, value: Any) -> Any:
    """The operator checks which string it is."""
    if not (isinstance(value, str) or (value is None and name in ("activation", "backend"))):
        raise TypeError(f"{name} must be a string, not {value!r}")
    return value


def layout_flag(channels_last: Any) -> bool | None:
    return None if channels_last is None else flag("channels_last", channels_last)


def length(name: str, value: Any) -> Any:
    """An integer that stays symbolic if it is. The operator checks its range."""
    return value if type(value) is int or isinstance(value, torch.SymInt) else integer(name, value)


def flat_padding(padding: Any, rank: int) -> list[int]:
    return [side for pair in padding_pairs(padding, rank) for side in pair]


def steps(rank: int, stride: Any, padding: Any, dilation: Any) -> dict[str, Any]:
    """The arguments of `STEPS`."""
    named = isinstance(padding, str)
    return {
        "stride": integers("stride", stride, rank),
        "padding": [] if named else flat_padding(padding, rank),
        "named_padding": padding if named else None,
        "dilation": integers("dilation", dilation, rank),
    }


def keywords(values: dict[str, Any]) -> dict[str, Any]:
    """An operator's arguments as a gpuconv function takes them."""
    found = dict(values)
    named = found.pop("named_padding", None)
    if "padding" in found:
        found["padding"] = list(zip(found["padding"][::2], found["padding"][1::2])) if named is None else named
    return found
