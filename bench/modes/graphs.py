"""Whole jobs on graphs, with and without a reused plan: time and peak memory."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import torch
from torch import Tensor

import tensieve
from catalogue.arrays import pieces
from catalogue.entry import Form

from ..check import relative_miss
from ..graph_jobs import JOBS, Graph, Job
from ..inputs import Inputs
from ..measure import OURS, PEER_MISS, Row, WrongResultError, each_row, first_sentence, progress
from ..run import Run
from ..workloads import Workload, row_name

Step = Callable[[], list[Tensor]]

PLANNED, FASTEST = "planned", "fastest peer"
# Nodes, edges, and how the destinations are drawn. The sources are uniform.
GRAPHS = {
    "skewed": (169_343, 2_484_941, "zipf"),
    "uniform": (200_000, 4_000_000, "uniform"),
    "dense": (232_965, 23_000_000, "zipf"),
}
TOKENS, EXPERTS_A_TOKEN, HEADS = 16_384, 8, 8
# Of the largest element of its row, which stands for the size of an element's terms.
TOLERANCE = 1e-4


class Bar(NamedTuple):
    """`contestant` should be at least `speed_up` times as fast as `peer`."""

    job: str
    contestant: str
    peer: str
    speed_up: float


BARS = {
    "cuda": [
        Bar("sum", PLANNED, "sparse", 1 / 1.15),
        Bar("sum", OURS, "compile", 2),
        Bar("dot", OURS, FASTEST, 1 / 1.1),
        Bar("dot", PLANNED, FASTEST, 1 / 1.1),
        *(Bar(job, OURS, "compile", 2) for job in ("max", "max_stored", "softmax")),
    ],
    "cpu": [
        *(Bar(job, OURS, "eager", 2) for job in ("sum", "dot", "max", "max_stored", "softmax")),
        Bar("sum", PLANNED, "sparse", 1),
    ],
}


def _on(graph: str, jobs: Sequence[str], width: int, name: str = "", **changes: Any) -> Workload:
    nodes, edges, index = GRAPHS[graph]
    workload = Workload(name or graph, tuple(jobs), "float32", (nodes, width), axis=0, cpu_div=8)
    return replace(workload, indices=edges, index=index, headline=not name, **changes)


def workloads() -> Iterator[Workload]:
    for graph in GRAPHS:
        # The dense graph's messages and their gradient would take 24 GB.
        yield _on(graph, ["sum", "dot", "max", *(["max_stored"] if graph != "dense" else [])], 128)
        yield _on(graph, ["softmax"], HEADS)
    for width in (3, 40, 100, 256):
        yield _on("skewed", ["sum"], width, f"width-{width}")
    yield _on("skewed", ["sum"], 128, "bfloat16", dtype="bfloat16")
    for width in (2048, 7168):
        experts = Workload(f"experts-{width}", ("combine",), "bfloat16", (TOKENS, width), axis=0)
        yield replace(experts, indices=TOKENS * EXPERTS_A_TOKEN, index="even", cpu_div=8)


def _graph(job: Job, w: Inputs) -> Graph:
    source = w.sources if job.gathers else torch.arange(len(w.index), device=w.device)
    x = w.x if job.gathers else w.edge_rows("x")
    grad = w.edge_rows("grad") if job.gives == "edge rows" else w.grad
    return Graph(w.shape[0], w.index, source, w.edge_weight, x, grad)


def _step(
    job: Job, graph: Graph, form: Form, prepare: Callable[..., Any] | None = None, **more: Any
) -> Step:
    """Gives the result and, for both passes, the gradient of `x`."""
    given = more | {"x": (x := graph.x.detach().requires_grad_(job.both_passes))}
    names = inspect.signature(form).parameters
    arguments = [given[name] if name in given else getattr(graph, name) for name in names]
    call = prepare(form, arguments) if prepare else partial(form, *arguments)

    def step() -> list[Tensor]:
        y = call()
        return [y.detach(), *torch.autograd.grad(y, x, graph.grad)] if job.both_passes else [y]

    return step


def _expected(job: Job, graph: Graph) -> list[Tensor]:
    """Computed in float64, a few columns at a time."""
    width = max(((1 << 24) if graph.x.is_cpu else (1 << 28)) // len(graph.index), 1)
    weight = graph.weight.double()
    slabs: list[list[Tensor]] = []
    split = partial(torch.split, split_size_or_sections=width, dim=1)
    for x, grad in zip(split(graph.x), split(graph.grad), strict=True):
        slab = replace(graph, x=x.double(), grad=grad.double(), weight=weight)
        results = _step(job, slab, job.reference or job.peers[0])()
        if job.gives == "edge numbers" and slabs:
            slabs[0][0] += results[0]
        else:
            slabs.append(results if job.gives == "edge numbers" else [r.float() for r in results])
    return [torch.cat(columns, -1).float() for columns in zip(*slabs, strict=True)]


def _holds(right: Tensor, found: Tensor, slack: float) -> bool:
    if found.shape != right.shape:
        return False
    for piece in pieces(right, 0):
        size = right[piece].abs().reshape(len(right[piece]), -1)
        allowed = slack + TOLERANCE * size.amax(1, True) + torch.finfo(found.dtype).eps * size
        if not ((found[piece] - right[piece]).abs().reshape(size.shape) <= allowed).all():
            return False
    return True


def _free_bytes() -> int:
    return 1024 * int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0])


def _peer_forms(run: Run, job: Job, graph: Graph) -> Iterator[tuple[str, Callable[[], Step]]]:
    def sparse(form: Form, index_type: torch.dtype) -> Step:
        return _step(job, graph, form, matrix=graph.matrix(index_type))

    for name in ("eager", "compile"):
        for form in job.peers if name in run.peers else ():
            yield name, partial(_step, job, graph, form, run.peers[name].prepare)
    if job.sparse and "sparse" in run.peers:
        for index_type in (torch.int32, torch.int64):
            yield "sparse", partial(sparse, job.sparse, index_type)


def _in_edge_order(graph: Graph, result: Tensor) -> Tensor:
    if not result.is_sparse_csr:
        return result
    return torch.empty_like(result.values()).index_copy_(0, graph.order, result.values())


def _peer_steps(
    run: Run, row: Row, job: Job, graph: Graph, right: list[Tensor]
) -> Iterator[tuple[str, Step]]:
    needed = job.copies * len(graph.index) * graph.x[0].nbytes
    for name, make_step in _peer_forms(run, job, graph):
        # A GPU raises an error when its memory runs out, but a host ends the process.
        if name != "sparse" and graph.x.is_cpu and needed > 0.8 * _free_bytes():
            row.remarks[name] = f"skipped: it would need about {needed / 1e9:.0f} GB"
            continue
        try:
            step = make_step()
            miss = relative_miss(right, [_in_edge_order(graph, each) for each in step()])
        except Exception as error:  # no memory, no kernel for the type, or no compiler
            row.remarks[name] = f"skipped: {first_sentence(error)}"
            continue
        if not miss <= PEER_MISS:
            row.remarks[name] = f"its result is off by {miss:.0%}"
        yield name, step


def _measure(run: Run, row: Row, job: Job, graph: Graph) -> None:
    machine, right = run.machine, _expected(job, graph)
    steps = [(OURS, _step(job, graph, job.unplanned)), (PLANNED, _step(job, graph, job.planned))]
    for name, step in steps:
        if not all(map(partial(_holds, slack=job.slack), right, step())):
            raise WrongResultError(f"the result differs from the reference ({name})")
    tensieve.synchronize(machine.device)
    steps += _peer_steps(run, row, job, graph, right)
    del right
    for _, step in steps:  # preparing one compiled form drops the code of another
        step()
    times = machine.seconds(*(step for _, step in steps))
    for (name, _), seconds in zip(steps, times, strict=True):
        row.seconds_by_form.setdefault(name, []).append(seconds)
        row.seconds[name] = min(row.seconds_by_form[name])
    run.report.figures.setdefault("peak_bytes", {})[row.name] = {
        name: machine.peak_bytes(step)[0]
        for (name, step), seconds in zip(steps, times, strict=True)
        if seconds == row.seconds[name]
    }


def _speed_up(row: Row, bar: Bar) -> float:
    """NaN if either has no time."""
    peers = [time for name, time in row.seconds.items() if name not in (OURS, PLANNED)]
    times = row.seconds | {FASTEST: min(peers, default=math.nan)}
    return times.get(bar.peer, math.nan) / times.get(bar.contestant, math.nan)


def _add_bars(run: Run) -> None:
    lines = []
    for bar in BARS[run.machine.device]:
        rows = [row for row in run.report.rows if row.headline]
        each = [_speed_up(row, bar) for row in rows if row.name.startswith(f"{bar.job}/")]
        if timed := [speed_up for speed_up in each if not math.isnan(speed_up)]:
            mean, label = geometric_mean(timed), f"{bar.job}: {bar.contestant} over {bar.peer}"
            run.report.figures.setdefault("speed_ups", {})[label] = mean
            figures = f"{len(timed)} of {len(each)}", f"{mean:.2f}x", f"{bar.speed_up:.2f}x"
            lines.append([label, *figures, "yes" if mean >= bar.speed_up else "**no**"])
    header = ["Job", "Graphs", "Speed-up", "Bar", "Met"]
    run.report.add_table("Bars (geometric means over the graphs)", header, lines)


def _add_table(run: Run, title: str, rows: dict[str, dict[str, float]], scale: float) -> None:
    names = list(dict.fromkeys(name for figures in rows.values() for name in figures))
    lines = [
        [row, *(f"{scale * figures[name]:,.3f}" if name in figures else "" for name in names)]
        for row, figures in rows.items()
    ]
    run.report.add_table(title, ["Row", *names], lines)


def main(run: Run) -> None:
    report, device = run.report, run.machine.device
    chosen = run.chosen(each.sized_for(device) for each in workloads())
    try:
        for position, op, inputs in each_row(chosen, device):
            row = Row(row_name(op, inputs.workload), inputs.workload.headline)
            try:
                _measure(run, row, JOBS[op], _graph(JOBS[op], inputs))
            except Exception as error:  # the other rows are still worth having
                row.failure = first_sentence(error)
            report.rows.append(row)
            times = "  ".join(f"{name} {1e3 * each:.4g} ms" for name, each in row.seconds.items())
            progress(
                f"{position} {row.name:<22} {row.failure and 'FAILED: '}{row.failure or times}"
            )
    finally:
        _add_bars(run)
        title = f"Time (ms): {OURS} includes the planning, and {PLANNED} reuses a plan"
        _add_table(run, title, {row.name: row.seconds for row in report.rows if row.seconds}, 1e3)
        _add_table(
            run, "Peak memory, with the results (MB)", report.figures.get("peak_bytes", {}), 1e-6
        )
