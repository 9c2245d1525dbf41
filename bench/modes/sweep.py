"""Many shapes, types and alignments, to find cliffs."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from statistics import geometric_mean

from ..measure import Row
from ..run import Run
from ..workloads import Workload

SIZES = {"cpu": {"cached": 1 << 16, "large": 1 << 23}, "cuda": {"large": 1 << 26}}
SOFTMAX_WIDTHS = (
    *(2, 3, 4, 7, 10, 16, 21, 32, 50, 64, 100, 128, 255, 512, 1000, 2048, 4096, 4097),
    *(8192, 16384, 32000, 50257, 65536, 131072, 262144),
)
INNER_AXIS_WIDTHS = (2, 21, 128, 1000, 8192)
INDEX_WIDTHS = (1, 2, 3, 4, 8, 16, 33, 64, 128, 256, 1000, 4096, 8192)
DENSITIES = (0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 1.0)
PERMUTATIONS = 100
LISTED = 30
# A point is behind if it takes more than this many times a peer's time.
BEHIND = {"cpu": 1.2, "cuda": 1.1}

# Each point runs in these types, with its inputs this many elements off their alignment.
FLOATS = (("bfloat16", 0), ("bfloat16", 1), ("float32", 0), ("float32", 1))
WIDTHS = (("uint8", 0), ("bfloat16", 0), ("bfloat16", 1), ("float32", 0))


def _softmax(elements: int) -> Iterator[Workload]:
    point = partial(Workload, ops=("log_softmax", "log_softmax_grad"), dtype="")
    for width in SOFTMAX_WIDTHS:
        yield point(f"width-{width}", shape=(max(elements // width, 1), width))
    for width in INNER_AXIS_WIDTHS:
        yield point(f"first-axis-{width}", shape=(width, elements // width), axis=0)


def _index(elements: int) -> Iterator[Workload]:
    point = partial(Workload, ops=("index_add", "index_select"), dtype="", axis=0)
    for width in INDEX_WIDTHS:
        indices = elements // width
        yield point(f"width-{width}", shape=(max(indices // 8, 1), width), indices=indices)


def _mask(elements: int) -> Iterator[Workload]:
    ops = ("masked_fill", "masked_fill_grad", "masked_select", "masked_select_grad")
    for density in DENSITIES:
        yield Workload(f"density-{density:g}", ops, "", (elements // 1024, 1024), density=density)


def _permutation(seed: int, elements: int) -> Workload:
    rng = random.Random(seed)
    rank = 2 + seed % 6
    order = list(range(rank))
    while order == sorted(order):
        rng.shuffle(order)
    # Each axis takes a random share of the size's logarithm, and the longest makes up the rest.
    weights = sorted(rng.uniform(0.05, 1) for _ in order)
    extents = [max(round(elements ** (weight / sum(weights))), 2) for weight in weights[:-1]]
    extents.append(max(elements // math.prod(extents), 2))
    rng.shuffle(extents)
    name = f"{'x'.join(map(str, extents))}-to-{''.join(map(str, order))}"
    return Workload(name, ("contiguous",), "", tuple(extents), permute=tuple(order))


def _permutations(elements: int) -> Iterator[Workload]:
    return (_permutation(seed, elements) for seed in range(PERMUTATIONS))


FAMILIES: dict[Callable[[int], Iterator[Workload]], tuple[tuple[str, int], ...]] = {
    _softmax: FLOATS,
    _index: FLOATS,
    _mask: FLOATS,
    _permutations: WIDTHS,
}


def points(device: str) -> Iterator[Workload]:
    """Named like width-64/float32/off-1/large, so that --rows can pick by any part."""
    for size, elements in SIZES[device].items():
        for family, variants in FAMILIES.items():
            for point in family(elements):
                for dtype, offset in variants:
                    name = f"{point.name}/{dtype}/off-{offset}/{size}"
                    yield replace(point, name=name, dtype=dtype, offset=offset)


def _against_peers(row: Row) -> float:
    peer = row.fastest_peer()
    return row.speed_up(peer) if peer else math.inf


def _by_operation(rows: list[Row], bandwidth: float, bar: float) -> Iterator[list[str]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.name.partition("/")[0], []).append(row)
    for op, group in groups.items():
        share = geometric_mean(row.share(bandwidth) for row in group)
        behind = sum(_against_peers(row) < 1 / bar for row in group)
        yield [op, str(len(group)), f"{share:.0%}", str(behind)]


def main(run: Run) -> None:
    report = run.report
    rows = run.measure(points(run.machine.device))
    timed = [row for row in rows if not row.failure]
    report.add_summary("Sweep", rows)
    bar = BEHIND[run.machine.device]
    header = ["Operation", "Points", "Mean share", f"Points over {bar} times a peer's time"]
    report.add_table("By operation", header, list(_by_operation(timed, report.bandwidth, bar)))
    if run.peers:
        worst = sorted(timed, key=_against_peers)[:LISTED]
        report.add_rows("Worst points against the peers", worst, "us")
    slowest = sorted(timed, key=lambda row: row.share(report.bandwidth))[:LISTED]
    report.add_rows("Worst points against the copy limit", slowest, "us")
