"""A kernel's source text: the prelude, its constants, and its file with the headers pasted in.

Headers are pasted because CuPy's disk cache does not notice when an included file changes.
"""

import re
from enum import Enum
from functools import cache
from pathlib import Path

import numpy as np

from gpuconv.gpu.plan import Constant, Kernel, Template

_PACKAGE = Path(__file__).parents[2]
# A wheel has the kernels inside the package, and a checkout has them beside it.
KERNELS = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"
_INCLUDE = re.compile(r'#include "(.+)"')
_C_TYPES = {
    "bool": "Boolean",
    "float32": "float",
    "float64": "double",
    "float16": "f16",
    "bfloat16": "bf16",
    "complex64": "Complex<float>",
    "complex128": "Complex<double>",
    **{f"{prefix}int{bits}": f"{prefix or 'i'}{bits}" for prefix in ("", "u") for bits in (8, 16, 32, 64)},
}


def path(name: str) -> str:
    """Of the kernel's file within kernels/. No two families have a kernel of one name."""
    (found,) = KERNELS.glob(f"*/{name}.cu")
    return found.relative_to(KERNELS).as_posix()


@cache
def read(name: str) -> str:
    return (KERNELS / name).read_text(encoding="utf-8")


def paste(name: str, text: str, seen: set[str]) -> str:
    """`text` with each header that is not yet in `seen` in place of its #include."""
    lines = [f'#line 1 "{name}"']
    for number, line in enumerate(text.splitlines(), 2):
        include = _INCLUDE.match(line)
        if include and include[1] not in seen:
            seen.add(include[1])
            lines += [paste(include[1], read(include[1]), seen), f'#line {number} "{name}"']
        else:
            lines.append("" if include else line)
    return "\n".join(lines)


@cache
def unspecialised(name: str) -> tuple[str, str]:
    """The text before a kernel's constants, and the text after them."""
    prelude, file = "common/prelude.cuh", path(name)
    seen = {prelude}
    return paste(prelude, read(prelude), seen), paste(file, read(file), seen)


def _spell(value: Constant) -> str:
    match value:
        case Enum():
            return f"{type(value).__name__}::{value.name}"
        case bool():
            return str(value).lower()
        case int():
            return str(value)
        case np.dtype():
            return _C_TYPES[value.name]
        case Template():
            return f"{value.name}<{', '.join(map(_spell, value.arguments))}>"
        case tuple():
            return f"{{{', '.join(map(_spell, value))}}}"
    raise TypeError(f"{value!r} cannot be a kernel constant")


def declare(name: str, value: Constant) -> str:
    if isinstance(value, np.dtype | Template):
        return f"using {name} = {_spell(value)};"
    if isinstance(value, tuple):
        return f"__device__ constexpr int {name}[] = {_spell(value)};"
    return f"constexpr auto {name} = {_spell(value)};"


def source(kernel: Kernel) -> str:
    prelude, body = unspecialised(kernel.name)
    return "\n".join([prelude, '#line 1 "constants"', *(declare(*item) for item in kernel.constants), body, ""])
