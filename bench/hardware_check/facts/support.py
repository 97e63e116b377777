"""What the facts share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from gpuconv.gpu.runtime.cupy_runtime import CupyRuntime

RUNTIME = CupyRuntime()
SOURCE = Path(__file__).with_name("kernels.cu").read_text()
ONE = (1,)
NOT_REHEARSED: set[Callable[[], object]] = set()


def needs_hardware(fact: Callable[[], object]) -> Callable[[], object]:
    """Marks a fact about a clock, clusters or `torch.cuda`, none of which a virtual GPU has."""
    NOT_REHEARSED.add(fact)
    return fact


def kernel(name: str, *options: str) -> Any:
    raw = cupy.RawKernel(SOURCE, name, options=options)
    raw.compile()
    return raw


def zeros(count: int = 1) -> Any:
    return cupy.zeros(count, np.int32)


def expect(found: object, wanted: object) -> None:
    assert found == wanted, f"found {found}, not {wanted}"
