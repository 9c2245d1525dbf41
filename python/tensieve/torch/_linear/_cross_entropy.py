"""`linear_cross_entropy`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from ..._ops import DType, Number, Size, Spec
from ..._ops.loss_terms import row_terms
from ..._options import as_softcap, by_value
from .._errors import BadValueError
from .._namespace import TORCH
from .._row_loss import RowLoss, check_nothing_ignored, check_reduction, class_weights, mean_of
from .._shards import vocabulary_size
from ._arguments import Linear, check_constants, check_device, logits_type, row_targets
from ._head import Flags, Restore, Results, TargetHead, operator_of
from ._placement import Placement

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

_NAME = "linear_cross_entropy"
_LAYER = ("input", "linear_weight", "linear_bias")


@dataclass
class LinearCrossEntropy(TargetHead):
    """Gives the rows' losses or their sum, and what their mean would divide by."""

    hidden: Tensor
    weight: Tensor
    bias: Tensor | None
    class_weight: Tensor | None
    target: Tensor | None
    soft_target: Tensor | None
    product_dtype: DType
    logits_dtype: DType
    keeps: Flags
    softcap: Number | None
    ignore_index: int | None
    label_smoothing: Number
    z_loss: Number
    is_summed: bool
    group_name: str | None
    vocab_start: Size

    name, result_count = _NAME, 3
    row_fields = ("hidden", "target", "soft_target")

    def row_shapes(self) -> Sequence[tuple[int, ...]]:
        return (), (6 if self.label_smoothing or self.target is None else 4,)

    def public_specs(self) -> Sequence[Spec]:
        shape = () if self.is_summed else self.hidden.shape[:1]
        return Spec(shape, self.computing_type), Spec((), self.computing_type)

    def public_results(self, values: Results, stats: Tensor, restore: Restore) -> Results:
        losses = values[0]
        assert losses is not None
        divisor = len(losses) if self.target is None else self._loss.divisor(self.target)
        return losses.sum() if self.is_summed else restore(losses), losses.new_zeros(()) + divisor

    def score(self, rows: slice, *logits: Tensor) -> Results:
        options = self._options(rows, slice(0, len(self.weight)))
        log_prob, _, stats = self.log_probs(rows, logits[0], **options)
        loss, (logsumexp, soft) = self._loss_of(stats), row_terms(stats)
        if self.target is not None and log_prob is not None:
            return loss.losses(self.target[rows], log_prob, logsumexp, soft), stats
        assert soft is not None
        return loss.soft_losses(logsumexp if self.z_loss else None, soft), stats

    def logits_gradient(
        self, rows: slice, columns: slice, stats: Tensor, grads: Results, *logits: Tensor
    ) -> Tensor:
        assert grads[0] is not None
        stats, grad = stats[rows], grads[0][rows]
        loss, log_prob_grad = self._loss_of(stats), None
        if self.target is not None:
            log_prob_grad, upstream = loss.upstream(self.target[rows], stats, grad)
        else:  # The loss is linear in the soft term.
            upstream = {"soft_grad": loss.soft_losses(None, grad)}
            if self.z_loss:
                upstream["logsumexp_grad"] = 2 * self.z_loss * grad * row_terms(stats)[0]
        options = upstream | self._options(rows, columns)
        return self.log_probs_gradient(rows, columns, logits[0], stats, log_prob_grad, **options)

    def _options(self, rows: slice, columns: slice) -> dict[str, Any]:
        """Those that the plain call and its gradient share."""
        part = None if self.soft_target is None else self.soft_target[rows, columns]
        start, width = self.vocab_start + columns.start, columns.stop - columns.start
        return self._loss.coefficients(part, start, width, self.logits_dtype)

    @cached_property
    def _loss(self) -> RowLoss:
        """Smoothing divides by the number of classes, which a shard alone may not know."""
        classes, shard = len(self.weight), self.shard()
        if self.class_weight is not None:
            classes = len(self.class_weight)
        elif shard is not None and self.target is None and self.label_smoothing:
            classes = vocabulary_size(classes, self.weight.device, shard)
        options = self.ignore_index, self.label_smoothing, self.z_loss
        return RowLoss(self.name, classes, self.class_weight, *options)

    def _loss_of(self, stats: Tensor) -> RowLoss:
        is_plain = self.class_weight is None and self.target is not None
        if is_plain and self.label_smoothing and self.group_name is not None:
            # Each class of each shard has added 1 to this sum, so there is no need to ask them.
            return replace(self._loss, classes=stats[:, 4])
        return self._loss


_OPERATOR = operator_of(LinearCrossEntropy)


def _check_soft_target(target: Tensor, layer: Linear, ignore_index: int | None) -> None:
    shape = (*layer.hidden.shape[:-1], layer.weight.shape[0])
    if tuple(target.shape) != shape:
        raise BadValueError(
            f"{_NAME}: target is {target.dtype} of shape {tuple(target.shape)}; it must be class "
            f"numbers of shape {shape[:-1]}, or probabilities of shape {shape}"
        )
    check_nothing_ignored(_NAME, ignore_index)
    check_device(_NAME, "target", target, layer.hidden)
    check_constants(_NAME, target=target)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: Literal["mean", "sum", "none"] = "mean",
    ignore_index: int | None = -100,
    label_smoothing: float = 0,
    softcap: float | None = None,
    z_loss: float = 0,
    logits_dtype: torch.dtype | None = None,
    group: ProcessGroup | None = None,
    vocab_start: int | None = None,
) -> Tensor:
    """`cross_entropy` of `F.linear(input, linear_weight, linear_bias)`, a tile at a time.

    `input` has any leading axes, and `target` a class number or probabilities for each row.
    `weight` holds the class weights of the whole vocabulary. The last three arguments, DTensors
    and class numbers on the host are as in `linear_log_prob`.
    """
    layer = Linear(input, linear_weight, linear_bias)
    layer.check_shapes(_NAME, _LAYER)
    check_reduction(_NAME, reduction)
    dtype = layer.product_dtype(_NAME, _LAYER)
    tile_dtype = logits_type(_NAME, logits_dtype, dtype)
    if weight is not None:
        check_constants(_NAME, weight=TORCH.as_tensor(_NAME, "weight", weight))
        weight = class_weights(_NAME, weight, input.device, dtype)
    options = (
        by_value(_NAME, "ignore_index", ignore_index),
        by_value(_NAME, "label_smoothing", label_smoothing),
        by_value(_NAME, "z_loss", z_loss),
    )
    # With `group`, the class weights go on beyond this process's columns.
    classes = linear_weight.shape[0] if group is None or weight is None else weight.numel()
    RowLoss(_NAME, classes, weight, *options)  # Checks them.

    placement = Placement(_NAME, layer, group, vocab_start)
    targets: tuple[Tensor | None, Tensor | None]
    if TORCH.as_tensor(_NAME, "target", target).is_floating_point():
        _check_soft_target(target, layer, options[0])
        targets = None, placement.local_table("target", target)
    else:
        target = row_targets(_NAME, target, input, may_be_several=False)
        targets = placement.local_rows("target", target), None
    layer, is_summed = placement.layer.flat(), reduction != "none"
    loss, divisor, _ = _OPERATOR(
        *(*layer, weight, *targets, dtype, tile_dtype),
        layer.keeps(dtype, is_summed=is_summed),
        as_softcap(_NAME, "softcap", softcap),
        *(*options, is_summed, placement.group_name, placement.vocab_start),
    )
    if not is_summed:
        return placement.all_rows(loss)
    loss = placement.total(loss)
    return loss if reduction == "sum" else mean_of(loss, placement.total(divisor.detach()))
