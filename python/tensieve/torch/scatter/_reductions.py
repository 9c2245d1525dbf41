"""Each reduction over groups, and how it takes in the old values of `out`."""

import torch
from torch import Tensor

from .._errors import BadValueError
from ._groups import Groups


def total(groups: Groups, src: Tensor, out: Tensor | None) -> Tensor:
    sums = groups.reduce(src, "sum")
    return sums if out is None else out.add_(sums)


def mean(groups: Groups, src: Tensor, out: Tensor | None, rounding: str) -> Tensor:
    """The old value joins the sum, but is not counted. Integers are divided with `rounding`."""
    is_integer = not (src.is_floating_point() or src.is_complex())
    if out is None and src.is_floating_point():
        return groups.reduce(src, "mean")
    groups = groups.planned()
    counts = groups.counts(src.device).clamp(min=1)
    # The sums are wide, since a mean fits a type that its sum may not.
    wide = torch.int64 if is_integer else torch.promote_types(src.dtype, torch.float32)
    if out is not None and src.is_floating_point():
        return out.copy_(out.to(wide) / counts + groups.reduce(src, "mean"))
    sums = groups.reduce(src.to(wide), "sum")
    sums = sums if out is None else sums + out
    means = sums.div(counts, rounding_mode=rounding if is_integer else None)
    return means.to(src.dtype) if out is None else out.copy_(means)


def extremes(groups: Groups, src: Tensor, out: Tensor | None, reduce: str) -> tuple[Tensor, Tensor]:
    """The old value comes before every term, so it wins a tie, and has no place in `src`."""
    values, places = groups.extremes(src, reduce)
    if out is None:
        return values, places
    holds = out >= values if reduce == "max" else out <= values
    stays = holds | out.isnan() | (places == groups.length)
    return out.copy_(torch.where(stays, out, values)), places.masked_fill(stays, groups.length)


def by_name(
    name: str, groups: Groups, src: Tensor, out: Tensor | None, reduce: str, rounding: str
) -> Tensor:
    if reduce in ("sum", "add"):
        return total(groups, src, out)
    if reduce == "mean":
        return mean(groups, src, out, rounding)
    if reduce in ("min", "max"):
        return groups.reduce(src, reduce) if out is None else extremes(groups, src, out, reduce)[0]
    product = "'mul', " if name == "scatter" else ""
    raise BadValueError(
        f"{name}: reduce is {reduce!r}, but must be 'sum', 'add', {product}'mean', 'min' or 'max'"
    )
