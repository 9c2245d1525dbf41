"""The cost of a call on a tiny tensor, also with its gradient, and of one softmax row on a GPU."""

import subprocess
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

import tensieve.torch

from ..inputs import Inputs
from ..machine import Machine
from ..measure import each_row
from ..peers.pytorch import Eager
from ..run import Run
from ..timing import Entrant
from ..workloads import Workload, every_operation

SHAPES = {"cpu": (8, 8), "cuda": (8, 64)}
SOFTMAX_OPS = ("log_softmax", "log_softmax_grad", "target_log_prob", "target_log_prob_grad")
ONE_ROW = [
    Workload(f"one-row/{dtype}", SOFTMAX_OPS, dtype, (1, 152064))
    for dtype in ("bfloat16", "float32")
]
CALLS_IN_GRAPH = 20

# Each takes `torch` or `tensieve.torch`, the inputs, and a leaf that needs a gradient.
Differentiable = Callable[[Any, Inputs, Tensor], Tensor]
DIFFERENTIABLE: dict[str, Differentiable] = {
    "log_softmax": lambda module, w, leaf: module.log_softmax(leaf, 1),
    "masked_fill": lambda module, w, leaf: module.masked_fill(leaf, w.mask, 1.0),
    "index_select": lambda module, w, leaf: module.index_select(leaf, 0, w.index),
    "index_add": lambda module, w, leaf: module.index_add(leaf, 0, w.index, leaf),
}
# Forward plus backward should take at most this many times PyTorch's own time.
GUARD = 1.5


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


def _both_passes(call: Callable[[Tensor], Tensor], leaf: Tensor, out_grad: Tensor) -> Tensor:
    return torch.autograd.grad(call(leaf), leaf, out_grad)[0]


def _differentiable(run: Run, rows: int, columns: int) -> None:
    ops, lines = tuple(DIFFERENTIABLE), []
    workload = Workload("differentiable", ops, "float32", (rows, columns), axis=0, indices=rows)
    for _, op, inputs in each_row(run.chosen([workload]), run.machine.device):
        leaf = inputs.writable_x.requires_grad_()
        steps = [
            partial(_both_passes, partial(DIFFERENTIABLE[op], module, inputs), leaf, inputs.grad)
            for module in (tensieve.torch, torch)
        ]
        torch.testing.assert_close(steps[0](), steps[1]())
        ours, theirs = run.machine.seconds(*steps)
        figures = {"tensieve.torch": ours, "torch": theirs, "ratio": ours / theirs}
        run.report.figures.setdefault("differentiable", {})[op] = figures
        within = "yes" if ours <= GUARD * theirs else "**no**"
        lines.append(
            [op, f"{1e6 * ours:.1f}", f"{1e6 * theirs:.1f}", f"{ours / theirs:.2f}", within]
        )
    header = ["Call", "tensieve.torch", "torch", "Ratio", f"Within {GUARD}"]
    run.report.add_table(f"{rows} x {columns}, forward plus backward (us)", header, lines)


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
    _differentiable(run, rows, columns)
    if run.machine.device == "cuda":
        _one_row(run)
    else:
        _from_c(run)
