"""Each operation once: Tensieve's call, the fewest bytes it must move, and its right result."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

import tensieve as tsv

from . import reference
from .inputs import Form, computing_type
from .reference import Bounds, exactly, summed
from .workloads import Shape, Workload

FILL = 3
CACHE_LINE = 64


class Operation(NamedTuple):
    call: Form
    floor_bytes: Callable[..., float]
    expected: Callable[..., list[Bounds]]


def _bytes(dtype: torch.dtype, *shapes: Shape) -> int:
    return dtype.itemsize * sum(map(math.prod, shapes))


def _needed(mask: Tensor, share: float) -> float:
    """Data under a mask can be skipped only where the mask is constant along the last axis."""
    return share if mask.shape[-1] == 1 else 1


def _select_floor(x: Tensor, mask: Tensor, density: float) -> float:
    lines_hit = 1 - (1 - density) ** (CACHE_LINE // x.itemsize)
    read = density if mask.shape[-1] == 1 else lines_hit
    return mask.nbytes + x.nbytes * (read + density)


def _gather_floor(x: Tensor, index: Tensor, axis: int) -> float:
    gathered = x.nbytes / x.shape[axis] * len(index)
    return index.nbytes + min(x.nbytes, gathered) + gathered


def _index_add_floor(x: Tensor, index: Tensor, source: Tensor) -> float:
    return 2 * x.nbytes + index.nbytes + source.nbytes


def _log_prob_floor(x: Tensor, target: Tensor, left_out: Tensor | None, entropy: bool) -> float:
    numbers_a_row = 5 if entropy else 4  # the log-probability, three statistics, the entropy
    rows = numbers_a_row * _bytes(computing_type(x.dtype), target.shape) + target.nbytes
    return x.nbytes + rows + (0 if left_out is None else left_out.nbytes)


def _selected(x: Tensor, mask: Tensor) -> Tensor:
    return x.flatten()[mask.expand_as(x).flatten()]


def _gathered(x: Tensor, index: Tensor, axis: int) -> list[Bounds]:
    return [exactly(x.index_select(axis, index))]


OPERATIONS = {
    "contiguous": Operation(
        lambda permuted: tsv.contiguous(permuted),
        lambda x: 2 * x.nbytes,
        lambda permuted: [exactly(permuted.contiguous())],
    ),
    "strided_copy": Operation(
        lambda patch, window: tsv.copy(patch, out=window),
        lambda patch: 2 * patch.nbytes,
        lambda patch: [exactly(patch)],
    ),
    "fill": Operation(
        lambda window: tsv.fill(window, FILL),
        lambda patch: patch.nbytes,
        lambda patch: [exactly(torch.full_like(patch, FILL))],
    ),
    "expand": Operation(
        lambda x, shape: tsv.expand(x, shape),
        lambda dtype, shape, x_shape: _bytes(dtype, shape, x_shape),
        lambda x, shape: [exactly(x.expand(shape))],
    ),
    "expand_grad": Operation(
        lambda grad, x_shape: tsv.expand_grad(grad, x_shape),
        lambda dtype, shape, x_shape: _bytes(dtype, shape, x_shape),
        lambda grad, x_shape: [summed(grad, x_shape)],
    ),
    "masked_fill": Operation(
        lambda x, mask, value: tsv.masked_fill(x, mask, value),
        lambda x, mask, value, density: (
            x.nbytes * (_needed(mask, 1 - density) + 1) + mask.nbytes + value.nbytes
        ),
        lambda x, mask, value: [exactly(torch.where(mask, value, x))],
    ),
    "masked_fill_grad": Operation(
        lambda grad, mask, x_shape, value_shape: tsv.masked_fill_grad(
            grad, mask, x_shape, value_shape
        ),
        lambda dtype, shape, mask, x_shape, value_shape: (
            _bytes(dtype, shape, x_shape, value_shape) + mask.nbytes
        ),
        lambda grad, mask, x_shape, value_shape: [
            summed(torch.where(mask, 0, grad), x_shape),
            summed(torch.where(mask, grad, 0), value_shape),
        ],
    ),
    "masked_select": Operation(
        lambda x, mask: tsv.masked_select(x, mask),
        _select_floor,
        lambda x, mask: [exactly(_selected(x, mask))],
    ),
    "masked_select_padded": Operation(
        lambda x, mask, count: tsv.masked_select_padded(x, mask, count),
        _select_floor,
        lambda x, mask: [exactly(_selected(x, mask))],
    ),
    "masked_select_grad": Operation(
        lambda packed, mask, shape: tsv.masked_select_grad(packed, mask, shape),
        lambda packed, mask, shape: packed.nbytes + mask.nbytes + _bytes(packed.dtype, shape),
        lambda packed, mask, shape: [
            exactly(packed.new_zeros(shape).masked_scatter_(mask, packed))
        ],
    ),
    "masked_scatter": Operation(
        lambda x, mask, packed: tsv.masked_scatter(x, mask, packed),
        lambda x, mask, packed, density: (
            x.nbytes * (_needed(mask, 1 - density) + 1) + mask.nbytes + packed.nbytes
        ),
        lambda x, mask, packed: [exactly(x.masked_scatter(mask, packed))],
    ),
    "masked_scatter_grad": Operation(
        lambda grad, mask, shape, count: tsv.masked_scatter_grad(grad, mask, shape, (count,)),
        lambda grad, mask, density: grad.nbytes * (2 + density) + mask.nbytes,
        lambda grad, mask: [exactly(torch.where(mask, 0, grad)), exactly(_selected(grad, mask))],
    ),
    "index_select": Operation(
        lambda x, index, axis: tsv.index_select(x, index, axis), _gather_floor, _gathered
    ),
    "index_select_grad": Operation(
        lambda source, index, shape, axis: tsv.index_select_grad(source, index, shape, axis),
        lambda x, index, source: x.nbytes + index.nbytes + source.nbytes,
        lambda x, index, source, axis: reference.index_add(
            torch.zeros_like(x), index, source, axis
        ),
    ),
    "index_add": Operation(
        lambda x, index, source, axis: tsv.index_add(x, index, source, axis),
        _index_add_floor,
        reference.index_add,
    ),
    "index_add_planned": Operation(
        lambda x, plan, source, axis: tsv.index_add(x, plan, source, axis),
        _index_add_floor,
        reference.index_add,
    ),
    "index_add_in_place": Operation(
        lambda writable_x, index, source, axis: tsv.index_add(
            writable_x, index, source, axis, out=writable_x
        ),
        lambda x, index, source: 2 * min(x.nbytes, source.nbytes) + index.nbytes + source.nbytes,
        reference.index_add,
    ),
    "index_add_grad": Operation(
        lambda x, index, axis: tsv.index_add_grad(x, index, axis), _gather_floor, _gathered
    ),
    "log_softmax": Operation(
        lambda x, axis: tsv.log_softmax(x, axis),
        lambda x: 2 * x.nbytes,
        reference.log_softmax,
    ),
    "log_softmax_grad": Operation(
        lambda y, grad, axis: tsv.log_softmax_grad(y, grad, axis),
        lambda grad: 3 * grad.nbytes,
        reference.log_softmax_grad,
    ),
    "target_log_prob": Operation(
        lambda x, target, left_out, entropy: tsv.target_log_prob(
            x, target, mask=left_out, entropy=entropy
        ),
        _log_prob_floor,
        reference.target_log_prob,
    ),
    "target_log_prob_grad": Operation(
        lambda row_grad, x, target, stats, entropy_grad, left_out: tsv.target_log_prob_grad(
            row_grad, x, target, stats, entropy_grad=entropy_grad, mask=left_out
        ),
        lambda x, target, left_out, entropy: (
            _log_prob_floor(x, target, left_out, entropy) + x.nbytes
        ),
        reference.target_log_prob_grad,
    ),
}


def every_operation(name: str, rows: int, columns: int) -> list[Workload]:
    """Each operation once, on a float32 matrix."""
    shape = (rows, columns)
    matrix = Workload(name, (), "float32", shape, permute=(1, 0), window=columns // 2)

    def variant(op: str) -> Workload:
        if op.startswith("index"):
            return replace(matrix, axis=0, indices=rows)
        return replace(matrix, x=(1, columns)) if op.startswith("expand") else matrix

    return [replace(workload, ops=tuple(ops)) for workload, ops in groupby(OPERATIONS, variant)]
