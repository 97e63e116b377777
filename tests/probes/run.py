"""Runs the probes on any `Runtime`."""

from pathlib import Path

import numpy as np

from gpuconv.gpu.plan import Kernel, Launch, Plan
from gpuconv.gpu.runtime.program import Program
from gpuconv.gpu.runtime.protocol import Runtime
from tests.probes.probes import PROBES
from tests.support.sources import kernels_from

FOLDER = Path(__file__).parent
KERNEL = Kernel.of("probe", **{name.upper(): number for number, name in enumerate(PROBES)})
_INPUT_BYTES, _OUTPUT_BYTES = 80, 32  # for each lane


def _lane_bytes(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(32, -1).view(np.uint8)


def run_probe(runtime: Runtime, name: str) -> np.ndarray:
    """The outputs, with the shape and dtype of the probe's `expected`."""
    given, expected, _ = PROBES[name]
    inputs = np.hstack([_lane_bytes(part) for part in given])
    inputs = np.pad(inputs, ((0, 0), (0, _INPUT_BYTES - inputs.shape[1])))
    launch = Launch(KERNEL, 1, 32, ("inputs", "outputs"), {"probe": KERNEL[name.upper()]}, shared_bytes=1024)
    with kernels_from(FOLDER):
        program = Program(runtime, Plan(name, (launch,)), launch.buffers)
    outputs = runtime.upload(np.full((32, _OUTPUT_BYTES), 0xA5, np.uint8))
    program(runtime.upload(inputs), outputs)
    return runtime.download(outputs)[:, : expected.nbytes // 32].copy().view(expected.dtype).reshape(expected.shape)


def wrong_lanes(name: str, outputs: np.ndarray) -> list[int]:
    """The lanes whose bits differ from the expected ones. Any NaN will do for a NaN."""
    expected = PROBES[name].expected
    bits = f"u{expected.itemsize}"
    with np.errstate(invalid="ignore"):
        right = (outputs.view(bits) == expected.view(bits)) | (np.isnan(outputs) & np.isnan(expected))
    return np.flatnonzero(~right.reshape(32, -1).all(1)).tolist()


def in_hexadecimal(outputs: np.ndarray) -> list[str]:
    """Lane by lane."""
    return [row.tobytes().hex() for row in _lane_bytes(outputs)]
