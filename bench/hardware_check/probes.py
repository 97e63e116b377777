"""Records what each PTX wrapper gives on this GPU: `probes RESULTS`. The probes themselves are in tests/probes."""

import sys
from importlib import import_module
from pathlib import Path

from bench import records
from gpuconv.gpu.runtime.protocol import Runtime


def record_probes(device: Runtime, results: Path) -> int:
    """Keeps wrong outputs too, since they show how the hardware differs. Gives the process's exit status."""
    found = import_module("tests.probes.run").record(device)  # by name, as the tests are not typed
    for name, probe in found.items():
        wrong = probe["wrong_lanes"]
        outcome = {"outcome": "failed", "why": f"lanes {wrong} differ"} if wrong else {"outcome": "passed"}
        records.append(results, {"probe": name, "card": device.device().name} | outcome | probe)
    return int(any(probe["wrong_lanes"] for probe in found.values()))


if __name__ == "__main__":
    from gpuconv.gpu.runtime.cupy_runtime import CupyRuntime

    raise SystemExit(record_probes(CupyRuntime(), Path(sys.argv[1])))
