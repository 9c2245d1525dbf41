"""Token log-probabilities and the cross-entropy loss."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor

from .._ops.log_prob import NO_TEMPERATURE_GRADIENT
from .._options import by_value
from .._types import LogProbs
from ._dtensor import is_dtensor, local_mask, local_shard, whole
from ._log_prob import LOG_PROB
from ._modes import is_transformed, records
from ._rules import check_tensors
from ._shards import Shard, sharded_log_prob

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

# Autograd checks no versions under these hooks, so an overwritten input would go unnoticed.
_HOOKS_REFUSED = (
    "inplace_backward cannot be used under saved-tensor hooks, such as checkpointing or offloading"
)


def _log_probs(
    arguments: tuple[object, ...], shard: Shard | None, overwritten: Tensor | None
) -> LogProbs[Tensor]:
    arguments = (*arguments, overwritten is not None)
    if shard is None:
        return LogProbs(*LOG_PROB(*arguments))
    return sharded_log_prob(arguments, shard, overwritten)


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
    """`tensieve.target_log_prob`, with each result differentiable in `logits`.

    `inplace_backward` writes the gradient over the logits, which are then lost. If autograd still
    needs them it raises its version error, but not for a checkpointed or offloaded region, which
    must not read or save them. It has no effect when compiled or transformed.

    For a vocabulary split over processes, pass either a DTensor sharded on its last axis, or this
    process's columns (of `mask` too) with `group` and `vocab_start`, the first column's number.
    Every process passes the same `target`, and gets the same results as plain tensors.
    """
    check_tensors("target_log_prob", logits=logits, target=target, mask=mask)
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
        local, group, vocab_start = local_shard(logits)
        mask = None if mask is None else local_mask(mask, logits, vocab_start, local.shape[-1])
        logits, target, per_row = local, whole(target), whole(per_row)
    if group is not None and vocab_start is not None:
        shard = Shard(group, vocab_start)
    elif group is not None or vocab_start is not None:
        raise ValueError("target_log_prob: group and vocab_start must be given together")

    if logits.ndim == 0:
        if shard is not None:
            raise ValueError("target_log_prob: logits is 0-D; a shard must have an axis of columns")
        logits = logits[None]

    arguments = (logits, per_row, target, mask, number, ignore_index, bool(entropy))
    is_rewritten = torch.compiler.is_compiling() or is_transformed()
    if inplace_backward and not is_rewritten and records((logits,)):
        with torch.autograd.graph.disable_saved_tensors_hooks(_HOOKS_REFUSED):
            return _log_probs(arguments, shard, given.detach())
    return _log_probs(arguments, shard, None)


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
    losses = 0 - log_prob  # Negating would give -0.0 in ignored rows.
    if reduction == "none":
        return losses
    if reduction == "sum":
        return losses.sum()
    count = (
        losses.shape[0] if ignore_index is None else (whole(target).long() != ignore_index).sum()
    )
    # With an axis, since vmap cannot divide an empty batch of numbers.
    return (losses.sum(0, keepdim=True) / count).squeeze(0)
