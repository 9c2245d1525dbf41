"""Token log-probabilities and the cross-entropy loss, with their gradient."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from .. import _native
from .._types import LogProbs
from ._dtensor import is_dtensor, local_mask, local_shard, whole
from ._shards import Shard, sharded_log_prob

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

# Autograd checks no versions under these hooks, so an overwritten input would go unnoticed.
_HOOKS_REFUSED = (
    "inplace_backward cannot be used under saved-tensor hooks, such as checkpointing or offloading"
)


@dataclass(frozen=True, slots=True)
class _Settings:
    ignore_index: int | None
    entropy: bool
    inplace_backward: bool
    shard: Shard | None


class _TargetLogProb(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        logits: Tensor,
        target: Tensor | None,
        mask: Tensor | None,
        temperature: float | Tensor,
        wrapper: Tensor | None,
        settings: _Settings,
    ) -> tuple[Tensor | None, Tensor | None, Tensor]:
        options: dict[str, Any] = {
            "mask": mask,
            "temperature": temperature,
            "ignore_index": settings.ignore_index,
            "entropy": settings.entropy,
        }
        if settings.shard is None:
            result, unscored = _native.target_log_prob(logits, target, **options), None
        else:
            result, unscored = sharded_log_prob(logits, target, settings.shard, **options)

        per_row = temperature if isinstance(temperature, Tensor) else None
        ctx.save_for_backward(logits, target, result.stats, mask, per_row, unscored, wrapper)
        ctx.temperature = temperature if per_row is None else None
        ctx.settings = settings
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(result.stats)
        return result.log_prob, result.entropy, result.stats

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "target_log_prob has no second derivative (create_graph=True)"
            )
        logits, target, stats, mask, per_row, unscored, wrapper = ctx.saved_tensors
        settings: _Settings = ctx.settings
        log_prob_grad, entropy_grad, _ = upstream
        if log_prob_grad is None and target is not None:
            # The target still says which rows are ignored.
            log_prob_grad = stats.new_zeros(()).expand(target.shape)
        elif log_prob_grad is not None and unscored is not None:
            log_prob_grad = log_prob_grad.masked_fill(unscored, 0)

        logits_grad = _native.target_log_prob_grad(
            log_prob_grad,
            logits,
            target,
            stats,
            entropy_grad=entropy_grad,
            mask=mask,
            temperature=ctx.temperature if per_row is None else per_row,
            ignore_index=settings.ignore_index,
            vocab_start=settings.shard.vocab_start if settings.shard else None,
            out=logits.detach() if settings.inplace_backward else None,
        )
        if wrapper is not None:
            torch.autograd.graph.increment_version(wrapper)
        return logits_grad, None, None, None, None, None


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
    needs them it raises its version error.

    For a vocabulary split over processes, pass either a DTensor sharded on its last axis, or this
    process's columns (of `mask` too) with `group` and `vocab_start`, the first column's number.
    Every process passes the same `target`, and gets the same results as plain tensors.
    """
    if isinstance(temperature, Tensor) and temperature.requires_grad and torch.is_grad_enabled():
        raise RuntimeError("target_log_prob: temperature has no gradient; detach it")

    shard = wrapper = None
    if is_dtensor(logits):
        if group is not None or vocab_start is not None:
            raise ValueError("target_log_prob: a DTensor takes neither group nor vocab_start")
        # A DTensor counts its versions apart from its local tensor.
        wrapper = logits.detach() if inplace_backward else None
        local, shard = local_shard(logits)
        mask = (
            None if mask is None else local_mask(mask, logits, shard.vocab_start, local.shape[-1])
        )
        logits, target, temperature = local, whole(target), whole(temperature)
    elif group is not None and vocab_start is not None:
        shard = Shard(group, vocab_start)
    elif group is not None or vocab_start is not None:
        raise ValueError("target_log_prob: group and vocab_start must be given together")

    settings = _Settings(ignore_index, entropy, inplace_backward, shard)
    overwrites = inplace_backward and logits.requires_grad and torch.is_grad_enabled()
    hooks = torch.autograd.graph.disable_saved_tensors_hooks
    with hooks(_HOOKS_REFUSED) if overwrites else nullcontext():
        results = _TargetLogProb.apply(logits, target, mask, temperature, wrapper, settings)
    return LogProbs(*results)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    *,
    ignore_index: int = -100,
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
    if reduction == "none":
        return 0 - log_prob  # negating would give -0.0 in ignored rows
    total = 0 - log_prob.sum()
    return total if reduction == "sum" else total / (whole(target).long() != ignore_index).sum()
