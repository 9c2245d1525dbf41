"""The cross-entropy of each row, from what `target_log_prob` finds out about it.

With class weights `w`, label smoothing `s`, `C` classes and the target `t`, a row's loss is

    -(1 - s) * w[t] * log p[t]  -  s / C * sum(w * log p)  +  z_loss * logsumexp ** 2.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._ops.loss_terms import row_terms
from .._options import as_real
from ._dtensor import whole
from ._errors import BadTypeError, BadValueError
from ._namespace import TORCH


def check_reduction(name: str, reduction: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{name}: reduction is {reduction!r}; it must be 'mean', 'sum' or 'none'")


def mean_of(total: Tensor, divisor: Tensor) -> Tensor:
    """With no row to count the mean is NaN and its gradients are 0, as in PyTorch."""
    return total.masked_fill(divisor == 0, 0) / divisor


def check_nothing_ignored(name: str, ignore_index: int | None) -> None:
    """For a soft target."""
    if ignore_index is not None and ignore_index >= 0:
        raise BadValueError(
            f"{name}: ignore_index is {ignore_index}, but a soft target has no class to ignore"
        )


def class_weights(name: str, weight: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Whole, and in the computing type of logits of `dtype`."""
    if not weight.is_floating_point():
        raise BadTypeError(f"{name}: weight is {weight.dtype}; it must hold floats")
    weight = whole(weight)
    if weight.device != device:
        raise BadValueError(f"{name}: weight is on {weight.device}, but input is on {device}")
    return weight.to(TORCH.computing_type(dtype))


@dataclass(frozen=True)
class RowLoss:
    """`weight` has the computing type, and like `classes` covers the whole vocabulary."""

    name: str
    classes: int | Tensor
    weight: Tensor | None
    ignore_index: int | None
    label_smoothing: float
    z_loss: float

    def __post_init__(self) -> None:
        self._check_number("label_smoothing", self.label_smoothing, 1, "be from 0 to 1")
        self._check_number("z_loss", self.z_loss, math.inf, "be finite, and 0 or more")
        weight, classes = self.weight, self.classes
        if weight is None:
            return
        if weight.ndim != 1 or not (isinstance(classes, Tensor) or weight.shape[0] == classes):
            raise ValueError(
                f"{self.name}: weight has shape {tuple(weight.shape)}; "
                f"it must have one entry for each of the {classes} classes"
            )

    def _check_number(self, option: str, value: Any, most: float, rule: str) -> None:
        as_real(self.name, option, value)
        if not 0 <= value <= most or value == math.inf:
            raise ValueError(f"{self.name}: {option} is {value}; it must {rule}")

    def coefficients(
        self, soft_target: Tensor | None, start: int, width: int, logits_dtype: torch.dtype
    ) -> dict[str, Any]:
        """The plain call's keywords for `sum(a * log p)`, over `width` columns from `start`."""
        end = start + width
        if self.weight is not None and len(self.weight) < end:
            raise BadValueError(
                f"{self.name}: weight has {len(self.weight)} entries; "
                f"it must cover the whole vocabulary, which has at least {end}"
            )
        smoothing: float = 1 if self.label_smoothing else 0
        if soft_target is None or self.label_smoothing == 1:
            soft_target = None
        else:
            share = 1 - self.label_smoothing  # The soft target's part of the loss.
            smoothing = (
                self.label_smoothing / (share * max(int(self.classes), 1)) if share < 1 else 0
            )
            if soft_target.dtype != logits_dtype:
                soft_target = soft_target.to(TORCH.computing_type(logits_dtype))
        has_sum = soft_target is not None or smoothing
        weight = self.weight[start:end] if self.weight is not None and has_sum else None
        return {"soft_target": soft_target, "class_weight": weight, "smoothing": smoothing}

    def losses(
        self, target: Tensor, log_prob: Tensor, logsumexp: Tensor | None, soft: Tensor | None
    ) -> Tensor:
        losses = 0 - log_prob  # Negating would give -0.0 in ignored rows.
        if self.weight is not None or self.label_smoothing:
            losses = losses * self._target_factor(target)
        if soft is not None:
            losses = losses - self._counted(target, soft) * self._soft_factor(soft)
        if logsumexp is not None and self.z_loss:
            losses = losses + self.z_loss * self._counted(target, logsumexp).square()
        return losses

    def soft_losses(self, logsumexp: Tensor | None, soft: Tensor) -> Tensor:
        """For a soft target; or with s = 1, which leaves nothing of that, for a smoothing of 1."""
        losses = 0 - soft * (
            1 - self.label_smoothing if self.label_smoothing < 1 else self._soft_factor(soft)
        )
        return losses if logsumexp is None else losses + self.z_loss * logsumexp.square()

    def upstream(
        self, target: Tensor, stats: Tensor, loss_grad: Tensor
    ) -> tuple[Tensor, dict[str, Any]]:
        """`log_prob_grad` and the other upstream gradients, given that of the rows' losses."""
        others = {}
        if self.label_smoothing:
            others["soft_grad"] = (-loss_grad * self._soft_factor(stats)).expand(target.shape)
        if self.z_loss:
            others["logsumexp_grad"] = 2 * self.z_loss * loss_grad * row_terms(stats)[0]
        return (-loss_grad * self._target_factor(target)).expand(target.shape), others

    def divisor(self, target: Tensor) -> int | Tensor:
        """What the mean divides by: the rows that count, or the sum of their targets' weights."""
        if self.weight is not None:
            return self.counts(target, self.weight.dtype).sum()
        if self.ignore_index is None:
            return target.numel()
        return (target.long() != self.ignore_index).sum()

    def counts(self, target: Tensor, dtype: torch.dtype) -> Tensor:
        """Each row's part of the divisor."""
        if self.weight is None:
            return self._counted(target, torch.ones_like(target, dtype=dtype))
        return self._counted(target, self._target_weights(self.weight, target))

    def _counted(self, target: Tensor, values: Tensor) -> Tensor:
        """`values`, with 0 in the ignored rows."""
        if self.ignore_index is None:
            return values
        return values.masked_fill(target.long() == self.ignore_index, 0)

    def _target_factor(self, target: Tensor) -> float | Tensor:
        share = 1 - self.label_smoothing
        if self.weight is None:
            return share
        return share * self.counts(target, self.weight.dtype)

    def _soft_factor(self, like: Tensor) -> float | Tensor:
        if isinstance(self.classes, Tensor):
            return self.label_smoothing / self.classes.to(like.dtype).clamp(min=1)
        return self.label_smoothing / max(self.classes, 1)

    @staticmethod
    def _target_weights(weight: Tensor, target: Tensor) -> Tensor:
        """Any weight will do for a bad target, which the kernel reports."""
        if weight.shape[0] == 0:
            return torch.zeros_like(target, dtype=weight.dtype)
        return torch.take(weight, target.long().clamp(0, weight.shape[0] - 1))
