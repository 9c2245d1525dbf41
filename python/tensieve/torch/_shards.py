"""Log-probabilities over a vocabulary that is split over processes, with one collective."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._ops.log_prob import TargetLogProb
from .._types import LogProbs
from ._log_prob import LOG_PROB, LOG_PROB_GRAD
from ._namespace import TORCH

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


@dataclass(frozen=True, slots=True)
class Shard:
    """This process's part of the vocabulary."""

    group: ProcessGroup
    vocab_start: int

    def __post_init__(self) -> None:
        if self.vocab_start < 0:
            raise ValueError(
                f"target_log_prob: vocab_start is {self.vocab_start}; it must be 0 or more"
            )


def sharded_log_prob(
    arguments: tuple[Any, ...], shard: Shard, overwritten: Tensor | None
) -> LogProbs[Tensor]:
    """The results for the whole vocabulary, from the arguments of `LOG_PROB` for one shard.

    `overwritten` is the caller's logits, if the gradient is to replace those here, which they wrap.
    """
    scores: Any = _Scores
    log_prob, entropy, stats = scores.apply(*arguments, shard, overwritten)
    if is_dynamo_compiling():
        compiled_stats: Any = _CompiledStats
        stats = compiled_stats.apply(*arguments, shard, stats.detach())
    return LogProbs(log_prob, entropy, stats)


def _stats_gradient(
    call: TargetLogProb, stats: Tensor, grad: Tensor, group: ProcessGroup
) -> Tensor:
    if torch.is_grad_enabled():
        raise NotImplementedError("target_log_prob has no second derivative for a shard")

    def sum_over_shards(count: Tensor) -> Tensor:
        return _all_gather({"count": count}, count.dtype, group)["count"].sum(0)

    logits_grad: Tensor = call.stats_gradient(TORCH, stats, grad, sum_over_shards)
    return logits_grad


class _Scores(torch.autograd.Function):
    """Not an operator, since it communicates."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor | None, Tensor | None, Tensor]:
        *arguments, shard, overwritten = inputs
        (log_prob, entropy, stats), unscored = _merged_results(TargetLogProb(*arguments), shard)
        ctx.save_for_backward(*arguments[:4], stats, unscored, overwritten)
        ctx.options, ctx.vocab_start, ctx.group = (
            tuple(arguments[4:]),
            shard.vocab_start,
            shard.group,
        )
        if is_dynamo_compiling():
            ctx.mark_non_differentiable(stats)
        else:
            ctx.set_materialize_grads(False)
        return log_prob, entropy, stats

    @staticmethod
    def backward(ctx: Any, log_prob_grad: Any, entropy_grad: Any, stats_grad: Any) -> Any:
        *tensors, stats, unscored, overwritten = ctx.saved_tensors
        if log_prob_grad is not None:
            log_prob_grad = log_prob_grad.masked_fill(unscored, 0)
        call = TargetLogProb(*tensors, *ctx.options)
        of_stats = None
        if stats_grad is not None and not is_dynamo_compiling():
            of_stats = _stats_gradient(call, stats, stats_grad, ctx.group)
        arguments = call.gradient_arguments(
            TORCH, stats, log_prob_grad, entropy_grad, ctx.vocab_start
        )
        logits_grad = LOG_PROB_GRAD(*arguments)
        if of_stats is not None:
            logits_grad = (of_stats + logits_grad).to(logits_grad.dtype)
        if overwritten is not None and not torch.is_grad_enabled():
            torch.autograd.graph.increment_version(overwritten)  # A DTensor counts its own.
        return logits_grad, *[None] * 9


class _CompiledStats(torch.autograd.Function):
    """Gives `stats` their gradient when compiled.

    There `_Scores` would be given zeros for unused `stats`, and so would always communicate.
    """

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        *arguments, shard, stats = inputs
        ctx.save_for_backward(*arguments[:4], stats)
        ctx.options, ctx.group = tuple(arguments[4:]), shard.group
        copy: Tensor = stats.clone()
        return copy

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        *tensors, stats = ctx.saved_tensors
        call = TargetLogProb(*tensors, *ctx.options)
        return _stats_gradient(call, stats, grad, ctx.group).to(call.logits.dtype), *[None] * 9


def _merged_results(call: TargetLogProb, shard: Shard) -> tuple[LogProbs[Tensor], Tensor | None]:
    """The results, and the rows whose target has no gradient."""
    logits, temperatures, target, mask = call.logits, call.temperatures, call.target, call.mask
    number, ignore_index, entropy = call.temperature, call.ignore_index, call.entropy
    temperature = number if temperatures is None else temperatures
    ignored = None if target is None else _ignored_rows(target, logits, ignore_index)
    # Column 0 stands in for the target, so that ignored rows are not read.
    stand_in = -ignored.int() if ignored is not None and logits.shape[-1] else None
    _, local_entropy, local_stats = LOG_PROB(
        logits, temperatures, stand_in, mask, number, -1, entropy, False
    )

    fields = dict(zip(("max", "sum", "weighted"), local_stats.unbind(-1), strict=True))
    if entropy:
        fields["entropy"] = local_entropy
    if target is not None:
        fields.update(_target_fields(logits, target.long() - shard.vocab_start, mask))
    ranks = _all_gather(fields, local_stats.dtype, shard.group)

    maximum, total, weighted = _merge_stats(ranks, temperature)
    stats = torch.stack([maximum, total, weighted], -1)
    row_entropy = log_prob = unscored = None
    if entropy:
        # With nothing to sum, each shard has said 0 (left out) or NaN (only -inf).
        row_entropy = torch.where(
            total == 0, ranks["entropy"].sum(0), total.log() - weighted / total
        )
    else:
        stats[..., 2] = math.nan
    if target is not None and ignored is not None:
        left_out = ranks["left_out"].sum(0) > 0
        stray = (ranks["owned"].sum(0) != 1) & ~ignored
        log_prob = (ranks["logit"].sum(0) - maximum) / temperature - total.log()
        log_prob = log_prob.masked_fill(left_out, -math.inf).masked_fill(ignored, 0)
        # Not in place: PyTorch 2.11 compiles a result that has an alias to a gradient of zero.
        log_prob = log_prob + _refuse_targets(target, stray, log_prob)
        unscored = left_out | stray
    return LogProbs(log_prob, row_entropy, stats), unscored


def _ignored_rows(target: Tensor, logits: Tensor, ignore_index: int | None) -> Tensor:
    if target.is_floating_point() or target.is_complex() or target.dtype is torch.bool:
        raise TypeError(f"target_log_prob: target is {target.dtype}; it must hold integers")
    if target.shape != logits.shape[:-1] or target.device != logits.device:
        raise ValueError(
            f"target_log_prob: target has shape {tuple(target.shape)} on {target.device}; "
            f"it must have shape {tuple(logits.shape[:-1])} on {logits.device}"
        )
    if ignore_index is None:
        return torch.zeros_like(target, dtype=torch.bool)
    return target.long() == ignore_index


def _target_fields(logits: Tensor, column: Tensor, mask: Tensor | None) -> dict[str, Tensor]:
    """What this shard knows of each target; zeros where the column is another shard's."""
    width = logits.shape[-1]
    owned = (column >= 0) & (column < width)

    def at_target(table: Tensor | None) -> Tensor:
        if table is None or width == 0:
            return torch.zeros_like(owned)
        picked = table.expand(logits.shape).gather(-1, column.clamp(0, width - 1).unsqueeze(-1))
        return picked.squeeze(-1).masked_fill(~owned, 0)

    return {"owned": owned, "logit": at_target(logits), "left_out": at_target(mask) != 0}


def _all_gather(
    fields: dict[str, Tensor], dtype: torch.dtype, group: ProcessGroup
) -> dict[str, Tensor]:
    """Every process's fields, with a new first axis in rank order."""
    mine = torch.stack([field.to(dtype) for field in fields.values()])
    everyone = mine.new_empty((group.size(), *mine.shape))
    torch.distributed.all_gather(list(everyone.unbind()), mine, group=group)
    return dict(zip(fields, everyone.unbind(1), strict=True))


def _merge_stats(
    ranks: dict[str, Tensor], temperature: float | Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Rescales each shard's sums to the common maximum, and adds them in rank order."""
    maximum = ranks["max"].amax(0)
    shift = (ranks["max"] - maximum) / temperature
    scale = shift.exp().masked_fill(ranks["max"] == -math.inf, 0)
    sums = scale * ranks["sum"]
    weighted = (scale * ranks["weighted"] + shift * sums).masked_fill(scale == 0, 0)
    return maximum, functools.reduce(torch.add, sums), functools.reduce(torch.add, weighted)


def _refuse_targets(target: Tensor, stray: Tensor, like: Tensor) -> Tensor:
    """NaN in the stray rows and 0 elsewhere, with the library's own error for a bad target.

    Any target is bad in an empty row, and on an accelerator that is found without waiting.
    """
    accepted = torch.iinfo(torch.int64).min
    empty_rows = like.new_empty((*like.shape, 0))
    refused = target.long().clamp(min=accepted + 1).masked_fill(~stray, accepted)
    verdict: Tensor = LOG_PROB(empty_rows, None, refused, None, 1, accepted, False, False)[0]
    return verdict
