"""What it costs to alternate PyTorch's operators with Tensieve's, each on its own threads."""

from functools import partial

import torch

from ..inputs import Inputs
from ..machine import Machine
from ..measure import checked_call, each_row, progress
from ..peers.pytorch import Eager
from ..run import Run
from ..workloads import Workload, row_name

WORKLOADS = [
    Workload(f"{rows}x1024", ("log_softmax", "masked_fill"), "float32", (rows, 1024))
    for rows in (128, 1024, 8192)
]
HEADER = ["Row", "Apart", "Alternating", "Ratio", "Both from PyTorch"]


def _times(machine: Machine, op: str, inputs: Inputs) -> dict[str, float]:
    neighbour = partial(torch.tanh, inputs.x)
    ours = checked_call(op, inputs, machine, inputs.expected(op))
    theirs = Eager(machine).bind(Eager.forms[op][0], op, inputs)
    neighbour_alone, ours_alone, alternating, pytorch = machine.seconds(
        neighbour, ours, lambda: (neighbour(), ours()), lambda: (neighbour(), theirs())
    )
    return {"apart": neighbour_alone + ours_alone, "alternating": alternating, "pytorch": pytorch}


def main(run: Run) -> None:
    lines = []
    for position, op, inputs in each_row(run.chosen(WORKLOADS), run.machine.device):
        name = row_name(op, inputs.workload)
        times = run.report.figures[name] = _times(run.machine, op, inputs)
        apart, alternating, pytorch = (f"{1e6 * time:.1f}" for time in times.values())
        ratio = f"{times['alternating'] / times['apart']:.2f}"
        lines.append([name, apart, alternating, ratio, pytorch])
        progress(f"{position} {name:<28} {ratio} times as long")
    run.report.add_table("torch.tanh and one of Tensieve's operations (us)", HEADER, lines)
