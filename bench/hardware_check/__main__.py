"""Checks gpuconv on a real GPU, from a bare checkout. Without one, runs the stages that can do without."""

import argparse
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from bench import records
from bench.cases import FAMILIES
from bench.hardware_check.runner import Check, run_stages
from bench.hardware_check.stages import STAGES
from bench.records import Record
from bench.tables import report
from gpuconv.dispatch import gpu_status

_FAULTS_SHOWN = 15


def _summary(found: Sequence[Record]) -> str:
    """What the jobs themselves recorded."""
    lines = []
    for kind in ("fact", "probe", "test"):
        results = [record for record in found if kind in record]
        if results:
            counts = Counter(record["outcome"] for record in results)
            lines.append(f"{kind}s: " + ", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
        failed = [record for record in results if record["outcome"] == "failed"]
        lines += [f"  {record[kind]}: {record['why'][:150]}" for record in failed[:_FAULTS_SHOWN]]
    cases = [record for record in found if "key" in record]
    return "\n".join([*lines, report(cases) if cases else ""])


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m bench.hardware_check", description=__doc__)
    add, names = parser.add_argument, [stage.name for stage in STAGES]
    add("--stage", nargs="+", choices=names, default=names, help="run only these stages")
    add("--family", nargs="+", choices=FAMILIES, default=FAMILIES, help="compile, sanitize and time only these")
    add("--out", type=Path, default=Path("results"), help="the folder for the JSONL file and the log")
    add("--workers", type=int, default=min(os.cpu_count() or 1, 16), help="processes at a time")
    add("--seconds", type=float, default=525, help="the limit for the whole run (default: 525)")
    args = parser.parse_args(argv)
    if args.workers < 1 or not args.seconds > 0:
        parser.error("--workers and --seconds must be positive")
    obstacle = gpu_status.find().obstacle
    if obstacle:
        print(f"NOTHING BELOW RUNS ON A GPU: {obstacle}")
    check = Check(args.out.resolve(), args.workers, args.family, on_gpu=not obstacle)
    earlier = len(records.read(check.results))
    passed = run_stages(check, [stage for stage in STAGES if stage.name in args.stage], args.seconds)
    print(_summary(records.read(check.results)[earlier:]))
    print(f"{'No job failed' if passed else 'FAILED'}; see {check.results} and {check.log}")
    return int(not passed)


if __name__ == "__main__":
    raise SystemExit(main())
