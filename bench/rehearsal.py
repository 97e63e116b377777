"""The GPU benchmark at small sizes, with its checks and without its clock."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch

from bench.machines import Gpu, SharedGpu
from bench.measure import Options, measure
from bench.networks import NetworkCase
from bench.outcomes import record_all
from bench.records import OURS, TUNED, Record
from gpuconv.gpu.runtime import tuner
from workloads.cases import Case

_CELLS = 50_000


def _errors(case: Case | NetworkCase, machine: Gpu, options: Options) -> Record:
    record = measure(case, machine, options)
    assert "failure" not in record, record["failure"]
    machine.release()
    ours = {name: record[name]["error"] for name in (OURS, TUNED) if name in record}
    return ours | {candidate["label"]: candidate["error"] for candidate in record.get("candidates", ())}


def rehearse(cases: Sequence[Case | NetworkCase], options: Options, path: Path) -> int:
    """Records each case as a test, which no table or chart reads. Gives the process's exit status."""
    machine, options = SharedGpu() if torch.cuda.is_available() else Gpu(), replace(options, timed=False)
    small = [case.shrunk(_CELLS) if isinstance(case, Case) else case.shrunk() for case in cases]
    checks = {f"bench/{case.key}": partial(_errors, case, machine, options) for case in small}
    # With an empty cache the tuner has to run. It only warns of a wrong plan, as does the check of Hopper's kernels.
    with (
        TemporaryDirectory() as folder,
        patch.object(tuner, "cache_folder", lambda: Path(folder)),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("error", module="gpuconv")
        return record_all(path, "test", checks)
