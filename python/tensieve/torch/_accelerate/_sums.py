"""The operators that accumulate. Each takes ATen's arguments and writes `out` at most once."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ... import _native
from ..._ops import Negative, with_extent
from ._rules import (
    Declined,
    at_least_1d,
    broadcast_index,
    corner,
    index_vector,
    require,
    require_apart,
)

# With over this many slices for each index, a mean works on the named slices alone.
FEW_UPDATES = 16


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
    index = index_vector(index)
    require(-x.ndim <= dim < x.ndim, "the axis is out of range")
    require(source.shape == with_extent(x.shape, dim, len(index)), "the source has another shape")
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
    require(source.dtype == x.dtype, "the types do not agree")
    if len(index) * FEW_UPDATES >= x.shape[axis]:
        return _reduce_table(x, axis, index, source, mean, include_self, "error", out)

    # Works on a table of only the slices named, in which equal indices share their first slot.
    # PyTorch's kernel would abort on a bad index, so that is reported, and then left out.
    _native.index_select(x.new_empty((x.shape[axis], 0)), index, negative="error")
    places = index.long().clamp(0, x.shape[axis] - 1)
    ordered = places.sort().values
    slots = torch.searchsorted(ordered, places)
    named, valid = _native.index_select(x, ordered, axis), torch.where(places == index, slots, -1)
    _reduce_table(named, axis, valid, source, mean, include_self, "skip", named)
    # Adding nothing checks `out`, and copies `x` to it unless they are one.
    out = _native.index_add(x, places[:0], source.narrow(axis, 0, 0), axis, out=out)
    return out.index_copy_(axis, places, _native.index_select(named, slots, axis))


def _reduce_table(
    x: Tensor,
    axis: int,
    index: Tensor,
    source: Tensor,
    mean: bool,
    include_self: bool,
    negative: Negative,
    out: Tensor | None,
) -> Tensor:
    """A sum that leaves out the old values, or a mean."""
    old, source = (_widened(x), _widened(source)) if mean else (x, source)
    if include_self:
        total = _native.index_add(old, index, source, axis, negative=negative)
    else:
        total = _native.index_select_grad(source, index, x.shape, axis, negative=negative)
    counts = _counts(index, x, axis, negative)
    if mean:
        total = total.div_((counts + include_self).clamp(min=1)).to(x.dtype)
    return _native.masked_fill(x, counts > 0, total, out=out)


def _widened(x: Tensor) -> Tensor:
    """A 16-bit sum would overflow, or be rounded, before it is divided."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _counts(index: Tensor, x: Tensor, axis: int, negative: Negative = "error") -> Tensor:
    """How often `index` names each slice of `x`, in a shape that broadcasts to it."""
    ones = index.new_ones((), dtype=torch.int64).expand(index.shape)
    counts = _native.index_select_grad(ones, index, x.shape[axis], negative=negative)
    return counts.view(-1, *[1] * (x.ndim - axis - 1))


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
    return _native.index_add(out, index_vector(index.flatten()), source, axis, out=out)


def _merge_masked_axes(x: Tensor, axis: int, mask: Tensor) -> Tensor:
    last = axis + mask.ndim - 1
    require(mask.ndim > 0 and mask.shape == x.shape[axis : last + 1], "the mask has another shape")
    merged = x.flatten(axis, last)
    require(merged.data_ptr() == x.data_ptr(), "the masked axes do not merge into one")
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
    index, width = index_vector(index.flatten()), grad.shape[-1]
    terms = grad.reshape(index.numel(), width)
    terms = _widened(terms) if scale_by_frequency else terms
    table = _native.index_select_grad(terms, index, (rows, width), negative="error")
    if scale_by_frequency:
        table = table.div_(_counts(index, table, 0).clamp(min=1)).to(grad.dtype)
    if 0 <= padding_row < rows:
        table[padding_row].zero_()
    return table
