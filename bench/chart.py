"""Draws each operation's share of the copy limit, from the headline rows in a run's JSON."""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

OURS = "tensieve"
MARKERS = "osD^vPX"
COLOURS = ("#222222", "#d55e00", "#999999", "#009e73", "#cc79a7", "#e69f00", "#0b3c8c")


def _shares(records: Sequence[dict[str, Any]]) -> dict[str, dict[str, float]]:
    """By contestant, then by operation: the geometric mean over the rows that it has."""
    shares: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        bandwidth = max(record["copy_bandwidths"].values())
        for row in record["rows"]:
            op = row["name"].partition("/")[0]
            for name, seconds in row["seconds"].items() if row["headline"] else ():
                shares[name][op].append(row["floor_bytes"] / bandwidth / seconds)
    return {
        name: {op: geometric_mean(rows) for op, rows in by_op.items()}
        for name, by_op in shares.items()
    }


def draw(records: Sequence[dict[str, Any]]) -> Figure:
    peers = _shares(records)
    ours = peers.pop(OURS)
    figure = Figure(figsize=(7, 1.3 + 0.22 * len(ours)), layout="constrained")
    axes = figure.subplots()
    axes.barh(list(ours), list(ours.values()), color="#8ec4ea", label="Tensieve")
    for (name, shares), marker, colour in zip(peers.items(), MARKERS, COLOURS, strict=False):
        axes.plot(list(shares.values()), list(shares), marker, color=colour, ms=5, label=name)
    axes.axvline(1, color="#555555", linewidth=0.8, linestyle="--")
    axes.set(xlabel="Share of the copy limit", ylim=(len(ours) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.tick_params(axis="y", labelsize=9, length=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(records[0]["hardware"], fontsize=10)
    figure.legend(loc="outside lower center", ncols=len(peers) + 1, frameon=False, fontsize=8)
    return figure


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("json", type=Path, nargs="+", help="runs on one device, to be pooled")
    parser.add_argument("--out", type=Path, help="default: an SVG beside the first JSON")
    options = parser.parse_args(arguments)
    records = [json.loads(path.read_text()) for path in options.json]
    if OURS not in _shares(records):
        parser.error("there is no headline row")
    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):
        image = options.out or options.json[0].with_suffix(".svg")
        draw(records).savefig(image, metadata={"Date": None})


if __name__ == "__main__":
    main(sys.argv[1:])
