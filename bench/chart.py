"""Draws each headline row's share of the copy limit, from the benchmark's JSON."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

OURS = "tensieve"
MARKERS = "osD^vPX"
COLOURS = ("#222222", "#d55e00", "#999999", "#009e73", "#cc79a7", "#e69f00", "#0b3c8c")


def _shares(record: dict[str, Any]) -> dict[str, dict[str, float]]:
    """By contestant, then by row."""
    bandwidth = max(record["copy_bandwidths"].values())
    shares: dict[str, dict[str, float]] = {}
    for row in record["rows"]:
        for name, seconds in row["seconds"].items() if row["headline"] else ():
            shares.setdefault(name, {})[row["name"]] = row["floor_bytes"] / bandwidth / seconds
    return shares


def draw(record: dict[str, Any]) -> Figure:
    peers = _shares(record)
    ours = peers.pop(OURS)
    figure = Figure(figsize=(8, 1.5 + 0.2 * len(ours)), layout="constrained")
    axes = figure.subplots()
    axes.barh(list(ours), list(ours.values()), color="#8ec4ea", label="Tensieve")
    for (name, shares), marker, colour in zip(peers.items(), MARKERS, COLOURS, strict=False):
        axes.plot(list(shares.values()), list(shares), marker, color=colour, ms=4, label=name)
    axes.axvline(1, color="#555555", linewidth=0.8, linestyle="--")
    axes.set(xlabel="Share of the copy limit", ylim=(len(ours) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.tick_params(axis="y", labelsize=8, length=0)
    axes.spines[["top", "right"]].set_visible(False)
    bandwidth = max(record["copy_bandwidths"].values())
    axes.set_title(f"{record['hardware']}: a copy moves {bandwidth / 1e9:,.0f} GB/s", fontsize=10)
    figure.legend(loc="outside lower center", ncols=len(peers) + 1, frameon=False, fontsize=8)
    return figure


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("json", type=Path, help="as written by python -m bench")
    parser.add_argument("image", type=Path, nargs="?", help="default: an SVG beside the JSON")
    options = parser.parse_args(arguments)
    record = json.loads(options.json.read_text())
    if OURS not in _shares(record):
        parser.error(f"{options.json} holds no headline row")
    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):
        image = options.image or options.json.with_suffix(".svg")
        draw(record).savefig(image, metadata={"Date": None})


if __name__ == "__main__":
    main(sys.argv[1:])
