"""Statistics and softmaxes of the groups that an index names."""

import torch
from torch import Tensor

from .._errors import BadTypeError, BadValueError
from .._reduce import index_log_softmax, index_softmax
from ._groups import Groups, scatter_groups


def _float_groups(
    name: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None
) -> Groups:
    groups = scatter_groups(name, src, index, dim, out, size)
    if not src.is_floating_point():  # torch_scatter's callers expect a ValueError.
        raise BadValueError(f"{name}: src is {src.dtype}, but must be floating point")
    return groups


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Each group's standard deviation. See `scatter`.

    The old value of `out` joins the sum of squares. A group of fewer than two gives 0, and where
    the result is 0, so is its gradient. Integers give the default floating-point type.
    """
    groups = scatter_groups("scatter_std", src, index, dim, out, dim_size).planned()
    if src.is_complex() or not (out is None or out.is_floating_point()):
        raise BadTypeError(f"scatter_std: src is {src.dtype}, but the result is a real float")
    dtype = src.dtype if src.is_floating_point() else torch.get_default_dtype()
    terms = src.to(torch.promote_types(dtype, torch.float32))
    deviations = terms - groups.gather(groups.reduce(terms, "mean"))
    squares = groups.reduce(deviations, "sum", weight=deviations)
    squares = squares if out is None else squares + out
    variance = squares / (groups.counts(src.device) - int(unbiased)).clamp(min=1)
    is_zero = variance == 0  # The root's slope is infinite there.
    result = variance.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0)
    return result.to(dtype) if out is None else out.copy_(result)


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """Each group's `log(sum(exp(src)))`, with the old value of `out` as one more term.

    An empty group gives 0, as in torch_scatter, or keeps its value in `out`. `eps` has no effect,
    since no logarithm here needs a guard. See `scatter`.
    """
    groups = _float_groups("scatter_logsumexp", src, index, dim, out, dim_size).planned()
    is_empty = groups.counts(src.device) == 0
    result = groups.reduce(src, "logsumexp").masked_fill(is_empty, 0)
    if out is None:
        return result
    old = out.clone()  # The gradient needs it after `out` is written.
    return out.copy_(torch.where(is_empty, old, torch.logaddexp(old, result)))


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """The softmax among the elements of `src` that share an index. See `scatter`."""
    groups = _float_groups("scatter_softmax", src, index, dim, None, dim_size)
    return groups.normalize(index_softmax, src)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of `scatter_softmax`. `eps` has no effect, as in `scatter_logsumexp`."""
    groups = _float_groups("scatter_log_softmax", src, index, dim, None, dim_size)
    return groups.normalize(index_log_softmax, src)
