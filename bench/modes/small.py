"""The cost of a call on a tiny tensor, and of one softmax row on a GPU."""

import subprocess
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch

import tensieve.torch as tt

from ..contestant import Tensieve
from ..inputs import Form
from ..machine import Machine
from ..measure import each_row
from ..operations import OPERATIONS, every_operation
from ..peers.pytorch import Eager
from ..run import Run
from ..timing import Entrant
from ..workloads import Workload

SHAPES = {"cpu": (8, 8), "cuda": (8, 64)}
SOFTMAX_OPS = tuple(op for op in OPERATIONS if "log_" in op)
ONE_ROW = [
    Workload(f"one-row/{dtype}", SOFTMAX_OPS, dtype, (1, 152064))
    for dtype in ("bfloat16", "float32")
]
CALLS_IN_GRAPH = 20
DIFFERENTIABLE: dict[str, Form] = {
    "contiguous": lambda permuted: tt.contiguous(permuted),
    "masked_fill": lambda x, mask, value: tt.masked_fill(x, mask, value),
    "masked_select": lambda x, mask: tt.masked_select(x, mask),
    "masked_select_padded": lambda x, mask, count: tt.masked_select_padded(x, mask, count),
    "masked_scatter": lambda x, mask, packed: tt.masked_scatter(x, mask, packed),
    "index_select": lambda x, index, axis: tt.index_select(x, axis, index),
    "index_add": lambda x, index, source, axis: tt.index_add(x, axis, index, source),
    "index_add_planned": lambda x, plan, source, axis: tt.index_add(x, axis, plan, source),
    "log_softmax": lambda x, axis: tt.log_softmax(x, axis),
    "target_log_prob": lambda x, target: tt.target_log_prob(x, target),
}


def _captured(call: Callable[[], Any]) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS_IN_GRAPH):
            call()
    return graph


class Replayed(Machine):
    """Times the GPU's part of a call alone, by replaying calls from a CUDA graph."""

    def race(self, entrants: Sequence[Entrant]) -> list[float]:
        replays = [Entrant(_captured(each.call).replay, each.wait) for each in entrants]
        return [seconds / CALLS_IN_GRAPH for seconds in super().race(replays)]


def _one_row(run: Run) -> None:
    machine = Replayed(**asdict(run.machine))
    replayed = replace(run, machine=machine, peers={"eager": Eager(machine)})
    run.report.add_rows("One row of 152,064, on the device", replayed.measure(ONE_ROW), "us")


def _differentiable(run: Run, workloads: list[Workload]) -> None:
    """What `tensieve.torch` adds to a plain call, with and without a gradient to record."""
    machine = run.machine
    figures = run.report.figures["differentiable"] = {}
    for _, op, inputs in each_row(run.chosen(workloads), machine.device):
        if form := DIFFERENTIABLE.get(op):
            first, *others = inputs.arguments(form)
            calls: dict[str, Callable[[], Any]] = {
                "plain": Tensieve(machine).bind(OPERATIONS[op].call, inputs),
                "no gradient": partial(form, first, *others),
                "recording": partial(form, first.detach().requires_grad_(), *others),
            }
            figures[op] = dict(zip(calls, machine.seconds(*calls.values()), strict=True))
    lines = [
        [op, *(f"{1e6 * time:.1f}" for time in (*row.values(), row["recording"] - row["plain"]))]
        for op, row in figures.items()
    ]
    header = ["Operation", "Plain", "No gradient", "Recording", "Recording less plain"]
    run.report.add_table("tensieve.torch (us)", header, lines)


def _from_c(run: Run) -> None:
    program = run.machine.build / "bin" / "tensieve-small-calls"
    if not program.exists():
        run.report.skipped["The cost from C"] = f"{program} is not built"
        return
    printed = subprocess.run([program], stdout=subprocess.PIPE, text=True, check=True).stdout
    lines = [line.split() for line in printed.splitlines()]
    run.report.figures["from_c"] = {
        op: {"nanoseconds": float(time), "allocations": int(allocations)}
        for op, time, allocations in lines
    }
    run.report.add_table("8 x 8, from C", ["Operation", "ns", "Scratch allocations"], lines)


def main(run: Run) -> None:
    rows, columns = SHAPES[run.machine.device]
    workloads = every_operation("small", rows, columns)
    run.report.add_rows(f"{rows} x {columns}, from Python", run.measure(workloads), "us")
    _differentiable(run, workloads)
    if run.machine.device == "cuda":
        _one_row(run)
    else:
        _from_c(run)
