"""Times gpuconv beside PyTorch, and reports the ratios. See docs/benchmarks.md."""

import argparse
import os
import re
import signal
from _thread import interrupt_main
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, count
from math import inf
from pathlib import Path
from threading import TIMEOUT_MAX, Timer

import gpuconv
from bench import records
from bench.filter_cases import filter_cases
from bench.networks import CPU_NETWORKS, GPU_NETWORKS, NetworkCase
from bench.tables import report, scaling, write_csv
from bench.walks import walks
from workloads.cases import CPU_CASES, FAMILIES, GPU_CASES, SURVEY_HALVES, TEXTBOOK, Case, survey_cases

_GPU_SECONDS = 520  # with the start and the report, under ten minutes
UNFINISHED = 3  # an exit status


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", type=_pattern, help="keep cases whose row/layer/dtype/layout/pass matches all these")
    add("--family", nargs="+", choices=[*FAMILIES, NetworkCase.family], help="keep only these families")
    add("--device", choices=["gpu", "cpu"], help="default: the GPU if there is one")
    add("--threads", type=int, nargs="+", help="on the CPU, a run for each count (default: 1, and all cores)")
    add("--sweep", action="store_true", help="instead, look for cliffs; patterns then match the walks' names")
    add("--filters", action="store_true", help="instead, race gpuconv.ndimage and gpuconv.signal against SciPy's")
    add("--survey", choices=SURVEY_HALVES, help="instead, time that half of the float16 layers from other networks")
    add("--list", action="store_true", help="name the cases and stop")
    add("--json", type=Path, help="the file to append results to (default: results/bench-DEVICE.jsonl)")
    add("--resume", action="store_true", help="skip cases that the file already has")
    add(
        "--seconds",
        type=float,
        help=f"stop after so long (default: {_GPU_SECONDS} on the GPU, never on the CPU)",
    )
    add("--rehearse", action="store_true", help="on the GPU, check the cases at small sizes and time nothing")
    add("--report", action="store_true", help="measure nothing, and report what the file has")
    add("--markdown", type=Path, help="also write the tables here")
    add("--csv", type=Path, help="write every case's line here")
    add("--chart", type=Path, help="draw the ratios into this PNG or SVG file")
    add("--no-tune", action="store_true", help="on the GPU, skip the times under gpuconv.autotune()")
    add("--no-compile", action="store_true", help="on the GPU, skip the torch.compile peers")
    add("--peers-from", type=Path, help="take PyTorch's times from an earlier file, for quick tuning")
    add("--candidates", action="store_true", help="on the GPU, also record every candidate plan's time")
    return parser


@contextmanager
def _stopping_after(seconds: float) -> Iterator[None]:
    """Ends the block as Ctrl-C does. A case that is cut short is lost, but not what it has compiled and tuned."""
    timer = Timer(min(seconds, TIMEOUT_MAX), interrupt_main)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        with suppress(KeyboardInterrupt):
            timer.start()
            yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)


def _in_turn(cases: Sequence[Case | NetworkCase]) -> list[Case | NetworkCase]:
    """Rows take turns, so that a run that is cut short has some of each. Networks, which are slow, come last."""
    turns = defaultdict[str, Iterator[int]](count)
    return sorted(cases, key=lambda case: (isinstance(case, NetworkCase), next(turns[case.row])))


def _measure(
    runs: Mapping[int, Sequence[Case | NetworkCase]], on_gpu: bool, args: argparse.Namespace, path: Path
) -> int:
    """`runs` has the cases for each count of CPU threads."""
    # Imported late, so that --list and --report need no PyTorch.
    from bench.machines import Cpu, SharedGpu
    from bench.measure import Options, measure_all
    from bench.rehearsal import rehearse

    options = Options(on_gpu and not args.no_tune, on_gpu and not args.no_compile, args.candidates)
    path.parent.mkdir(parents=True, exist_ok=True)
    if args.rehearse:
        return rehearse(runs[1], options, path)
    with _stopping_after(args.seconds or (_GPU_SECONDS if on_gpu else inf)):
        for threads, cases in runs.items():
            stored = records.latest_cases(args.peers_from, threads=threads) if args.peers_from else {}
            measure_all(cases, SharedGpu() if on_gpu else Cpu(threads), replace(options, stored=stored), path)
    return 0


def _waiting(cases: Sequence[Case | NetworkCase], done: Mapping[str, records.Record]) -> list[Case | NetworkCase]:
    """Failures are tried again last, since one that breaks the CUDA context ends the run."""
    failed = [case for case in cases if "failure" in done.get(case.key, {})]
    return _in_turn([case for case in cases if case.key not in done]) + failed


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _matches(name: str, patterns: Sequence[re.Pattern[str]]) -> bool:
    return all(pattern.search(name) for pattern in patterns)


def _sweep(parser: argparse.ArgumentParser, args: argparse.Namespace, device: str) -> int:
    from bench import sweep  # imported late, as it needs threadpoolctl

    chosen = [walk for walk in walks(device) if _matches(walk.name, args.patterns)]
    if not chosen:
        parser.error("no walk matches; --sweep --list names them all")
    if args.list:
        print("\n".join(walk.name for walk in chosen))
        return 0
    if device == "gpu" and not gpuconv.gpu_available():
        parser.error("there is no usable GPU to sweep; `python -m gpuconv` says why")
    return sweep.run(chosen, device)


def _filters(parser: argparse.ArgumentParser, args: argparse.Namespace, device: str) -> int:
    from bench import filter_race  # likewise

    chosen = [case for case in filter_cases(device) if _matches(case.key, args.patterns)]
    if not chosen:
        parser.error("no filter matches; --filters --list names them all")
    if args.list:
        print("\n".join(case.key for case in chosen))
        return 0
    if device == "gpu" and not gpuconv.gpu_available():
        parser.error("there is no usable GPU to race on; `python -m gpuconv` says why")
    with gpuconv.use_backend("auto"):
        text, status = filter_race.run(chosen, device)
    print(f"\n{text}", end="")
    if args.markdown:
        args.markdown.write_text(text)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    device = args.device or ("gpu" if gpuconv.gpu_available() else "cpu")
    if args.sweep:
        return _sweep(parser, args, device)
    if args.filters:
        return _filters(parser, args, device)
    on_gpu, path = device == "gpu", args.json or Path(f"results/bench-{device}.jsonl")
    every: list[Case | NetworkCase] = [*GPU_CASES, *GPU_NETWORKS] if on_gpu else [*CPU_CASES, *CPU_NETWORKS]
    cases = [
        case
        for case in (survey_cases(args.survey) if args.survey else (*every, TEXTBOOK))
        if case.family in (args.family or [case.family]) and _matches(case.key, args.patterns)
    ]
    if not cases:
        parser.error(f"no {device} case matches; --list names them all")
    counts = [1] if on_gpu else sorted(set(args.threads or (1, _cores())))
    if min(args.threads or counts) < 1:
        parser.error("--threads must be at least 1")
    if args.candidates and not on_gpu:
        parser.error("--candidates times GPU plans, so it needs a GPU")
    if args.survey and not on_gpu and not args.list:
        parser.error("--survey has float16 layers at full size, so it needs a GPU")
    if args.rehearse and not on_gpu:
        parser.error("--rehearse needs a GPU, or `python -m tests.virtual_gpu` before the command")
    if args.seconds is not None and not args.seconds > 0:
        parser.error("--seconds must be positive")
    if args.peers_from and not args.peers_from.exists():
        parser.error(f"--peers-from: there is no file {args.peers_from}")
    if args.list:
        print("\n".join(case.key for case in cases))
        return 0
    if args.rehearse:
        return _measure({1: cases}, on_gpu, args, path)

    earlier = 0 if args.resume or args.report else len(records.read(path))
    waiting = {n: _waiting(cases, records.latest_cases(path, threads=n) if args.resume else {}) for n in counts}
    if any(waiting.values()) and not args.report:
        _measure({n: some for n, some in waiting.items() if some}, on_gpu, args, path)
    latest = [records.latest_cases(path, earlier, n) for n in counts]
    runs = [run for run in ([each[case.key] for case in cases if case.key in each] for each in latest) if run]
    if args.report and not runs:
        parser.error(f"{path} has none of these {device} cases")
    found, wanted = list(chain(*runs)), len(cases) * len(runs if args.report else counts)
    left = wanted - len(found)
    text = "\n".join([*map(report, runs), *[scaling(runs[0], run) for run in runs[1:]]])
    text += f"\nUNFINISHED: {left} of {wanted} cases are left for --resume.\n" * bool(left)
    print(text, end="")
    if args.markdown:
        args.markdown.write_text(text)
    if args.csv:
        write_csv(found, args.csv)
    if args.chart:
        from bench.chart import draw

        draw(runs, args.chart)
    return 1 if any("failure" in record for record in found) else UNFINISHED * bool(left and not args.report)
