"""Token log-probabilities and the cross-entropy loss."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._options import by_value
from .._types import LogProbs
from ._dtensor import is_dtensor, local_mask, local_shard, whole
from ._log_prob import (
    LOG_PROB,
    LOG_PROB_GRAD,
    NO_TEMPERATURE_GRADIENT,
    Rows,
    saved_rows,
    upstream_or_zero,
)
from ._operator import Grads, are_in_memory, is_rewritten
from ._rules import BadTypeError
from ._shards import Shard, sharded_log_prob

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

# Autograd checks no versions under these hooks, so an overwritten input would go unnoticed.
_HOOKS_REFUSED = (
    "inplace_backward cannot be used under saved-tensor hooks, such as checkpointing or offloading"
)


class _ShardedOrInPlace(torch.autograd.Function):
    """What an operator may not do: communicate, or overwrite an input in its backward pass."""

    @staticmethod
    def forward(
        ctx: Any,
        logits: Tensor,
        temperatures: Tensor | None,
        target: Tensor | None,
        mask: Tensor | None,
        temperature: float,
        ignore_index: int | None,
        entropy: bool,
        shard: Shard | None,
        overwritten: Tensor | None,
    ) -> tuple[Tensor | None, Tensor | None, Tensor]:
        """`overwritten`, if given, is the caller's logits, which may wrap those here."""
        rows = Rows(logits, temperatures, target, mask, temperature, ignore_index)
        if shard is None:
            (log_prob, row_entropy, stats), unscored = LOG_PROB.call(*rows, entropy), None
        else:
            (log_prob, row_entropy, stats), unscored = sharded_log_prob(rows, shard, entropy)
        ctx.save_for_backward(logits, temperatures, target, mask, stats, unscored, overwritten)
        ctx.options = temperature, ignore_index
        ctx.vocab_start = None if shard is None else shard.vocab_start
        ctx.mark_non_differentiable(stats)
        if not is_dynamo_compiling():
            ctx.set_materialize_grads(False)
        return log_prob, row_entropy, stats

    @staticmethod
    def backward(ctx: Any, log_prob_grad: Any, entropy_grad: Any, _: None) -> Grads:
        rows, (stats, unscored, overwritten) = saved_rows(ctx)
        log_prob_grad = upstream_or_zero(log_prob_grad, rows, stats)
        if unscored is not None:
            log_prob_grad = log_prob_grad.masked_fill(unscored, 0)
        arguments = (log_prob_grad, entropy_grad, *rows, stats, ctx.vocab_start)
        if overwritten is None or torch.is_grad_enabled():  # A second derivative needs the logits.
            return LOG_PROB_GRAD.call(*arguments), *[None] * 8
        logits_grad = LOG_PROB_GRAD.call_into(rows.logits.detach(), rows.logits.shape, *arguments)
        torch.autograd.graph.increment_version(overwritten)  # A DTensor counts its own.
        return logits_grad, *[None] * 8


def _can_overwrite(logits: Tensor) -> bool:
    records = logits.requires_grad and torch.is_grad_enabled()
    return records and not is_rewritten() and are_in_memory((logits,))


def target_log_prob(
    logits: Tensor,
    target: Tensor | None,
    *,
    mask: Tensor | None = None,
    temperature: float | Tensor = 1,
    ignore_index: int | None = None,
    entropy: bool = False,
    inplace_backward: bool = False,
    group: ProcessGroup | None = None,
    vocab_start: int | None = None,
) -> LogProbs[Tensor]:
    """`tensieve.target_log_prob`, with `log_prob` and `entropy` differentiable in `logits`.

    `inplace_backward` writes the gradient over the logits, which are then lost. If autograd still
    needs them it raises its version error, but not for a checkpointed or offloaded region, which
    must not read or save them. It has no effect when compiled or transformed.

    For a vocabulary split over processes, pass either a DTensor sharded on its last axis, or this
    process's columns (of `mask` too) with `group` and `vocab_start`, the first column's number.
    Every process passes the same `target`, and gets the same results as plain tensors.
    """
    if not inplace_backward and group is None and vocab_start is None and not is_dynamo_compiling():
        results: LogProbs[Tensor] | None = LOG_PROB.quick(
            logits, temperature, target, mask, ignore_index, entropy
        )
        if results is not None:
            return results

    for name, each in (("target", target), ("mask", mask)):
        if each is not None and not isinstance(each, Tensor):
            raise BadTypeError(f"target_log_prob: {name} is a {type(each).__name__}, not a tensor")
    ignore_index = by_value("target_log_prob", "ignore_index", ignore_index)
    per_row: Tensor | None
    if isinstance(temperature, Tensor):
        if temperature.requires_grad and torch.is_grad_enabled():
            raise RuntimeError(NO_TEMPERATURE_GRADIENT)
        per_row, number = temperature, 1
    else:
        per_row, number = None, by_value("target_log_prob", "temperature", temperature)

    given, shard = logits, None
    if is_dtensor(logits):
        if group is not None or vocab_start is not None:
            raise ValueError("target_log_prob: a DTensor takes neither group nor vocab_start")
        local, shard = local_shard(logits)
        mask = (
            None if mask is None else local_mask(mask, logits, shard.vocab_start, local.shape[-1])
        )
        logits, target, per_row = local, whole(target), whole(per_row)
    elif group is not None and vocab_start is not None:
        shard = Shard(group, vocab_start)
    elif group is not None or vocab_start is not None:
        raise ValueError("target_log_prob: group and vocab_start must be given together")

    arguments = (logits, per_row, target, mask, number, ignore_index, entropy)
    function: Any = _ShardedOrInPlace
    if inplace_backward and _can_overwrite(logits):
        with torch.autograd.graph.disable_saved_tensors_hooks(_HOOKS_REFUSED):
            return LogProbs(*function.apply(*arguments, shard, given.detach()))
    if shard is not None:
        log_prob, row_entropy, stats = function.apply(*arguments, shard, None)
        # After a result that is None, the compiler loses the mark that `stats` has no gradient.
        return LogProbs(log_prob, row_entropy, stats.detach())
    return LogProbs(*LOG_PROB.call(*arguments))


def cross_entropy(
    input: Tensor,
    target: Tensor,
    *,
    ignore_index: int | None = -100,
    reduction: Literal["mean", "sum", "none"] = "mean",
    inplace_backward: bool = False,
    group: ProcessGroup | None = None,
    vocab_start: int | None = None,
) -> Tensor:
    """The cross-entropy of (N, C) logits and N class numbers; float32 for 16-bit logits.

    The mean is over the rows that are not ignored. The last three arguments, and a DTensor, are as
    in `target_log_prob`.
    """
    if input.dim() != 2:
        raise ValueError(f"cross_entropy: input has shape {tuple(input.shape)}; it must be (N, C)")
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(
            f"cross_entropy: reduction is {reduction!r}; it must be 'mean', 'sum' or 'none'"
        )
    if isinstance(target, Tensor) and target.dtype is torch.uint8:
        target = target.long()
    log_prob = target_log_prob(
        input,
        target,
        ignore_index=ignore_index,
        inplace_backward=inplace_backward,
        group=group,
        vocab_start=vocab_start,
    ).log_prob
    if log_prob is None:
        raise TypeError("cross_entropy: target is None; it must be a tensor")
    if reduction == "none":
        return 0 - log_prob  # negating would give -0.0 in ignored rows
    total = 0 - log_prob.sum()
    if reduction == "sum":
        return total
    if ignore_index is None:
        return total / input.shape[0]
    return total / (whole(target).long() != ignore_index).sum()
