"""Arguments as users write them, as an operator's schema takes them, and back. A symbolic integer stays one."""

from collections.abc import Mapping
from typing import Any

import torch

from gpuconv.arguments.normalisation import entries, flag, integer, per_axis
from gpuconv.arguments.windows import padding_pairs
from gpuconv.geometry.window import Shape

Options = Mapping[str, Any]  # an operator's arguments other than its tensors, by name; sequences are tuples

RANKED = "int rank, bool? channels_last"
STEPS = "SymInt[] stride, SymInt[] padding, str? named_padding, SymInt[] dilation"


def word(name: str, value: Any) -> Any:
    """The operator checks which string it is."""
    if not (isinstance(value, str) or (value is None and name in ("activation", "backend"))):
        raise TypeError(f"{name} must be a string, not {value!r}")
    return value


def length(name: str, value: Any, least: int = 1) -> Any:
    return value if isinstance(value, torch.SymInt) else integer(name, value, least)


def lengths(name: str, value: Any, rank: int, least: int = 1) -> Shape:
    return tuple(length(name, item, least) for item in per_axis(name, value, rank))


def flat_padding(padding: Any, rank: int) -> Shape:
    return tuple(side for pair in padding_pairs(padding, rank, length) for side in pair)


def window_stride(stride: Any, taps: Shape) -> Shape:
    return taps if stride is None or entries(stride) == [] else lengths("stride", stride, len(taps))


def ranked(rank: int, channels_last: Any, backend: Any) -> dict[str, Any]:
    """The arguments of `RANKED`, and the backend."""
    last = None if channels_last is None else flag("channels_last", channels_last)
    return {"rank": rank, "channels_last": last, "backend": word("backend", backend)}


def steps(rank: int, stride: Any, padding: Any, dilation: Any) -> dict[str, Any]:
    """The arguments of `STEPS`."""
    named = isinstance(padding, str)
    return {
        "stride": lengths("stride", stride, rank),
        "padding": () if named else flat_padding(padding, rank),
        "named_padding": padding if named else None,
        "dilation": lengths("dilation", dilation, rank),
    }


def padding_of(options: Options) -> Any:
    """A name, or a (before, after) pair for each axis."""
    named, sides = options.get("named_padding"), options["padding"]
    return tuple(zip(sides[::2], sides[1::2])) if named is None else named


def keywords(options: Options) -> dict[str, Any]:
    """As a gpuconv function takes them. The rank is in its name."""
    found = {name: value for name, value in options.items() if name not in ("rank", "named_padding")}
    return found | {"padding": padding_of(options)} if "padding" in found else found
