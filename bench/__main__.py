"""The command line."""

import argparse
import os
import platform
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import torch

from . import peers
from .contestant import Tensieve
from .machine import Machine
from .measure import progress
from .modes import rows
from .report import Report
from .run import Run


class Mode(NamedTuple):
    module: ModuleType
    budget: dict[str, float]  # seconds for one figure, by device


MODES = {
    "rows": Mode(rows, {"cpu": 0.25, "cuda": 0.06}),
}
# Far beyond the last cache, like the rows.
COPY_BYTES = {"cpu": 1 << 28, "cuda": 1 << 30}


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench", description="Checks and times Tensieve beside its peers."
    )
    add = parser.add_argument
    modes = "; ".join(f"{name}: {mode.module.__doc__}" for name, mode in MODES.items())
    add("mode", nargs="?", choices=MODES, default="rows", help=modes)
    add("--device", choices=["cpu", "cuda"], help="default: the best present")
    add(
        "--rows",
        nargs="+",
        default=["*"],
        metavar="PATTERN",
        help="such as index_add, 'graph-*', fill/window, headline or extra",
    )
    add(
        "--peers",
        nargs="*",
        choices=[*peers.PEERS, "all"],
        default=["eager"],
        help="default: eager",
    )
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="on the CPU, for all")
    add("--budget", type=float, metavar="SECONDS", help="of timed calls for one figure")
    add("--cap", type=int, metavar="EXTENT", help="cut each axis to this, to try the benchmark out")
    add("--out", type=Path, metavar="STEM", help="default: build/bench/MODE-DEVICE (.md and .json)")
    options = parser.parse_args(arguments)
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device")
    if options.threads < 1 or (options.cap is not None and options.cap < 2):
        parser.error("--threads must be at least 1, and --cap at least 2")
    return options


def main(arguments: Sequence[str]) -> int:
    options = parse(arguments)
    mode = MODES[options.mode]
    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    machine = Machine(device, options.threads, options.budget or mode.budget[device])
    machine.configure()
    present, skipped = peers.load(peers.PEERS if "all" in options.peers else options.peers, machine)
    contestants = [Tensieve(machine), *present.values()]
    copier = Machine(device, options.threads, options.budget or MODES["rows"].budget[device])
    report = Report(
        command=shlex.join(["python", "-m", "bench", *arguments]),
        device=device,
        hardware=machine.hardware(),
        threads=machine.threads,
        versions={each.package: each.version() for each in contestants}
        | {"python": platform.python_version()},
        skipped=skipped,
        copy_bandwidths=copier.copy_bandwidths(1 << 20 if options.cap else COPY_BYTES[device]),
    )
    progress(f"{report.hardware}: a copy moves {report.bandwidth / 1e9:,.1f} GB/s")
    mode.module.main(Run(machine, present, options.rows, options.cap, report))
    stem = options.out or Path("build/bench", f"{options.mode}-{device}")
    report.write(stem)
    print(report.markdown())
    progress(f"wrote {stem}.md and {stem}.json")
    return 1 if report.failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
