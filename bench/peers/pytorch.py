"""PyTorch: eager, in its deterministic mode, and compiled."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.utils.deterministic
from torch import Tensor

from ..contestant import Contestant, Forms
from ..inputs import Form
from ..machine import Machine
from ..operations import FILL
from ..workloads import Shape


def _fill_grad(grad: Tensor, mask: Tensor, x_shape: Shape, value_shape: Shape) -> list[Tensor]:
    return [
        torch.where(mask, 0, grad).sum_to_size(x_shape),
        torch.where(mask, grad, 0).sum_to_size(value_shape),
    ]


def _select_by_indexing(x: Tensor, mask: Tensor) -> Tensor:
    """Under a mask of rows this moves whole rows, which masked_select does not."""
    return x[mask.squeeze(-1)].view(-1)


def _put_by_indexing(out: Tensor, mask: Tensor, packed: Tensor) -> Tensor:
    places = mask.squeeze(-1)
    out[places] = packed.view(-1, *out.shape[places.ndim :])
    return out


def _spread_index(index: Tensor, shape: Shape, axis: int) -> Tensor:
    """The index as gather and scatter_add take it."""
    along_axis = index.view(-1, *[1] * (len(shape) - axis - 1))
    return along_axis.expand(*shape[:axis], -1, *shape[axis + 1 :])


def _log_probs(x: Tensor, left_out: Tensor | None) -> Tensor:
    return (x if left_out is None else torch.where(left_out, -math.inf, x)).log_softmax(-1)


def _log_prob(x: Tensor, target: Tensor, left_out: Tensor | None, entropy: bool) -> list[Tensor]:
    y = _log_probs(x, left_out)
    log_prob = y.gather(-1, target[..., None])[..., 0]
    return [log_prob, -(y.exp() * y).sum(-1)] if entropy else [log_prob]


def _log_prob_grad(
    y: Tensor, target: Tensor, row_grad: Tensor, entropy_grad: Tensor | None
) -> Tensor:
    """What autograd runs, given the saved log-softmax."""
    if entropy_grad is None:
        y_grad = torch.zeros_like(y)
    else:
        y_grad = y.exp().mul_(y).mul_(-entropy_grad.to(y.dtype)[..., None])
    y_grad.scatter_add_(-1, target[..., None], row_grad.to(y.dtype)[..., None])
    return torch._log_softmax_backward_data(y_grad, y, -1, y.dtype)


_INDEX_SELECT: list[Form] = [
    lambda x, index, axis: x.index_select(axis, index),
    lambda x, index, axis: x.gather(axis, _spread_index(index, x.shape, axis)),
]
_INDEX_ADD: list[Form] = [
    lambda x, index, source, axis: x.index_add(axis, index, source),
    lambda x, index, source, axis: x.scatter_add(axis, _spread_index(index, x.shape, axis), source),
]


EAGER: Forms = {
    "contiguous": [lambda permuted: permuted.clone(memory_format=torch.contiguous_format)],
    "strided_copy": [lambda patch, window: window.copy_(patch)],
    "fill": [lambda window: window.fill_(FILL)],
    "expand": [lambda x, shape: x.expand(shape).contiguous()],
    "expand_grad": [lambda grad, x_shape: grad.sum_to_size(x_shape)],
    "masked_fill": [lambda x, mask, value: torch.where(mask, value, x)],
    "masked_fill_grad": [_fill_grad],
    "masked_select": [lambda x, mask: x.masked_select(mask), _select_by_indexing],
    "masked_select_padded": [lambda x, mask: x.masked_select(mask)],
    "masked_select_grad": [
        lambda packed, mask, shape: packed.new_zeros(shape).masked_scatter_(mask, packed),
        lambda packed, mask, shape: _put_by_indexing(packed.new_zeros(shape), mask, packed),
    ],
    "masked_scatter": [
        lambda x, mask, packed: x.masked_scatter(mask, packed),
        lambda x, mask, packed: _put_by_indexing(x.clone(), mask, packed),
    ],
    "masked_scatter_grad": [
        lambda grad, mask: (torch.where(mask, 0, grad), grad.masked_select(mask))
    ],
    "index_select": _INDEX_SELECT,
    "index_select_grad": [
        lambda source, index, shape, axis: source.new_zeros(shape).index_add_(axis, index, source)
    ],
    "index_add": _INDEX_ADD,
    "index_add_planned": _INDEX_ADD,
    "index_add_in_place": [
        lambda writable_x, index, source, axis: writable_x.index_add_(axis, index, source)
    ],
    "index_add_grad": _INDEX_SELECT,
    "log_softmax": [lambda x, axis: x.log_softmax(axis)],
    "log_softmax_grad": [
        lambda y, grad, axis: torch._log_softmax_backward_data(grad, y, axis, y.dtype)
    ],
    "target_log_prob": [_log_prob],
    "target_log_prob_grad": [_log_prob_grad],
}


class Eager(Contestant):
    package = "torch"
    forms = EAGER


DETERMINISTIC: Forms = {
    op: EAGER[op][:1]
    for op in ("index_add", "index_add_planned", "index_add_in_place", "index_select_grad")
}


class Deterministic(Contestant):
    """Timed only on the operations whose kernel the mode changes."""

    package = "torch"
    forms = DETERMINISTIC

    @contextmanager
    def settings(self) -> Iterator[None]:
        # The mode would otherwise fill each new tensor with NaN, as a debugging aid.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        torch.use_deterministic_algorithms(True)
        try:
            yield
        finally:
            torch.use_deterministic_algorithms(False)


def _fused_log_prob(
    x: Tensor, target: Tensor, left_out: Tensor | None, entropy: bool
) -> list[Tensor]:
    return _log_prob(x.float(), target, left_out, entropy)


def _fused_log_prob_grad(
    x: Tensor,
    target: Tensor,
    stats: Tensor,
    left_out: Tensor | None,
    row_grad: Tensor,
    entropy_grad: Tensor | None,
) -> Tensor:
    maximum, total, moment = stats[..., None].unbind(-2)
    z = x - maximum
    p = z.exp() / total
    is_target = torch.arange(x.shape[-1], device=x.device) == target[..., None]
    grad = row_grad[..., None] * (is_target.to(p.dtype) - p)
    if entropy_grad is not None:
        grad -= entropy_grad[..., None] * p * (z - moment / total)
    return (grad if left_out is None else torch.where(left_out, 0, grad)).to(x.dtype)


COMPILED: Forms = {
    **{op: forms[:1] for op, forms in EAGER.items() if op != "masked_select"},
    "target_log_prob": [_fused_log_prob],
    "target_log_prob_grad": [_fused_log_prob_grad],
}


class Compiled(Contestant):
    """masked_select is left out: its size depends on the data, so the eager kernel would run."""

    package = "torch"
    forms = COMPILED
    compiles = True

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        # A pool of compilers would start up on the cores being timed, and delay the exit.
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"

    def prepare(self, form: Form, arguments: list[Any]) -> Callable[[], Any]:
        # Past a few shapes for one function, Dynamo would silently run it eagerly.
        torch.compiler.reset()
        return partial(torch.compile(form, dynamic=False), *arguments)
