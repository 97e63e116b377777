"""A chart of the ratios: a bar for each row's geometric mean, and a dot for each case."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.records import Record
from bench.scores import AIMS, Score, by_row, mean


def _panel(axes: Axes, rows: dict[str, list[Score]], record: Record) -> None:
    means = []
    for line, (row, scores) in enumerate(rows.items()):
        ratios, ratio = [found.ratio for found in scores if found.ratio], mean(scores).ratio or 1
        means.append(f"{ratio:.2f}x")
        axes.barh(line, ratio - 1, 0.7, 1, color="#8fbfe0" if ratio >= 1 else "#f2b48c")
        spread = np.linspace(-0.25, 0.25, len(ratios) + 2)[1:-1]
        axes.scatter(ratios, line + spread, 9, "#333333", linewidths=0, label="" if line else "one case", zorder=3)
        if row in AIMS:
            axes.vlines(AIMS[row], line - 0.42, line + 0.42, "#b2182b", label="" if line else "aim")
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.secondary_yaxis("right").set_yticks(range(len(rows)), means)
    axes.set_xlabel("PyTorch's best time over gpuconv's untuned time; bars are geometric means")
    axes.set_title(f"gpuconv beside PyTorch {record['versions']['torch']}\n{record['hardware']}")
    axes.grid(axis="x", alpha=0.3)
    axes.set_axisbelow(True)


def draw(runs: Sequence[Sequence[Record]], path: Path) -> None:
    """A panel for each run, one below the other."""
    rows = [{row: scores for row, scores in by_row(run).items() if mean(scores).ratio} for run in runs]
    panels = [(found, run[-1]) for found, run in zip(rows, runs) if found]
    if not panels:
        return
    figure = Figure(figsize=(9, sum(1.8 + 0.36 * len(found) for found, _ in panels)), layout="constrained")
    for axes, panel in zip(figure.subplots(len(panels), squeeze=False).flat, panels):
        _panel(axes, *panel)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=120)
