"""PTX's declarations and numbers."""

import re
import struct
from dataclasses import dataclass

from tests.virtual_gpu.executor.errors import PtxError

# The name that a declaration ends with, and then the 12 of `%r<12>` or an array's brackets.
DECLARED = re.compile(r"([%\w$]+)\s*(?:<(\d+)>|((?:\[\d*\]\s*)*))\s*$")
_TYPE = re.compile(r"\.(?:[busf]|bf)(\d+)(x2)?\b")


@dataclass(frozen=True)
class Variable:
    name: str
    size: int
    alignment: int
    item_bytes: int


def variable(declaration: str) -> Variable:
    kind, declared = _TYPE.search(declaration), DECLARED.search(declaration)
    if not kind or not declared:
        raise PtxError(f"cannot read the declaration {declaration!r}")
    vector = re.search(r"\.v(\d)", declaration)
    alignment = re.search(r"\.align\s+(\d+)", declaration.split(".ptr")[0])  # one after .ptr is the target's
    item_bytes = int(kind[1]) // 8 * (2 if kind[2] else 1)
    size = element_bytes = item_bytes * (int(vector[1]) if vector else 1)
    for count in re.findall(r"\[(\d*)\]", declared[3] or ""):
        size *= int(count or 0)
    return Variable(declared[1], size, int(alignment[1]) if alignment else element_bytes, item_bytes)


def is_number(text: str) -> bool:
    return text[0] in "-0123456789"


def number_bits(text: str, kind: str) -> int:
    """The bits of a literal, in an instruction or a variable whose type is `kind`, such as "f32"."""
    prefix = text[:2].lower()
    if prefix in ("0f", "0d"):
        if (prefix, kind) not in (("0f", "f64"), ("0d", "f32")):
            return int(text[2:], 16)
        (value,) = struct.unpack(">" + prefix[1], bytes.fromhex(text[2:]))
    elif "." in text:
        value = float(text)
    else:
        digits = text.rstrip("U")
        is_octal = digits.lstrip("-").startswith("0") and digits.lstrip("-").isdigit()
        return int(digits, 8 if is_octal else 0) % 2**64
    return int.from_bytes(struct.pack("<d" if kind == "f64" else "<f", value), "little")


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step
