"""Segments that lie between pointers, along their last axis."""

import torch
from torch import Tensor

from ..._ops import with_extent
from .._errors import BadValueError
from . import _reductions
from ._groups import (
    Groups,
    check_operands,
    check_out_shape,
    groups_of_pointers,
    last_axis,
)


def _segments(name: str, src: Tensor, indptr: Tensor, out: Tensor | None) -> Groups:
    check_operands(name, src, "indptr", indptr, out)
    dim = last_axis(name, "indptr", indptr)
    groups = groups_of_pointers(name, indptr, src.shape)
    check_out_shape(name, out, src, dim, groups.size)
    return groups


def _reduce(name: str, src: Tensor, indptr: Tensor, out: Tensor | None, reduce: str) -> Tensor:
    groups = _segments(name, src, indptr, out)
    result = _reductions.by_name(name, groups, src, None, reduce, "trunc")
    return result if out is None else out.copy_(result)


def _extremes(
    name: str, src: Tensor, indptr: Tensor, out: Tensor | None, reduce: str
) -> tuple[Tensor, Tensor]:
    values, places = _segments(name, src, indptr, out).extremes(src, reduce)
    return values if out is None else out.copy_(values), places


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduces `src` from each pointer up to the next, along the last axis of `indptr`.

    `reduce` is "sum" (or "add"), "mean", "min" or "max". The other axes of `indptr` are broadcast
    to the first ones of `src`. An empty segment gives 0, and the mean of integers rounds towards
    zero. Unlike `scatter`, this overwrites `out`.
    """
    return _reduce("segment_csr", src, indptr, out, reduce)


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Each segment's sum. See `segment_csr`."""
    return _reduce("segment_sum_csr", src, indptr, out, "sum")


def segment_add_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Another name for `segment_sum_csr`."""
    return segment_sum_csr(src, indptr, out)


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Each segment's mean. See `segment_csr`."""
    return _reduce("segment_mean_csr", src, indptr, out, "mean")


def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each segment's minimum and its place in `src`, as in `scatter_min`. See `segment_csr`."""
    return _extremes("segment_min_csr", src, indptr, out, "min")


def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each segment's maximum and its place in `src`, as in `scatter_max`. See `segment_csr`."""
    return _extremes("segment_max_csr", src, indptr, out, "max")


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Repeats slice `j` of `src` from pointer `j` up to the next, along the last axis of `indptr`.

    The result ends at the greatest last pointer, for which the host waits, unless `out` gives the
    length. A place outside every segment is 0, or keeps its value in `out`.
    """
    name = "gather_csr"
    check_operands(name, src, "indptr", indptr, out)
    dim = last_axis(name, "indptr", indptr)
    if src.shape[dim] != max(indptr.shape[dim] - 1, 0):
        raise BadValueError(
            f"{name}: src has {src.shape[dim]} segments, so indptr must have one more pointer "
            f"than that, but has {indptr.shape[dim]}"
        )
    if out is not None:
        length = out.shape[dim]
    else:
        length = max(int(indptr[..., -1].max()), 0) if indptr.numel() else 0
    check_out_shape(name, out, src, dim, length)
    groups = groups_of_pointers(name, indptr, with_extent(src.shape, dim, length))
    gathered = groups.gather(src)
    if out is None:
        return gathered
    return out.copy_(torch.where(groups.covered(src.device), gathered, out))
