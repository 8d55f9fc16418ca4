"""Draws compare.py's JSON as an SVG: litecl's speed over each peer's, for each model and precision."""

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from results import PEERS, speed_up

_INK = "#7d8590"  # like the colours below, it can be read on white and on black
_LOSS = "#e5534b"
_STYLES = {"xnnpack": ("#b88514", "s"), "litert-gpu": ("#3b82f6", "o"), "torch": ("#c257c9", "D")}
_SETTINGS = {
    "svg.fonttype": "none",
    "svg.hashsalt": "litecl",
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "text.parse_math": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _INK),
}
Rows = dict[str, dict[str, float]]  # by label and by peer


def rows_of(part: dict) -> Rows:
    rows = {
        name: {peer: ratio for peer in PEERS if (ratio := speed_up(results, peer))}
        for name, results in part["models"].items()
    }
    return rows | {"Geometric mean": part["geometric_mean_speed_up"]}


def panel(axes: Axes, title: str, rows: Rows, low: float, high: float) -> None:
    axes.set_xscale("log")
    axes.set(title=title, xlim=(low, high), ylim=(len(rows) - 0.4, -0.6))
    ticks = [x * 10.0**n for n in range(-3, 4) for x in (1, 2, 5) if low <= x * 10.0**n <= high]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_yticks(range(len(rows)), rows)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.grid(color=_INK, alpha=0.2, linewidth=0.6)
    axes.axvspan(low, 1, color=_LOSS, alpha=0.1, linewidth=0)
    axes.axvline(1, color=_INK, linewidth=1)
    axes.axhline(len(rows) - 1.5, color=_INK, linewidth=0.6)
    for peer, (colour, marker) in _STYLES.items():
        if points := [(ratios[peer], y) for y, ratios in enumerate(rows.values()) if peer in ratios]:
            axes.plot(*zip(*points, strict=True), marker, color=colour, markersize=5, label=PEERS[peer])


def draw(report: dict, path: Path) -> None:
    parts = {name: rows_of(x) for name, x in report.get("precisions", {report["precision"]: report}).items()}
    ratios = [ratio for rows in parts.values() for row in rows.values() for ratio in row.values()]
    low, high = min([0.6, *ratios]) / 1.25, max([2, *ratios]) * 1.25
    with matplotlib.rc_context(_SETTINGS):
        height = 1.3 + 0.24 * len(report["models"])
        figure = Figure(figsize=(2 + 3.2 * len(parts), height), layout="constrained")
        [panels] = figure.subplots(1, len(parts), sharey=True, squeeze=False)
        for axes, (precision, rows) in zip(panels, parts.items(), strict=True):
            panel(axes, precision, rows, low, high)
        figure.legend(
            *panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False
        )
        figure.supxlabel("litecl's speed as a multiple of the peer's. Left of 1, litecl is slower.", size=9)
        figure.savefig(path, format="svg", transparent=True, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON file")
    parser.add_argument("output", type=Path, help="the SVG file")
    arguments = parser.parse_args()
    draw(json.loads(arguments.results.read_text()), arguments.output)


if __name__ == "__main__":
    main()
