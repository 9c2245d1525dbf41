"""The operators that accumulate. Each takes ATen's arguments and writes `out` at most once."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ... import _native
from ._rules import (
    Declined,
    at_least_1d,
    broadcast_index,
    corner,
    require,
    require_apart,
    share_storage,
)


def index_add(
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    *,
    alpha: float = 1,
    out: Tensor | None = None,
) -> Tensor:
    if x.ndim == source.ndim == 0:
        x, source = x.unsqueeze(0), source.unsqueeze(0)
        out = None if out is None else out.unsqueeze(0)
        return index_add(x, dim, index, source, alpha=alpha, out=out).squeeze(0)
    index = at_least_1d(index)
    return _native.index_add(x, index, source, dim, alpha=alpha, negative="error", out=out)


def scatter_add(
    x: Tensor, dim: int, index: Tensor, source: Tensor, *, out: Tensor | None = None
) -> Tensor:
    return scatter_reduce(x, dim, index, source, "sum", out=out)


def scatter_reduce(
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
    out: Tensor | None = None,
) -> Tensor:
    mean = reduce == "mean" and x.is_floating_point()
    require(mean or reduce == "sum", "only a sum, or a mean of floats, is served")
    whole, index = at_least_1d(x), at_least_1d(index)
    axis, vector = broadcast_index(whole, dim, index)
    base = corner(whole, index.shape, axis)
    source = corner(at_least_1d(source), index.shape)
    if base is x:
        return _reduce(x, axis, vector, source, mean, include_self, out)

    require(out is None or out.shape == x.shape, "out has another shape")
    result = _native.contiguous(x) if out is None else _native.copy(x, out=out)
    part = corner(at_least_1d(result), index.shape, axis)
    _reduce(part, axis, vector, source, mean, include_self, part)
    return result


def _reduce(
    x: Tensor,
    axis: int,
    index: Tensor,
    source: Tensor,
    mean: bool,
    include_self: bool,
    out: Tensor | None,
) -> Tensor:
    if include_self and not mean:
        return _native.index_add(x, index, source, axis, negative="error", out=out)

    if include_self:
        total = _native.index_add(x, index, source, axis, negative="error")
    else:
        total = _native.index_select_grad(source, index, x.shape, axis, negative="error")
    counts = _counts(index, x, axis)
    if mean:
        _divide(total, counts + include_self)
    return _native.masked_fill(x, counts > 0, total, out=out)


def _counts(index: Tensor, x: Tensor, axis: int) -> Tensor:
    """How often `index` names each slice of `x`, in a shape that broadcasts to it."""
    ones = index.new_ones((), dtype=torch.int64).expand(index.shape)
    counts = _native.index_select_grad(ones, index, x.shape[axis], negative="error")
    return counts.view(-1, *[1] * (x.ndim - axis - 1))


def _divide(total: Tensor, counts: Tensor) -> None:
    # A 16-bit float cannot hold a large count.
    total.div_(counts.clamp(min=1).to(torch.promote_types(total.dtype, torch.float32)))


def index_put(
    x: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
    unsafe: bool = False,
    *,
    out: Tensor,
) -> Tensor:
    """Always in place: `out` is `x`."""
    require(accumulate, "it does not accumulate")
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    require(len(given) == 1, "there is more than one index")
    [(axis, index)] = given
    require_apart(out, [index])
    is_mask = index.dtype == torch.bool
    covered = index.ndim if is_mask else 1
    require(len(indices) - 1 + covered <= x.ndim, "there are too many indices")
    before, after = x.shape[:axis], x.shape[axis + covered :]
    if is_mask:
        out, index = _merge_masked_axes(out, axis, index), index.flatten().nonzero().squeeze(1)

    # ATen lets the index, and a lone value, stay on the host.
    index = index.to(x.device) if index.is_cpu else index
    values = values.to(x.device) if values.ndim == 0 else values
    source = _expand(values, (*before, *index.shape, *after))
    source = source.reshape(*before, index.numel(), *after)
    return _native.index_add(out, index.flatten(), source, axis, out=out)


def _merge_masked_axes(x: Tensor, axis: int, mask: Tensor) -> Tensor:
    last = axis + mask.ndim - 1
    require(mask.ndim > 0 and mask.shape == x.shape[axis : last + 1], "the mask has another shape")
    merged = x.flatten(axis, last)
    require(share_storage(merged, x), "the masked axes do not merge into one")
    return merged


def _expand(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    try:
        return values.expand(shape)
    except RuntimeError as error:
        raise Declined("the values do not broadcast to the indexed places") from error


def embedding_backward(
    grad: Tensor, index: Tensor, rows: int, padding_row: int, scale_by_frequency: bool
) -> Tensor:
    require(grad.is_floating_point(), "the gradient is not a float")
    require(grad.ndim > 0 and grad.shape[:-1] == index.shape, "the gradient has another shape")
    index, width = index.flatten(), grad.shape[-1]
    table = _native.index_select_grad(
        grad.reshape(index.numel(), width), index, (rows, width), negative="error"
    )
    if scale_by_frequency:
        _divide(table, _counts(index, table, 0))
    if 0 <= padding_row < rows:
        table[padding_row].zero_()
    return table
