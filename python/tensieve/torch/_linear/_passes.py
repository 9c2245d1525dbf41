"""The forward and the backward pass of a head, as loops over tiles of its logits.

The forward pass goes through tiles of whole rows. It can make gradients too, which saves computing
the logits twice, if all that the backward pass has to add is a factor: one for each row will do for
the gradient of `hidden`, but those of `weight` and `bias` need one for all rows.

Otherwise the backward pass computes the logits again. Where it can, it goes through all rows for a
few columns at a time, so that only that part of the weight's gradient is held in float32.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ._layer import ALIGNMENT, Sums, split
from ._tiling import SHARD_WIDTH, limits_on, row_tiles

if TYPE_CHECKING:
    from ._head import Flags, Head, Results

Shapes = Sequence[tuple[int, ...] | None]


def part_sizes(shapes: Shapes) -> list[int]:
    """Of the parts of `kept`, each padded so that the next is aligned."""
    counts = (0 if shape is None else math.prod(shape) for shape in shapes)
    return [(count + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT for count in counts]


def _parts(kept: Tensor, shapes: Shapes, *, clear: bool = False) -> list[Any]:
    """The views of `kept`. With `clear`, the bytes between them are set."""
    parts = []
    for shape, memory in zip(shapes, torch.split(kept, part_sizes(shapes)), strict=True):
        count = 0 if shape is None else math.prod(shape)
        parts.append(None if shape is None else memory[:count].view(shape))
        if clear and count < len(memory):
            memory[count:].zero_()
    return parts


@contextmanager
def _plain_products(device: torch.device) -> Iterator[None]:
    if device.type == "meta":  # As from a plain call, this error sends the call to the dispatcher.
        raise TypeError("a meta tensor has no memory")
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield


def _to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Does not wait."""
    if tensor.device == device:
        return tensor
    if torch.cuda.is_current_stream_capturing():
        raise RuntimeError("a CUDA graph cannot capture a target that is on the host")
    # A new pinned tensor, since the caller may write to theirs before the copy has run.
    pinned = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
    return pinned.copy_(tensor).to(device, non_blocking=True)


class _CountedRows:
    """`head` is the given one on its device, without the rows that the host knows to be ignored.

    `ignored` marks those that remain, if any may.
    """

    def __init__(self, head: Head) -> None:
        device, ignored = head.hidden.device, head.ignored()
        self._count, self._chosen = len(head.hidden), None
        if ignored is not None and ignored.is_cpu:
            if ignored.any():
                self._chosen = _to_device((~ignored).nonzero()[:, 0], device)
            ignored = None
        given = {name: getattr(head, name) for name in head.row_fields}
        changes: dict[str, Any] = {
            name: self.take(_to_device(tensor, device))
            for name, tensor in given.items()
            if tensor is not None
        }
        self.head, self.ignored = replace(head, **changes), ignored

    def clear_ignored(self) -> None:
        """The weight's gradient multiplies an ignored row by 0, which would not remove a NaN."""
        if self.ignored is not None:
            self.head.hidden = self.head.hidden.masked_fill(self.ignored[:, None], 0)

    def take(self, tensor: Tensor) -> Tensor:
        return tensor if self._chosen is None else tensor[self._chosen]

    def restore(self, tensor: Tensor, fill: Sequence[float] | None = None) -> Tensor:
        """With a row of zeros, or `fill`, for each that was left out."""
        if self._chosen is None:
            return tensor
        whole = tensor.new_zeros((self._count, *tensor.shape[1:]))
        for column, value in enumerate(fill or ()):
            whole[:, column] = value
        return whole.index_copy_(0, self._chosen, tensor)


def _whole_row_tiles(head: Head, adds_to_weight: bool, tables: int = 1) -> list[slice]:
    """`tables` is how many times a tile's size the work on it takes."""
    limits = limits_on(head.hidden.device)
    width = len(head.weight) if head.shard() is None else SHARD_WIDTH
    # Logits that are wider than the operands need a narrow copy of their gradient too.
    sizes = {head.logits_dtype.itemsize, head.product_dtype.itemsize}
    most = limits.rows_with_weight if adds_to_weight else limits.rows
    return row_tiles(len(head.hidden), tables * width * sum(sizes), most, limits)


def forward(given: Head) -> tuple[Tensor | None, ...]:
    with _plain_products(given.hidden.device):
        given.bad_rows()
        counted = _CountedRows(given)
        if given.keeps[1]:
            counted.clear_ignored()
        head, dtype = counted.head, given.computing_type
        count, shapes = len(head.hidden), given.kept_shapes()

        kept = head.hidden.new_empty(sum(part_sizes(shapes)), dtype=dtype)
        hidden_sum, weight_sum, bias_sum, stats = _parts(kept, shapes, clear=True)
        for by_row in (hidden_sum, stats):  # The counted rows come first.
            if by_row is not None and count < len(by_row):
                by_row[count:].zero_()
        sums, stats = Sums(hidden_sum, weight_sum, bias_sum), stats[:count]
        values = [
            None if shape is None else kept.new_empty((count, *shape))
            for shape in head.row_shapes()[:-1]
        ]

        layers, columns = head.layers(), slice(0, len(head.weight))
        ones = [kept.new_ones(()).expand(count), None, None] if any(head.keeps) else None
        for rows in _whole_row_tiles(head, head.keeps[1]):
            logits = [layer.logits(rows, columns) for layer in layers]
            for whole, part in zip((*values, stats), head.score(rows, *logits), strict=True):
                if whole is not None and part is not None:
                    whole[rows] = part
            if ones is not None:
                logits_grad = head.logits_gradient(rows, columns, stats, ones, *logits)
                layers[0].add_gradients(sums, rows, columns, logits_grad)
        return *head.public_results(values, stats, counted.restore), kept


def backward(given: Head, kept: Tensor, grads: Results, wanted: Flags) -> list[Tensor | None]:
    with _plain_products(given.hidden.device):
        counted = _CountedRows(given)
        head = counted.head
        *made, stats = _parts(kept, given.kept_shapes())
        grads = [grad if grad is None or not grad.ndim else counted.take(grad) for grad in grads]
        first, *others = grads
        is_made = all(keeps or not wants for keeps, wants in zip(head.keeps, wanted, strict=True))
        if is_made and first is not None and all(grad is None for grad in others):
            sums = Sums(
                *(part if wants else None for part, wants in zip(made, wanted, strict=True))
            )
            hidden_grad, *rest = _scale(counted, sums, first)
        else:
            if wanted[1]:
                counted.clear_ignored()
            hidden_grad, *rest = _recompute(head, stats[: len(head.hidden)], grads, wanted)

        if hidden_grad is not None:
            if (shard := head.shard()) is not None:
                torch.distributed.all_reduce(hidden_grad, group=shard.group)
            hidden_grad = counted.restore(hidden_grad.to(given.hidden.dtype))
        return [hidden_grad, *rest]


def _scale(counted: _CountedRows, sums: Sums, grad: Tensor) -> list[Tensor | None]:
    """The forward pass's gradients times `grad`. They stay as they are, for `retain_graph`."""
    head = counted.head

    def scaled(part: Tensor | None, factor: Tensor, like: Tensor | None) -> Tensor | None:
        if part is None or like is None:
            return None
        return torch.mul(part, factor, out=like.new_empty(part.shape))

    hidden_grad = None
    if sums.hidden is not None:
        factor = grad[:, None] if grad.ndim else grad
        if counted.ignored is not None:
            factor = torch.where(counted.ignored[:, None], 0, factor)
        # The shards' parts are added before they are rounded.
        like = head.hidden if head.shard() is None else sums.hidden
        hidden_grad = scaled(sums.hidden[: len(head.hidden)], factor, like)
    return [hidden_grad, scaled(sums.weight, grad, head.weight), scaled(sums.bias, grad, head.bias)]


def _recompute(head: Head, stats: Tensor, grads: Results, wanted: Flags) -> list[Tensor | None]:
    """The gradient of `hidden` is left in the computing type."""
    count, classes, layers = len(head.hidden), len(head.weight), head.layers()
    grads = [grad if grad is None or grad.ndim else grad.expand(count) for grad in grads]
    if tables := head.whole_row_tables(grads):
        row_ranges, column_ranges = _whole_row_tiles(head, wanted[1], tables), [slice(0, classes)]
    else:
        # Among some columns no target looks bad, but its row's gradient has to be NaN.
        if (bad := head.bad_rows()) is not None:
            stats = stats.masked_fill(bad[:, None], math.nan)
        limits = limits_on(head.hidden.device)
        column_ranges = split(classes, limits.width)
        row_bytes = column_ranges[0].stop * head.logits_dtype.itemsize
        row_ranges = row_tiles(count, row_bytes, limits.columns, limits)

    hidden_sum = stats.new_empty(head.hidden.shape) if wanted[0] else None
    weight_grad = head.weight.new_empty(head.weight.shape) if wanted[1] else None
    bias_sum = stats.new_empty(classes) if wanted[2] else None
    for columns in column_ranges:
        part = weight_sum = None if weight_grad is None else weight_grad[columns]
        if part is not None and part.dtype != stats.dtype:
            weight_sum = stats.new_empty(part.shape)
        for rows in row_ranges:
            logits = [layer.logits(rows, columns) for layer in layers]
            logits_grad = head.logits_gradient(rows, columns, stats, grads, *logits)
            sums = Sums(hidden_sum, weight_sum, bias_sum)
            layers[0].add_gradients(sums, rows, columns, logits_grad)
        if part is not None and weight_sum is not None and weight_sum is not part:
            part.copy_(weight_sum)
        del sums, weight_sum  # Before the next one is allocated.
    bias_grad = None if bias_sum is None or head.bias is None else bias_sum.to(head.bias.dtype)
    return [hidden_sum, weight_grad, bias_grad]
