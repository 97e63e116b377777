"""Runs the probes on any `Runtime`. `record(device)` gives what a hardware check should keep."""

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


def run_probe(device: Runtime, name: str) -> np.ndarray:
    """The outputs, with the shape and dtype of the probe's `expected`."""
    given, expected, _ = PROBES[name]
    inputs = np.hstack([_lane_bytes(part) for part in given])
    inputs = np.pad(inputs, ((0, 0), (0, _INPUT_BYTES - inputs.shape[1])))
    launch = Launch(KERNEL, 1, 32, ("inputs", "outputs"), {"probe": KERNEL[name.upper()]}, 0, 1024)
    with kernels_from(FOLDER):
        program = Program(device, Plan(name, (launch,)), launch.buffers)
    outputs = device.upload(np.full((32, _OUTPUT_BYTES), 0xA5, np.uint8))
    program(device.upload(inputs), outputs)
    return device.download(outputs)[:, : expected.nbytes // 32].copy().view(expected.dtype).reshape(expected.shape)


def wrong_lanes(name: str, outputs: np.ndarray) -> list[int]:
    """The lanes whose bits differ from the expected ones. Any NaN will do for a NaN."""
    expected = PROBES[name].expected
    bits = f"u{expected.itemsize}"
    with np.errstate(invalid="ignore"):
        right = (outputs.view(bits) == expected.view(bits)) | (np.isnan(outputs) & np.isnan(expected))
    return np.flatnonzero(~right.reshape(32, -1).all(1)).tolist()


def record(device: Runtime) -> dict[str, dict[str, list]]:
    """For each probe that the card can run: its "wrong_lanes", and each lane's "outputs" in hexadecimal."""
    results = {name: run_probe(device, name) for name, probe in PROBES.items() if probe.arch <= device.device().arch}
    return {
        name: {"wrong_lanes": wrong_lanes(name, found), "outputs": [row.tobytes().hex() for row in _lane_bytes(found)]}
        for name, found in results.items()
    }
