"""Turns records into ratios. Above 1, gpuconv is ahead."""

from collections.abc import Iterable
from statistics import geometric_mean
from typing import NamedTuple

from bench.records import EAGER, OURS, TUNED, Record
from workloads.cases import CPU_ROWS, GPU_ROWS, SURVEY_HALVES, TEXTBOOK

AIMS = {row.name: row.aim for row in (*GPU_ROWS, *CPU_ROWS)}
_JUDGED_BY_WALL_TIME = ("latency", "network_batch1")


class Score(NamedTuple):
    """Of a case, or the geometric means of several. None where it was not measured."""

    ratio: float | None  # of the best peer's time to the untuned one
    tuned: float | None
    eager: float | None  # of plain PyTorch's time to the untuned one
    roofline: float | None  # the floor's share of the untuned device time


def clock(record: Record) -> str:
    """The time by which a case is judged."""
    return "device" if "device" in record[OURS] and record["row"] not in _JUDGED_BY_WALL_TIME else "wall"


def best_peer(record: Record, kind: str) -> tuple[str, float | None]:
    times = [(name, outcome[kind]) for name, outcome in record["peers"].items() if kind in outcome]
    return min(times, key=lambda pair: pair[1], default=("none", None))


def _over(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def score(record: Record) -> Score:
    kind, ours = clock(record), record[OURS]
    peer = best_peer(record, kind)[1]
    return Score(
        _over(peer, ours[kind]),
        _over(peer, record.get(TUNED, {}).get(kind)),
        _over(record["peers"].get(EAGER, {}).get(kind), ours[kind]),
        _over(record.get("floor"), ours.get("device", ours["wall"])),
    )


def mean(scores: Iterable[Score]) -> Score:
    columns = [[value for value in column if value] for column in zip(*scores)]
    return Score(*(geometric_mean(column) if column else None for column in columns))


def by_row(records: Iterable[Record]) -> dict[str, list[Score]]:
    """Leaves out failed cases, and the textbook's, which is not against PyTorch."""
    rows: dict[str, list[Score]] = {}
    for record in records:
        if OURS in record and record["row"] != TEXTBOOK.row:
            rows.setdefault(record["row"], []).append(score(record))
    return rows


def headlines(rows: dict[str, list[Score]]) -> dict[str, tuple[int, Score]]:
    """Counts and means: on the GPU each row weighs the same, and otherwise each case of a dtype or a half."""
    groups = {"all rows": [mean(rows[row.name]) for row in GPU_ROWS if row.name in rows]}
    for row in CPU_ROWS:
        if row.name in rows:
            groups.setdefault(f"all {row.dtypes[0]}", []).extend(rows[row.name])
    for half in SURVEY_HALVES:
        groups[f"all {half}"] = [found for row, scores in rows.items() if row.startswith(half) for found in scores]
    return {name: (len(scores), mean(scores)) for name, scores in groups.items() if scores}
