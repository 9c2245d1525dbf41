"""Cross-entropy, forward plus backward: time and peak memory, also of Liger-Kernel."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

import tensieve.torch
from catalogue.bounds import Bounds
from catalogue.log_probs import target_log_prob, target_log_prob_grad

from ..check import all_hold, relative_miss
from ..inputs import Inputs
from ..measure import PEER_MISS, Row, each_row, progress
from ..run import Run
from ..workloads import Workload

Loss = Callable[[Tensor, Tensor], Tensor]

WORKLOAD = Workload("vocab-152k", ("cross_entropy",), "bfloat16", (4096, 152064), cpu_div=16)
HEADER = ["Loss", "Time (ms)", "Peak extra memory (times the logits)"]


def _mean_log_prob(logits: Tensor, target: Tensor, *, in_place: bool) -> Tensor:
    log_prob = tensieve.torch.target_log_prob(logits, target, inplace_backward=in_place).log_prob
    assert log_prob is not None
    return -log_prob.mean()


OUR_LOSSES: dict[str, Loss] = {
    "tensieve cross_entropy": tensieve.torch.cross_entropy,
    "tensieve target_log_prob": partial(_mean_log_prob, in_place=False),
    "tensieve target_log_prob, in place": partial(_mean_log_prob, in_place=True),
}


def _peer_losses(run: Run) -> dict[str, Loss]:
    losses: dict[str, Loss] = {
        "eager": cross_entropy,
        "eager, in float32": lambda logits, target: cross_entropy(logits.float(), target),
    }
    if "compile" in run.peers:
        losses["compile, in float32"] = torch.compile(losses["eager, in float32"])
    if run.machine.device != "cuda":
        run.report.skipped["Liger-Kernel"] = "it needs a GPU"
        return losses
    try:
        from liger_kernel.transformers import LigerCrossEntropyLoss
    except ImportError as error:
        run.report.skipped["Liger-Kernel"] = str(error)
        return losses
    run.report.versions["liger-kernel"] = version("liger-kernel")
    return losses | {"Liger-Kernel, in place": LigerCrossEntropyLoss()}


def _expected(inputs: Inputs) -> tuple[Tensor, Bounds]:
    x, target = inputs.x, inputs.target
    log_prob, _, stats = target_log_prob(x, target)
    row_grad = torch.full_like(log_prob.nearest, -1 / len(x))
    grad = target_log_prob_grad(row_grad, x, target, stats.nearest)
    return -log_prob.nearest.double().mean(), grad


def _measure(run: Run, name: str, loss: Loss, inputs: Inputs, right: tuple[Tensor, Bounds]) -> Row:
    machine, logits = run.machine, inputs.writable_x

    def step() -> tuple[Tensor, Tensor]:
        """After an in-place loss's first step the values differ, but the work does not."""
        leaf = logits.detach().requires_grad_()
        value = loss(leaf, inputs.target)
        return value.detach(), torch.autograd.grad(value, leaf)[0]

    row, (right_value, right_grad) = Row(name, floor_bytes=2 * logits.nbytes), right
    value, grad = step()
    rounding = max(torch.finfo(value.dtype).eps, 1e-5)
    value_holds = bool((value - right_value).abs() <= rounding * right_value)
    if name in OUR_LOSSES and not (value_holds and all_hold([right_grad], [grad])):
        row.failure = "the loss or its gradient differs from the reference"
        return row
    if not (value_holds and relative_miss([right_grad], [grad]) <= PEER_MISS):
        row.remarks["its result"] = "differs from the reference"
    (row.seconds[name],) = machine.seconds(step)
    peak = machine.peak_bytes(step)[0] / logits.nbytes
    run.report.figures[name] = {"seconds": row.seconds[name], "peak_over_logits": peak}
    return row


def main(run: Run) -> None:
    report, device = run.report, run.machine.device
    for _, _, inputs in each_row(run.chosen([WORKLOAD.sized_for(device)]), device):
        right = _expected(inputs)
        for name, loss in (OUR_LOSSES | _peer_losses(run)).items():
            progress(name)
            report.rows.append(_measure(run, name, loss, inputs, right))
        lines = [
            [name, f"{1e3 * figures['seconds']:.3f}", f"{figures['peak_over_logits']:.4f}"]
            for name, figures in report.figures.items()
        ]
        shape = " x ".join(f"{extent:,}" for extent in inputs.shape)
        report.add_table(f"Forward plus backward on {shape} bfloat16 logits", HEADER, lines)
