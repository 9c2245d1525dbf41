"""Turns measurements into Markdown and JSON."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from .measure import OURS, Row

FASTEST = "fastest peer"
UNITS = {"ms": 1e3, "us": 1e6}


@dataclass
class Report:
    command: str
    device: str
    hardware: str
    threads: int
    versions: dict[str, str]
    skipped: dict[str, str]
    copy_bandwidths: dict[str, float]
    rows: list[Row] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)  # what a mode finds besides rows
    sections: list[str] = field(default_factory=list)

    @property
    def bandwidth(self) -> float:
        return max(self.copy_bandwidths.values())

    @property
    def failed(self) -> list[Row]:
        return [row for row in self.rows if row.failure]

    def add_table(self, title: str, header: Sequence[str], lines: Sequence[Sequence[str]]) -> None:
        if not lines:
            return
        cells = [header, ["---", *["--:"] * (len(header) - 1)], *lines]
        table = "\n".join(f"| {' | '.join(line)} |" for line in cells)
        self.sections.append(f"## {title}\n\n{table}")

    def add_rows(self, title: str, rows: Sequence[Row], unit: str = "ms") -> None:
        rows = [row for row in rows if not row.failure]
        names = _contestants(rows)

        def line(row: Row) -> list[str]:
            times = [row.floor_bytes / self.bandwidth, *map(row.seconds.get, names)]
            cells = ["" if time is None else f"{time * UNITS[unit]:.3f}" for time in times]
            peer = row.fastest_peer()
            versus = f"{row.speed_up(peer):.2f}x {peer}" if peer else ""
            return [row.name, *cells, f"{row.share(self.bandwidth):.0%}", versus]

        header = ["Row", "Floor", *names, "Share", f"Speed-up over the {FASTEST}"]
        self.add_table(f"{title} ({unit})", header, [line(row) for row in rows])

    def add_summary(self, title: str, rows: Sequence[Row]) -> None:
        """Geometric means, each over the rows that its contestant has. None if a row failed."""
        if not rows or any(row.failure for row in rows):
            return
        pairs = {
            name: [(row, name) for row in rows if name in row.seconds]
            for name in _contestants(rows)
        }
        if len(pairs) > 2:
            pairs[FASTEST] = [(row, peer) for row in rows if (peer := row.fastest_peer())]
        summary = self.figures["summary"] = {
            label: {
                "rows": len(timed),
                "share": geometric_mean(row.share(self.bandwidth, name) for row, name in timed),
                "speed_up": geometric_mean(row.speed_up(name) for row, name in timed),
            }
            for label, timed in pairs.items()
        }
        lines = [
            [label, str(mean["rows"]), f"{mean['share']:.1%}", f"{mean['speed_up']:.2f}x"]
            for label, mean in summary.items()
        ]
        header = ["Contestant", "Rows", "Share of the copy limit", "Tensieve's speed-up"]
        self.add_table(f"{title} (geometric means)", header, lines)

    def markdown(self) -> str:
        best_copy = max(self.copy_bandwidths, key=self.copy_bandwidths.__getitem__)
        threads = f", {self.threads} threads" if self.device == "cpu" else ""
        facts = [
            f"Command: `{self.command}`",
            f"Hardware: {self.hardware}{threads}",
            f"Copy limit: {self.bandwidth / 1e9:,.1f} GB/s read plus written, by {best_copy}",
            "Versions: " + ", ".join(f"{name} {number}" for name, number in self.versions.items()),
        ]
        remarks = [
            *(f"**{row.name} FAILED**: {row.failure}" for row in self.failed),
            *(f"{name} was skipped: {why}" for name, why in self.skipped.items()),
            *(
                f"{row.name}, {who}: {what}"
                for row in self.rows
                for who, what in row.remarks.items()
            ),
        ]
        ending = [f"## Remarks\n\n{_bullets(remarks)}"] if remarks else []
        return "\n\n".join([_bullets(facts), *self.sections, *ending]) + "\n"

    def write(self, stem: Path) -> None:
        stem.parent.mkdir(parents=True, exist_ok=True)
        record = {key: value for key, value in asdict(self).items() if key != "sections"}
        Path(f"{stem}.json").write_text(json.dumps(record, indent=1) + "\n")
        Path(f"{stem}.md").write_text(self.markdown())


def _contestants(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys([OURS, *(name for row in rows for name in row.seconds)]))


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)
