"""The report, as Markdown that also reads well in a terminal."""

import csv
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from bench.records import OURS, TUNED, Record
from bench.scores import AIMS, Score, best_peer, by_row, clock, headlines, mean, score
from workloads.cases import TEXTBOOK


def table(lines: Sequence[dict[str, str]]) -> str:
    """Drops the columns that are empty throughout."""
    names = [name for name in lines[0] if any(line.get(name) for line in lines)]
    cells = [names, *([line.get(name, "") for name in names] for line in lines)]
    widths = [max(3, *map(len, column)) for column in zip(*cells)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells)


def microseconds(seconds: float | None) -> str:
    return f"{seconds * 1e6:,.{int(seconds < 1e-4)}f}" if seconds else ""


def _times(ratio: float | None) -> str:
    return f"{ratio:.2f}x" if ratio else ""


def _score_cells(found: Score) -> dict[str, str]:
    share = f"{found.roofline:.0%}" if found.roofline else ""
    return {
        "ratio": _times(found.ratio),
        "tuned": _times(found.tuned),
        "to eager": _times(found.eager),
        "roofline": share,
    }


def _case_line(record: Record) -> dict[str, str]:
    ours, shapes = record[OURS], record["shapes"]
    return {
        "case": record["key"],
        "x": "x".join(map(str, shapes.get("x") or shapes["dx"])),
        "device us": microseconds(ours.get("device")),
        "tuned device us": microseconds(record.get(TUNED, {}).get("device")),
        "peer device us": microseconds(best_peer(record, "device")[1]),
        "wall us": microseconds(ours["wall"]),
        "peer wall us": microseconds(best_peer(record, "wall")[1]),
        "peer": best_peer(record, clock(record))[0] + " (stored)" * (not record["interleaved"]),
    } | _score_cells(score(record))


def _summary(records: Sequence[Record]) -> list[dict[str, str]]:
    rows = by_row(records)
    lines = [
        {"row": row, "cases": str(len(scores)), "aim": _times(AIMS.get(row))}
        | _score_cells(mean(scores))
        | {"worst": _times(min((found.ratio for found in scores if found.ratio), default=None))}
        for row, scores in rows.items()
    ]
    return lines + [{"row": f"{name} ({n})"} | _score_cells(found) for name, (n, found) in headlines(rows).items()]


def _setting(record: Record) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in record["versions"].items())
    rates = dict(record["ceilings"])
    copy = f"{rates.pop('copy') / 1e9:,.0f} GB/s copy"
    products = ", ".join(f"{rate / 1e9:,.0f} GFLOP/s in {name}" for name, rate in rates.items())
    return f"{record['hardware']}; {versions}. Ceilings: {copy}, {products}."


def report(records: Sequence[Record]) -> str:
    """The summary comes last, where a terminal leaves it in view."""
    measured = [record for record in records if OURS in record]
    tables = [table(lines) for lines in (list(map(_case_line, measured)), _summary(measured)) if lines]
    settings = {(record["hardware"], str(record["versions"])): _setting(record) for record in records}
    problems = [f"- {record['key']} FAILED: {record['failure']!r}" for record in records if "failure" in record]
    for record in measured:
        problems += [
            f"- {record['key']}: left out {name}: {outcome['left_out'][:120]!r}"
            for name, outcome in record["peers"].items()
            if "left_out" in outcome
        ]
    return "\n\n".join(filter(None, [*tables[:1], "\n".join(problems), *tables[1:], *settings.values()])) + "\n"


def scaling(fewer: Sequence[Record], more: Sequence[Record]) -> str:
    """What each library gains from more CPU threads, as geometric means over each row and over all layers."""
    before = {record["key"]: record for record in fewer if OURS in record}
    gains: dict[str, list[tuple[float, float]]] = {}
    for record in more:
        if OURS in record and (first := before.get(record["key"])):
            peers = [best_peer(each, "wall")[1] for each in (first, record)]
            if peers[0] and peers[1] and record["row"] != TEXTBOOK.row:
                gain = first[OURS]["wall"] / record[OURS]["wall"], peers[0] / peers[1]
                gains.setdefault(record["row"], []).append(gain)
    gains["all layers"] = [gain for row, found in gains.items() if row in AIMS for gain in found]
    title = f"gain from {fewer[0].get('threads', 1)} to {more[0]['threads']} threads"
    lines = [
        {title: row} | {name: _times(geometric_mean(each)) for name, each in zip((OURS, "PyTorch"), zip(*found))}
        for row, found in gains.items()
        if found
    ]
    return table(lines) + "\n" if lines else ""


def write_csv(records: Sequence[Record], path: Path) -> None:
    """With the report's columns, less those that are empty throughout."""
    lines = [_case_line(each) | {"threads": str(each.get("threads", ""))} for each in records if OURS in each]
    names = [name for name in (lines[0] if lines else ()) if any(line[name] for line in lines)]
    with path.open("w", newline="") as file:
        rows = [[line[name].replace(",", "") for name in names] for line in lines]
        csv.writer(file, lineterminator="\n").writerows([names, *rows])
