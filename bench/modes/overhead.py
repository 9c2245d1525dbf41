"""What a framework's differentiable form adds to a plain call on a tiny tensor."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import torch

import tensieve
import tensieve.torch as tt

from ..machine import Machine
from ..run import Run
from ..timing import Entrant
from .small import SHAPES

# The differences are small beside the host's drift, so all calls take many short turns.
ROUNDS = 60
COLUMNS = ("Plain", "No gradient", "Recording")
BARE = "a bare function"

Call = Callable[[], Any]
# A plain call and its differentiable form. Each takes a table, and a 0-D value (PyTorch) or a
# bfloat16 table (Paddle), which need a gradient while recording is timed.
Pair = tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]


class _BareFunction(torch.autograd.Function):
    """The least that a user of the plain call would write."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> Any:
        y = tensieve.log_softmax(x, 1)
        ctx.save_for_backward(y)
        return y


class _BareFill(torch.autograd.Function):
    """The same in place. Autograd would refuse a forbidden write only after it was made."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, value: torch.Tensor) -> Any:
        ctx.mark_dirty(x)
        return tensieve.fill(x, value)


def _pytorch_pairs(table: torch.Tensor) -> dict[str, Pair]:
    mask, index = table > 0, torch.arange(len(table), device=table.device)
    plan, size, base = tensieve.index_plan(index, len(table)), table.numel(), table.clone()
    target = base.detach  # A new tensor for each call in place, so that no graph grows.
    bare: Any = _BareFunction.apply
    bare_fill: Any = _BareFill.apply
    return {
        "masked_fill": (
            lambda x, v: tensieve.masked_fill(x, mask, v),
            lambda x, v: tt.masked_fill(x, mask, v),
        ),
        "masked_select": (
            lambda x, v: tensieve.masked_select(x, mask),
            lambda x, v: tt.masked_select(x, mask),
        ),
        "masked_select_padded": (
            lambda x, v: tensieve.masked_select_padded(x, mask, size),
            lambda x, v: tt.masked_select_padded(x, mask, size),
        ),
        "masked_scatter": (
            lambda x, v: tensieve.masked_scatter(base, mask, x),
            lambda x, v: tt.masked_scatter(base, mask, x),
        ),
        "index_select": (
            lambda x, v: tensieve.index_select(x, index, 0),
            lambda x, v: tt.index_select(x, 0, index),
        ),
        "index_add": (
            lambda x, v: tensieve.index_add(base, index, x, 0),
            lambda x, v: tt.index_add(base, 0, index, x),
        ),
        "index_add, with a plan": (
            lambda x, v: tensieve.index_add(base, plan, x, 0),
            lambda x, v: tt.index_add(base, 0, plan, x),
        ),
        "log_softmax": (
            lambda x, v: tensieve.log_softmax(x, 1),
            lambda x, v: tt.log_softmax(x, 1),
        ),
        "target_log_prob": (
            lambda x, v: tensieve.target_log_prob(x, index),
            lambda x, v: tt.target_log_prob(x, index),
        ),
        "target_log_prob, with the entropy": (
            lambda x, v: tensieve.target_log_prob(x, index, entropy=True),
            lambda x, v: tt.target_log_prob(x, index, entropy=True),
        ),
        "contiguous": (lambda x, v: tensieve.contiguous(x), lambda x, v: tt.contiguous(x)),
        "copy_": (lambda x, v: tensieve.copy(x, out=target()), lambda x, v: tt.copy_(target(), x)),
        "fill_": (lambda x, v: tensieve.fill(target(), v), lambda x, v: tt.fill_(target(), v)),
        "masked_fill_": (
            lambda x, v: tensieve.masked_fill(out := target(), mask, v, out=out),
            lambda x, v: tt.masked_fill_(target(), mask, v),
        ),
        "masked_scatter_": (
            lambda x, v: tensieve.masked_scatter(out := target(), mask, x, out=out),
            lambda x, v: tt.masked_scatter_(target(), mask, x),
        ),
        "index_add_": (
            lambda x, v: tensieve.index_add(out := target(), index, x, 0, out=out),
            lambda x, v: tt.index_add_(target(), 0, index, x),
        ),
        "fill_, on a view": (
            lambda x, v: tensieve.fill(target().T, v),
            lambda x, v: tt.fill_(target().T, v),
        ),
        "index_add_, on a view": (
            lambda x, v: tensieve.index_add(out := target()[:], index, x, 0, out=out),
            lambda x, v: tt.index_add_(target()[:], 0, index, x),
        ),
        BARE: (lambda x, v: tensieve.log_softmax(x, 1), lambda x, v: bare(x)),
        f"{BARE}, on a view": (
            lambda x, v: tensieve.fill(target().T, v),
            lambda x, v: bare_fill(target().T, v),
        ),
    }


def _paddle_pairs(table: Any) -> dict[str, Pair]:
    import paddle

    import tensieve.paddle as tp

    class BareLayer(paddle.autograd.PyLayer):  # type: ignore[misc]
        @staticmethod
        def forward(ctx: Any, x: Any) -> Any:
            y = tensieve.log_softmax(x, 1)
            ctx.save_for_backward(y.detach())
            return y

    mask, index, shape = table > 0, paddle.arange(len(table)), [2, *table.shape]
    return {
        "masked_fill": (
            lambda x, v: tensieve.masked_fill(x, mask, 1.0),
            lambda x, v: tp.masked_fill(x, mask, 1.0),
        ),
        "masked_fill, in bfloat16": (
            lambda x, v: tensieve.masked_fill(v, mask, 1.0),
            lambda x, v: tp.masked_fill(v, mask, 1.0),
        ),
        "masked_select": (
            lambda x, v: tensieve.masked_select(x, mask),
            lambda x, v: tp.masked_select(x, mask),
        ),
        "index_select": (
            lambda x, v: tensieve.index_select(x, index),
            lambda x, v: tp.index_select(x, index),
        ),
        "index_add": (
            lambda x, v: tensieve.index_add(table, index, x),
            lambda x, v: tp.index_add(table, index, 0, x),
        ),
        "index_add, with two gradients": (
            lambda x, v: tensieve.index_add(x, index, x),
            lambda x, v: tp.index_add(x, index, 0, x),
        ),
        "expand": (lambda x, v: tensieve.expand(x, shape), lambda x, v: tp.expand(x, shape)),
        "log_softmax": (
            lambda x, v: tensieve.log_softmax(x, 1),
            lambda x, v: tp.log_softmax(x, 1),
        ),
        "log_softmax, widened": (
            lambda x, v: tensieve.log_softmax(v, 1, dtype=paddle.float32),
            lambda x, v: tp.log_softmax(v, 1, paddle.float32),
        ),
        "target_log_prob": (
            lambda x, v: tensieve.target_log_prob(x, index),
            lambda x, v: tp.target_log_prob(x, index),
        ),
        BARE: (lambda x, v: tensieve.log_softmax(x, 1), lambda x, v: BareLayer.apply(x)),
    }


def _time(machine: Machine, rows: dict[str, list[Call]]) -> dict[str, dict[str, float]]:
    entrants = {name: [Entrant(call, machine.wait) for call in row] for name, row in rows.items()}
    for _ in range(ROUNDS):
        for entrant in chain(*entrants.values()):
            entrant.add_sample(machine.budget / ROUNDS, on_host=False)
    return {
        name: {column: each.seconds for column, each in zip(COLUMNS, row, strict=True)}
        for name, row in entrants.items()
    }


def _report(run: Run, module: str, pairs: dict[str, Pair], inputs: list[Any]) -> None:
    constants = [each.detach() for each in inputs]
    rows: dict[str, list[Call]] = {
        name: [partial(plain, *constants), partial(form, *constants), partial(form, *inputs)]
        for name, (plain, form) in pairs.items()
    }
    figures = run.report.figures[module] = _time(run.machine, rows)
    lines = [
        [name, *(f"{1e6 * time:.1f}" for time in (*row.values(), row["Recording"] - row["Plain"]))]
        for name, row in figures.items()
    ]
    run.report.add_table(f"{module} (us)", ["Call", *COLUMNS, "Recording less plain"], lines)


def main(run: Run) -> None:
    table = torch.randn(SHAPES[run.machine.device], device=run.machine.device)
    by_columns = table.T.contiguous().T  # so that `contiguous` has something to do
    inputs = [each.requires_grad_() for each in (by_columns, table.new_ones(()))]
    _report(run, "tensieve.torch", _pytorch_pairs(table), inputs)
    if paddle := run.peers.get("paddle"):
        leaves = [paddle.adopt(each.clone()) for each in (table, table.bfloat16())]
        for leaf in leaves:
            leaf.stop_gradient = False
        _report(run, "tensieve.paddle", _paddle_pairs(paddle.adopt(table)), leaves)
