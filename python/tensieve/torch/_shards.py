"""Log-probabilities over a vocabulary that is split over processes, with one collective."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .._types import LogProbs
from ._log_prob import LOG_PROB, Rows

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
    rows: Rows, shard: Shard, entropy: bool
) -> tuple[LogProbs[Tensor], Tensor | None]:
    """The results for the whole vocabulary, and the rows whose target has no gradient."""
    logits, temperatures, target, mask, number, ignore_index = rows
    temperature = number if temperatures is None else temperatures
    if logits.dim() == 0:
        raise ValueError("target_log_prob: logits is 0-D; a shard must have an axis of columns")
    ignored = None if target is None else _ignored_rows(target, logits, ignore_index)
    # Column 0 stands in for the target, so that ignored rows are not read.
    stand_in = -ignored.int() if ignored is not None and logits.shape[-1] else None
    _, local_entropy, local_stats = LOG_PROB.call(
        logits, temperatures, stand_in, mask, number, -1, entropy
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
    if target.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"target_log_prob: target is {target.dtype}; it must be int32 or int64")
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
    verdict: Tensor = LOG_PROB.call(empty_rows, None, refused, None, 1, accepted, False)[0]
    return verdict
