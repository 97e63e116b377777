"""Checks gpuconv on a real GPU, from a bare checkout. Without one, runs the stages that can do without."""

import argparse
import os
from collections import Counter
from collections.abc import Sequence
from math import inf
from pathlib import Path

from bench.hardware_check.runner import Check, run_stages, this_run
from bench.hardware_check.stages import STAGES
from bench.records import Record
from bench.tables import report
from gpuconv.gpu.runtime import gpu_status
from workloads.cases import FAMILIES

_FAULTS_SHOWN = 15
_SECONDS = 525
_REHEARSAL_SECONDS = 3600  # only a hang should reach it


def _summary(found: Sequence[Record]) -> str:
    """What the jobs themselves recorded."""
    lines = []
    for kind in ("fact", "test"):
        results = {record[kind]: record for record in found if kind in record}.values()
        if results:
            counts = Counter(record["outcome"] for record in results)
            lines.append(f"{kind}s: " + ", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
        failed = [record for record in results if record["outcome"] == "failed"]
        lines += [f"  {record[kind]}: {record['why'][:150]}" for record in failed[:_FAULTS_SHOWN]]
    cases = list({record["key"]: record for record in found if "key" in record}.values())
    return "\n".join([*lines, report(cases) if cases else ""])


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m bench.hardware_check", description=__doc__)
    add, names = parser.add_argument, [stage.name for stage in STAGES]
    add("--stage", nargs="+", choices=names, default=names, help="run only these stages")
    add("--family", nargs="+", choices=FAMILIES, default=FAMILIES, help="compile, sanitize and time only these")
    add("--out", type=Path, help="the folder for the JSONL file and the log (default: results, or its rehearsal/)")
    add("--workers", type=int, default=min(os.cpu_count() or 1, 16), help="processes at a time")
    add("--seconds", type=float, help=f"the limit for the whole run (default: {_SECONDS}, unless rehearsing)")
    add("--resume", action="store_true", help="go on with the last run, skipping the jobs and tests that passed")
    add("--rehearse", action="store_true", help="run a small, untimed sample of each stage, as a virtual GPU can")
    args = parser.parse_args(argv)
    if args.seconds is None:
        args.seconds = _REHEARSAL_SECONDS if args.rehearse else _SECONDS
    if args.workers < 1 or not args.seconds > 0:
        parser.error("--workers and --seconds must be positive")
    unavailable = gpu_status.find().unavailable
    if unavailable and args.rehearse:
        parser.error(f"--rehearse needs a GPU, or `python -m tests.virtual_gpu` before the command: {unavailable}")
    if unavailable:
        print(f"NOTHING BELOW RUNS ON A GPU: {unavailable}")
    folder = args.out or Path("results/rehearsal" if args.rehearse else "results")
    check = Check(folder.resolve(), args.workers, args.family, on_gpu=not unavailable, rehearsing=args.rehearse)
    stages = [stage for stage in STAGES if stage.name in args.stage]
    if args.rehearse:
        stages = [stage._replace(alone=False, job_seconds=inf) for stage in stages]
    passed = run_stages(check, stages, args.seconds, resume=args.resume)
    print(_summary(this_run(check.results)))
    verdict = "No job failed" if passed else "FAILED or out of time (--resume runs what is left)"
    print(f"{verdict}{' in this rehearsal' * args.rehearse}; see {check.results} and {check.log}")
    return int(not passed)


if __name__ == "__main__":
    raise SystemExit(main())
