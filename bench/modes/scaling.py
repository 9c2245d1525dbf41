"""The time for ten times the data, and the scratch memory."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

from ..contestant import Tensieve
from ..inputs import Inputs
from ..machine import Machine
from ..measure import OURS, each_row, enter_row, progress
from ..run import Run
from ..workloads import Workload, every_operation

ROWS = {"cpu": 1 << 16, "cuda": 1 << 18}
COLUMNS = 256
FACTOR = 10
# Much of one small tensor would stay in the last cache between calls, so several take turns.
SMALL_SETS = 4
HEADER = ["Operation", "1x (ms)", "10x (ms)", "Ratio", "Scratch at 10x (MB)", "Bytes per element"]


def _scratch_bytes(run: Run, op: str, inputs: Inputs) -> int:
    """The peak of a call, less its new outputs."""
    ours = Tensieve(run.machine)
    call = ours.plain_call(op, inputs)
    earlier = ours.outputs(call())
    peak, result = run.machine.peak_bytes(call)
    pairs = zip(earlier, ours.outputs(result), strict=True)
    return max(peak - sum(new.nbytes for old, new in pairs if not new.is_set_to(old)), 0)


def _ten_calls(machine: Machine, op: str, workload: Workload) -> Callable[[], Any]:
    """These race one large call, so that the two sizes get the same turns."""
    sets = [Inputs(workload, machine.device) for _ in range(SMALL_SETS)]
    calls = cycle([Tensieve(machine).plain_call(op, inputs) for inputs in sets])

    def ten_calls() -> Any:
        for call in islice(calls, FACTOR - 1):
            call()
        return next(calls)()

    return ten_calls


def _time_both(run: Run, op: str, large: Inputs) -> tuple[float, float] | None:
    machine = run.machine
    small = Inputs(replace(large.workload.divided(FACTOR), name="1x"), machine.device)
    rows = [enter_row(op, inputs, machine, {})[0] for inputs in (small, large)]
    run.report.rows += rows
    if any(row.failure for row in rows):
        return None
    ten_small, one_large = machine.seconds(
        _ten_calls(machine, op, small.workload), Tensieve(machine).plain_call(op, large)
    )
    times = rows[0].seconds[OURS], rows[1].seconds[OURS] = ten_small / FACTOR, one_large
    return times


def main(run: Run) -> None:
    device, report = run.machine.device, run.report
    workloads = run.chosen(every_operation("10x", FACTOR * ROWS[device], COLUMNS))
    times = {}
    for position, op, large in each_row(workloads, device):
        if both := _time_both(run, op, large):
            times[op] = both
            progress(f"{position} {op:<24} {both[1] / both[0]:.1f} times as long")
    # Apart from the timing, as finding a peak hands the heap back, and it is slow to regrow.
    lines = []
    for _, op, large in each_row(workloads, device):
        if op not in times:
            continue
        (before, after), scratch = times[op], _scratch_bytes(run, op, large)
        report.figures[op] = {"ratio": after / before, "scratch_bytes": scratch}
        figures = 1e3 * before, 1e3 * after, after / before, scratch / 1e6
        lines.append(
            [op, *(f"{n:.2f}" for n in figures), f"{scratch / math.prod(large.shape):.3f}"]
        )
    report.add_table(f"Ten times the data, in float32 rows of {COLUMNS}", HEADER, lines)
