"""Reductions by an index in any order."""

from torch import Tensor

from . import _reductions
from ._groups import scatter_groups


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduces the elements of `src` that share an index along `dim`.

    `reduce` is "sum" (or "add"), "mul", "mean", "min" or "max". A 1-D `index` lies along `dim`; any
    other gains trailing axes, and is then broadcast to `src`. The result has `dim_size` groups
    along `dim`, or else as many as the greatest index needs, for which the host waits. With `out`,
    the result takes in its old values and is written to it, and `dim_size` is not used.
    """
    if reduce == "mul":
        return scatter_mul(src, index, dim, out, dim_size)
    groups = scatter_groups("scatter", src, index, dim, out, dim_size)
    return _reductions.by_name("scatter", groups, src, out, reduce, "floor")


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Each group's sum, added to `out`. See `scatter`."""
    groups = scatter_groups("scatter_sum", src, index, dim, out, dim_size)
    return _reductions.total(groups, src, out)


def scatter_add(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Another name for `scatter_sum`."""
    return scatter_sum(src, index, dim, out, dim_size)


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Each group's product, times `out`; an empty group's is 1. See `scatter`.

    PyTorch's kernel multiplies, so on a GPU the order, and the last bits, may vary.
    """
    groups = scatter_groups("scatter_mul", src, index, dim, out, dim_size)
    products = groups.products(src)
    return products if out is None else out.mul_(products)


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Each group's sum, plus `out`, over its count; integers round down. See `scatter`."""
    groups = scatter_groups("scatter_mean", src, index, dim, out, dim_size)
    return _reductions.mean(groups, src, out, "floor")


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Each group's minimum and its place, by the rules of `scatter_max`."""
    groups = scatter_groups("scatter_min", src, index, dim, out, dim_size)
    return _reductions.extremes(groups, src, out, "min")


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Each group's maximum and its place along `dim`. See `scatter`.

    A NaN wins, and of equals the first, which alone gets the gradient. An empty group gives 0 and
    the place `src.size(dim)`. An old value of `out` that no element beats stays, with that place.
    """
    groups = scatter_groups("scatter_max", src, index, dim, out, dim_size)
    return _reductions.extremes(groups, src, out, "max")
