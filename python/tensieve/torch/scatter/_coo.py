"""Segments that an index names, along its last axis."""

from torch import Tensor

from ..._ops import with_extent
from . import _reductions
from ._groups import (
    check_operands,
    check_out_shape,
    groups_of_index,
    last_axis,
    scatter_groups,
)


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """`scatter` along the last axis of `index`, which need not be sorted.

    There is no "mul", and the mean of integers rounds towards zero.
    """
    groups = scatter_groups("segment_coo", src, index, None, out, dim_size)
    return _reductions.by_name("segment_coo", groups, src, out, reduce, "trunc")


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Each segment's sum, added to `out`. See `segment_coo`."""
    groups = scatter_groups("segment_sum_coo", src, index, None, out, dim_size)
    return _reductions.total(groups, src, out)


def segment_add_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Another name for `segment_sum_coo`."""
    return segment_sum_coo(src, index, out, dim_size)


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Each segment's sum, plus `out`, over its count. See `segment_coo`."""
    groups = scatter_groups("segment_mean_coo", src, index, None, out, dim_size)
    return _reductions.mean(groups, src, out, "trunc")


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """`scatter_min` along the last axis of `index`."""
    groups = scatter_groups("segment_min_coo", src, index, None, out, dim_size)
    return _reductions.extremes(groups, src, out, "min")


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """`scatter_max` along the last axis of `index`."""
    groups = scatter_groups("segment_max_coo", src, index, None, out, dim_size)
    return _reductions.extremes(groups, src, out, "max")


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """The slices of `src` at `index`, along its last axis. `out` is overwritten."""
    name = "gather_coo"
    check_operands(name, src, "index", index, out)
    dim = last_axis(name, "index", index)
    check_out_shape(name, out, src, dim, index.shape[dim])
    shape = with_extent(src.shape, dim, index.shape[dim])
    gathered = groups_of_index(name, index, shape, dim, src.shape[dim]).gather(src)
    return gathered if out is None else out.copy_(gathered)
