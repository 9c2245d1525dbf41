"""Bags of embeddings, as one `aggregate` that gathers its terms."""

from typing import Any, cast

import torch
from torch import Tensor

from .._ops import Negative, Reduce
from .._types import IndexPlan
from ._bounds import INDEX_TYPES, check_index_type, in_range
from ._errors import BadTypeError, BadValueError
from ._reduce import aggregate, index_plan_from_offsets
from ._rules import check_tensors

_NAME = "embedding_bag"


class _DivideGradient(torch.autograd.Function):
    """Passes a tensor on as it is, and divides its gradient."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, divisor: Tensor) -> Tensor:
        return x.view_as(x)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad / ctx.saved_tensors[0], None


def _check_options(mode: str, sparse: bool, scale_grad_by_freq: bool, weighted: bool) -> None:
    if mode not in ("sum", "mean", "max"):
        raise BadValueError(f"{_NAME}: mode has to be one of sum, mean or max, but is {mode!r}")
    if sparse:
        raise NotImplementedError(f"{_NAME}: sparse=True is not supported; the gradient is dense")
    if scale_grad_by_freq and mode == "max":
        raise BadValueError(
            f"{_NAME}: max mode does not support scaling the gradient by the frequency"
        )
    if weighted and mode != "sum":
        raise NotImplementedError(
            f"{_NAME}: per_sample_weights is only supported for mode='sum', but mode is {mode!r}"
        )


def _check_weights(input: Tensor, weight: Tensor, per_sample_weights: Tensor | None) -> None:
    if weight.ndim != 2:
        raise BadValueError(f"{_NAME}: weight has to be a 2D Tensor, but has rank {weight.ndim}")
    if not weight.is_floating_point():
        raise BadTypeError(f"{_NAME}: weight is {weight.dtype}, but must be floating point")
    if input.device != weight.device:
        raise BadValueError(f"{_NAME}: input is on {input.device}, but weight on {weight.device}")
    if per_sample_weights is None:
        return
    if per_sample_weights.shape != input.shape:
        raise BadValueError(
            f"{_NAME}: per_sample_weights has shape {list(per_sample_weights.shape)}, but must "
            f"have the same shape as the input, {list(input.shape)}"
        )
    if (per_sample_weights.dtype, per_sample_weights.device) != (weight.dtype, weight.device):
        raise BadTypeError(
            f"{_NAME}: per_sample_weights is {per_sample_weights.dtype} on "
            f"{per_sample_weights.device}, but must be {weight.dtype} on {weight.device}"
        )


def _plan_bags(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> IndexPlan:
    """Groups the positions of the flattened input by bag."""
    count = input.numel()
    if input.ndim == 2:
        if offsets is not None:
            raise BadValueError(f"{_NAME}: if input is 2D, then offsets has to be None")
        bags, length = input.shape
        return index_plan_from_offsets(torch.arange(bags + 1, device=input.device) * length, count)
    if input.ndim != 1:
        raise BadValueError(f"{_NAME}: input has to be 1D or 2D Tensor, but has rank {input.ndim}")
    if offsets is None or offsets.ndim != 1:
        raise BadValueError(f"{_NAME}: offsets has to be a 1D Tensor, since input is 1D")
    check_index_type(_NAME, "offsets", offsets)
    if offsets.device != input.device:
        raise BadValueError(f"{_NAME}: offsets is on {offsets.device}, but input on {input.device}")
    if include_last_offset and offsets.shape[0] == 0:
        raise BadValueError(f"{_NAME}: include_last_offset needs at least 1 offset")
    first = offsets[:1]
    parts = [first * in_range(first, 1, f"{_NAME}: offsets[0] has to be 0"), offsets[1:]]
    if not include_last_offset:
        parts.append(offsets.new_full((1,), count, dtype=torch.int64))
    return index_plan_from_offsets(torch.cat(parts), count)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """`torch.nn.functional.embedding_bag`: the sum, mean or maximum of each bag's rows of `weight`.

    The rows are never written to memory, and the result and the gradients are added in a fixed
    order. The gradient of `weight` is dense, so `sparse=True` is an error.
    """
    check_tensors(
        _NAME, input=input, weight=weight, offsets=offsets, per_sample_weights=per_sample_weights
    )
    _check_options(mode, sparse, scale_grad_by_freq, per_sample_weights is not None)
    _check_weights(input, weight, per_sample_weights)
    size = weight.shape[0]
    if padding_idx is not None and not -size <= padding_idx < size:
        raise BadValueError(
            f"{_NAME}: padding_idx must be within the number of embeddings, -{size} through "
            f"{size - 1}, but is {padding_idx}"
        )
    if input.is_nested and input.ndim == 2:
        jagged: Any = input
        if jagged.lengths() is not None:
            raise BadValueError(f"{_NAME}: a nested input must be contiguous, but has holes")
        input, offsets, include_last_offset = jagged.values(), jagged.offsets(), True
        if per_sample_weights is not None:
            per_sample_weights = per_sample_weights.values()
    if offsets is not None and input.dtype not in INDEX_TYPES:  # PyTorch widens it to match.
        input = input.to(torch.promote_types(input.dtype, offsets.dtype))
    check_index_type(_NAME, "input", input)
    bags, rows = _plan_bags(input, offsets, include_last_offset), input.flatten()

    # Padding becomes a negative index, which is skipped, so the caller's own are refused first.
    skips = padding_idx is not None or max_norm is not None
    if skips:
        kept = in_range(rows, size, f"{_NAME}: input must name rows of weight, which has {size}")
        if max_norm is not None and rows.shape[0] > 0 and size > 0:
            torch.embedding_renorm_(weight.detach(), rows * kept, max_norm, norm_type)
        if padding_idx is not None:
            kept = kept & (rows != padding_idx % size)
        rows = torch.where(kept, rows, -1)
    negative: Negative = "skip" if skips else "error"

    table = weight
    if scale_grad_by_freq and weight.requires_grad and torch.is_grad_enabled():
        ones = rows.new_ones((), dtype=torch.int64).expand(rows.shape[0], 1)
        uses = aggregate(ones, rows, size, negative=negative).clamp(min=1)
        # A 16-bit gradient is divided before it is rounded, since its sum alone may overflow.
        wide = weight.to(torch.promote_types(weight.dtype, torch.float32))
        table = _DivideGradient.apply(wide, uses)
    scales = None if per_sample_weights is None else per_sample_weights.flatten().to(table.dtype)
    result: Tensor = aggregate(
        table, bags, None, cast(Reduce, mode), source_index=rows, weight=scales, negative=negative
    )
    return result.to(weight.dtype)
