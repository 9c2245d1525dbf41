"""tensieve.jax beside JAX's own forms, both under jit."""

import tensieve.jax as tj

from ..contestant import Forms
from ..measure import OURS, Row, each_row, measure_row, progress
from ..peers.jax import Jax
from ..run import Run
from ..workloads import narrowed, suite

FORMS: Forms = {
    "masked_fill": [lambda x, mask, value: tj.masked_fill(x, mask, value)],
    "masked_scatter": [lambda x, mask, source: tj.masked_scatter(x, mask, source)],
    "index_select": [lambda x, index, axis: tj.index_select(x, index, axis)],
    "index_add": [lambda x, index, source, axis: tj.index_add(x, index, source, axis)],
    "log_softmax": [lambda x, axis: tj.log_softmax(x, axis)],
    "target_log_prob": [lambda logits, target: tj.target_log_prob(logits, target).log_prob],
}
# One for each operation.
ROWS = (
    "log_softmax/vocab-152k",
    "target_log_prob/policy-logprob",
    "index_add/graph-uniform",
    "index_select/graph-uniform",
    "masked_scatter/image-tokens",
    "masked_fill/attention",
)


class _Ours(Jax):
    forms = FORMS


def main(run: Run) -> None:
    machine = run.machine
    contestants = {"tensieve.jax": _Ours(machine), "jax": Jax(machine)}
    run.report.versions["jax"] = contestants["jax"].version()
    workloads = run.chosen(narrowed(suite(machine.device), ROWS))
    for _, op, inputs in each_row(workloads, machine.device):
        row = measure_row(op, inputs, machine, contestants)
        progress(row.name)
        row.failure = row.failure or row.remarks.get("tensieve.jax", "")
        run.report.rows.append(row)
    lines = [_line(row, [OURS, *contestants]) for row in run.report.rows if not row.failure]
    run.report.add_table("Under jit (ms)", ["Row", "The plain call", *contestants], lines)


def _line(row: Row, names: list[str]) -> list[str]:
    return [row.name, *(f"{1e3 * row.seconds[name]:.3f}" for name in names)]
