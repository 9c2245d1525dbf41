"""Turns a broadcast or batched index, or pointers, into the one vector that the library takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..._ops import with_extent
from ..._types import IndexPlan
from .._bounds import check_index_type, in_range
from .._errors import BadTypeError, BadValueError
from .._index import index_select
from .._reduce import aggregate, index_plan, index_plan_from_offsets


@dataclass(frozen=True)
class Groups:
    """Which of `size` groups each term along `dim` belongs to.

    `axes` are `dim` and the batch axes, along which the index differs; `extents` are the terms'
    there. The library sees these axes merged into one, and the groups of all batches in one list.
    An index that is one vector has no batch axes, and its tensors are passed on as they are.
    """

    index: Tensor | IndexPlan
    rank: int
    dim: int
    axes: tuple[int, ...]
    extents: tuple[int, ...]
    size: int
    # Batched pointers give each batch one more group, of the terms between it and the next batch.
    has_gaps: bool = False

    @property
    def length(self) -> int:
        """How many terms there are along `dim`."""
        return self.extents[self.axes.index(self.dim)]

    @property
    def _group_extents(self) -> Sequence[int]:
        size = self.size + 1 if self.has_gaps else self.size
        return with_extent(self.extents, self.axes.index(self.dim), size)

    @property
    def _adjacent_axes(self) -> tuple[int, ...]:
        return tuple(range(self.axes[0], self.axes[0] + len(self.axes)))

    def _merge(self, x: Tensor) -> Tensor:
        if len(self.axes) == 1:
            return x
        return x.movedim(self.axes, self._adjacent_axes).flatten(
            self.axes[0], self._adjacent_axes[-1]
        )

    def _split(self, x: Tensor, extents: Sequence[int]) -> Tensor:
        if len(self.axes) == 1:
            return x
        apart = torch.unflatten(x, self.axes[0], extents)
        return apart.movedim(self._adjacent_axes, self.axes).contiguous()

    def _split_groups(self, x: Tensor) -> Tensor:
        x = self._split(x, self._group_extents)
        return x.narrow(self.dim, 0, self.size).contiguous() if self.has_gaps else x

    def _call(self, function: Any, src: Tensor, **options: Any) -> Any:
        size, axis = math.prod(self._group_extents), self.axes[0]
        return function(self._merge(src), self.index, size, axis=axis, negative="error", **options)

    def _ones(self, extents: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
        shape = [extents[self.axes.index(k)] if k in self.axes else 1 for k in range(self.rank)]
        return torch.ones((), dtype=dtype, device=device).expand(shape)

    def planned(self) -> "Groups":
        """The same groups, sorted once for several calls."""
        if not isinstance(self.index, Tensor):
            return self
        size = math.prod(self._group_extents)
        return replace(self, index=index_plan(self.index, size, negative="error"))

    def reduce(self, src: Tensor, reduce: str, weight: Tensor | None = None) -> Tensor:
        weight = None if weight is None else self._merge(weight)
        return self._split_groups(self._call(aggregate, src, reduce=reduce, weight=weight))

    def extremes(self, src: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
        """The maxima or minima, and their places along `dim`: `length` for an empty group."""
        values, positions = self._call(aggregate, src, reduce=reduce, return_positions=True)
        places = positions
        if len(self.axes) > 1 and math.prod(self.extents) > 0:
            step = math.prod(self.extents[self.axes.index(self.dim) + 1 :])
            places = positions // step % self.length
        places = places.masked_fill(positions < 0, self.length)
        return self._split_groups(values), self._split_groups(places)

    def products(self, src: Tensor) -> Tensor:
        """By PyTorch's kernel, which a bad index would stop, so such a term gets a spare group."""
        assert isinstance(self.index, Tensor)
        terms, axis, size = self._merge(src), self.axes[0], math.prod(self._group_extents)
        valid = in_range(self.index, size, f"scatter_mul: index must be in [0, {size})")
        index = torch.where(valid, self.index.long(), size)
        index = index.view(with_extent([1] * terms.ndim, axis, index.shape[0])).expand_as(terms)
        ones = terms.new_ones(with_extent(terms.shape, axis, size + 1))
        products = ones.scatter_reduce(axis, index, terms, "prod").narrow(axis, 0, size)
        return self._split_groups(products.clone(memory_format=torch.contiguous_format))

    def counts(self, device: torch.device) -> Tensor:
        """How many terms each group has, in a shape that broadcasts to a reduction's."""
        return self.reduce(self._ones(self.extents, torch.int64, device), "sum")

    def normalize(self, softmax: Any, src: Tensor) -> Tensor:
        return self._split(self._call(softmax, src), self.extents)

    def gather(self, values: Tensor) -> Tensor:
        """For each term its group's value, or zero if it is in no group."""
        if self.has_gaps:
            gaps = values.new_zeros(with_extent(values.shape, self.dim, 1))
            values = torch.cat([values, gaps], self.dim)
        gathered = index_select(self._merge(values), self.axes[0], self.index)
        return self._split(gathered, self.extents)

    def covered(self, device: torch.device) -> Tensor:
        """Which terms are in a group, in a shape that broadcasts to theirs."""
        extents = with_extent(self.extents, self.axes.index(self.dim), self.size)
        return self.gather(self._ones(extents, torch.bool, device))


def check_operands(
    name: str, src: Tensor, argument: str, index: Tensor, out: Tensor | None
) -> None:
    """What holds for every call, whatever its axis."""
    for label, each in (("src", src), ("out", src if out is None else out)):
        if not isinstance(each, Tensor):
            raise BadTypeError(f"{name}: {label} is a {type(each).__name__}, not a tensor")
    check_index_type(name, argument, index)
    if index.device != src.device:
        raise BadValueError(f"{name}: {argument} is on {index.device}, but src on {src.device}")
    if index.ndim > src.ndim:
        raise BadValueError(f"{name}: {argument} has rank {index.ndim}, but src only {src.ndim}")
    if out is None:
        return
    if out.dtype != src.dtype:
        raise BadTypeError(f"{name}: out is {out.dtype}, but must be {src.dtype}")
    if out.device != src.device:
        raise BadValueError(f"{name}: out is on {out.device}, but must be on {src.device}")
    if out.ndim != src.ndim:
        raise BadValueError(f"{name}: out has rank {out.ndim}, but must have rank {src.ndim}")


def check_out_shape(name: str, out: Tensor | None, src: Tensor, dim: int, extent: int) -> None:
    shape = list(with_extent(src.shape, dim, extent))
    if out is not None and list(out.shape) != shape:
        raise BadValueError(f"{name}: out has shape {list(out.shape)}, but must have {shape}")


def last_axis(name: str, argument: str, index: Tensor) -> int:
    """The axis that the segment and gather calls work along."""
    if index.ndim == 0:
        raise BadValueError(f"{name}: {argument} has rank 0, but must have an axis")
    return index.ndim - 1


def _without_repeats(
    name: str, argument: str, index: Tensor, shape: Sequence[int], dim: int
) -> tuple[Tensor, tuple[int, ...]]:
    """`index`, broadcast to `shape`, with only `dim` and the axes along which it differs."""
    leading = dim if index.ndim == 1 else 0
    own = [1] * leading + list(index.shape) + [1] * (len(shape) - leading - index.ndim)
    if any(extent != 1 and extent != shape[k] for k, extent in enumerate(own)):
        raise BadValueError(
            f"{name}: {argument} has shape {list(index.shape)}, which as {own} does not broadcast "
            f"to {list(shape)}"
        )
    if index.ndim == 1:
        return index.expand(shape[dim]), (dim,)
    index = index.view(own).expand(with_extent(own, dim, shape[dim]))
    repeats = [k != dim and (n == 1 or (n > 1 and index.stride(k) == 0)) for k, n in enumerate(own)]
    kept = index[tuple(0 if repeated else slice(None) for repeated in repeats)]
    return kept, tuple(k for k, repeated in enumerate(repeats) if not repeated)


def _batch_starts(extents: Sequence[int], axis: int, device: torch.device) -> Tensor:
    """The flat position of each line along `axis` in a dense tensor with these extents."""
    outer, inner = math.prod(extents[:axis]), math.prod(extents[axis + 1 :])
    starts = torch.arange(outer, device=device)[:, None] * (extents[axis] * inner)
    return (starts + torch.arange(inner, device=device)).view(with_extent(extents, axis, 1))


def groups_of_index(
    name: str, index: Tensor, shape: Sequence[int], dim: int, size: int | None
) -> Groups:
    """For terms of `shape`. Without `size`, the host waits for the greatest index."""
    index, axes = _without_repeats(name, "index", index, shape, dim)
    if size is None:
        size = max(int(index.max()) + 1, 0) if index.numel() else 0
    elif size < 0:
        raise BadValueError(f"{name}: dim_size is {size}, but must be 0 or more")
    extents = tuple(index.shape)
    if len(axes) > 1:
        # An index past its own batch's groups would otherwise name a group of another batch.
        valid = in_range(index, size, f"{name}: index must be in [0, {size})")
        axis = axes.index(dim)
        starts = _batch_starts(with_extent(extents, axis, size), axis, index.device)
        merged = starts.add(index, alpha=math.prod(extents[axis + 1 :]))
        index = torch.where(valid, merged, -1).flatten()
    return Groups(index, len(shape), dim, axes, extents, size)


def groups_of_pointers(name: str, indptr: Tensor, shape: Sequence[int]) -> Groups:
    """For terms of `shape`. No pointers at all mean no groups, as one pointer does."""
    dim = indptr.ndim - 1
    length, size = shape[dim], max(indptr.shape[dim] - 1, 0)
    if indptr.shape[dim] == 0:
        indptr = indptr.new_zeros(with_extent(indptr.shape, dim, 1))
    indptr, axes = _without_repeats(name, "indptr", indptr, with_extent(shape, dim, size + 1), dim)
    extents, batched = (*indptr.shape[:-1], length), len(axes) > 1
    count = math.prod(extents)
    if batched:
        # A pointer past its own batch's terms would otherwise reach those of the next batch.
        valid = in_range(indptr, length + 1, f"{name}: indptr must be in [0, {length}]")
        merged = indptr * valid + _batch_starts(extents, len(axes) - 1, indptr.device)
        indptr = torch.cat([merged.flatten(), merged.new_full((1,), count)])
    plan = index_plan_from_offsets(indptr, count)
    return Groups(plan, len(shape), dim, axes, extents, size, has_gaps=batched)


def scatter_groups(
    name: str, src: Tensor, index: Tensor, dim: int | None, out: Tensor | None, size: int | None
) -> Groups:
    """The groups of a reduction along `dim`, or if that is None, along the index's last axis."""
    check_operands(name, src, "index", index, out)
    if dim is None:
        dim = last_axis(name, "index", index)
    if not -src.ndim <= dim < src.ndim:
        raise IndexError(f"{name}: dim is {dim}, but src has rank {src.ndim}")
    dim %= src.ndim
    if out is not None:
        size = out.shape[dim]
        check_out_shape(name, out, src, dim, size)
    return groups_of_index(name, index, src.shape, dim, size)
