"""Gathering and adding slices by index."""

from typing import Any

import torch
from torch import Tensor

from .._ops import index as ops
from .._options import by_value
from .._types import IndexPlan
from ._errors import BadTypeError, BadValueError
from ._in_place import InPlaceOperator
from ._operator import Operator
from ._rules import Number, cast_number, check_dim, check_out, deliver

_INDEX_TYPES = (torch.int32, torch.int64)


def _refuse_source(name: str, input: Tensor, source: Tensor) -> None:
    raise BadValueError(
        f"{name}: source tensor shape must match self tensor shape, excluding the specified "
        f"dimension. Got self.shape = {list(input.shape)} source.shape = {list(source.shape)}; "
        "that dimension must match the index"
    )


def _convert_add(call: Any) -> None:
    """The library would broadcast the source. Here, unlike in a compiler, its sizes are known."""
    if call.source.shape != call.slices_of(call.x).shape:
        _refuse_source("index_add", call.x, call.source)
    call.alpha = cast_number("index_add", call.alpha, call.x.dtype)


def _convert_add_grad(call: Any) -> None:
    call.alpha = cast_number("index_add", call.alpha, call.out_grad.dtype)


_SELECT = Operator(ops.IndexSelect)
_ADD = InPlaceOperator(ops.IndexAdd, convert=_convert_add)
Operator(ops.IndexSelectGrad)
Operator(ops.IndexAddGrad, convert=_convert_add_grad)


def _split_index(name: str, index: Any, input: Tensor, dim: int) -> tuple[Tensor, int | None]:
    """An operator's `index` and `count`, once they and `dim` are found to suit `input`."""
    rank = input.ndim
    check_dim(name, dim, rank)
    if type(index) is IndexPlan:
        size = input.shape[dim] if rank else 1
        if not isinstance(index.data, Tensor):
            raise BadTypeError(f"{name}: the index plan must be made from a PyTorch tensor")
        if index.size != size:
            raise BadValueError(f"{name}: the index plan has size {index.size}, but dim has {size}")
        tensor, count = index.data, index.count
    elif not isinstance(index, Tensor):
        raise BadTypeError(f"{name}: index is a {type(index).__name__}, not a tensor or IndexPlan")
    else:
        tensor, count = index if index.ndim else index[None], None
    if len(index.shape) > 1:
        raise IndexError(f"{name}: index has shape {list(index.shape)}, but must be a vector")
    if count is None and tensor.dtype not in _INDEX_TYPES:
        raise BadTypeError(f"{name}: index is {tensor.dtype}, but must be int32 or int64")
    if rank == 0 and (length := len(tensor) if count is None else count) != 1:
        raise BadValueError(f"{name}: a 0-D input takes one index, but there are {length}")
    return tensor, count


def index_select(
    input: Tensor, dim: int, index: Tensor | IndexPlan, *, out: Tensor | None = None
) -> Tensor:
    """`torch.index_select`: the slices of `input` at `index`, which may be an index plan.

    Its gradient is added in a fixed order; a plan spares it the grouping.
    """
    dim = by_value("index_select", "dim", dim)
    tensor, count = _split_index("index_select", index, input, dim)
    if out is not None:
        check_out("index_select", out, input, index, apart=True)
    if input.ndim == 0:
        return deliver("index_select", _SELECT(input[None], tensor, count, 0, "error")[0], out)
    return _SELECT.into(out, input, tensor, count, dim, "error")


def _add_arguments(
    name: str, input: Tensor, dim: int, index: Tensor | IndexPlan, source: Tensor, alpha: Number
) -> tuple[Any, ...]:
    """The operator's arguments, in which a 0-D tensor has become a view with one dimension."""
    dim = by_value(name, "dim", dim)
    tensor, count = _split_index(name, index, input, dim)
    rank = input.ndim
    if source.ndim != rank:
        _refuse_source(name, input, source)
    if isinstance(alpha, Tensor):
        raise BadTypeError(f"{name}: alpha is a tensor, but must be a number")
    alpha = by_value(name, "alpha", alpha)
    if isinstance(alpha, complex) and source.is_complex():  # The library's alpha is real.
        source, alpha = source * alpha, 1
    if rank == 0:
        return input[None], source[None], tensor, count, 0, "error", alpha
    return input, source, tensor, count, dim, "error", alpha


def index_add(
    input: Tensor,
    dim: int,
    index: Tensor | IndexPlan,
    source: Tensor,
    *,
    alpha: Number = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`torch.index_add`: `input` with `alpha * source[i]` added to slice `index[i]`.

    The terms are added in a fixed order, so the bits are the same on every run and device. `index`
    may be an index plan.
    """
    arguments = _add_arguments("index_add", input, dim, index, source, alpha)
    if out is not None:
        check_out("index_add", out, input, source)
    if input.ndim == 0:
        return deliver("index_add", _ADD(*arguments)[0], out)
    return _ADD.into(out, *arguments)


def index_add_(
    input: Tensor, dim: int, index: Tensor | IndexPlan, source: Tensor, *, alpha: Number = 1
) -> Tensor:
    """`Tensor.index_add_`: `index_add` in place, which touches only the slices named."""
    _ADD.in_place(*_add_arguments("index_add_", input, dim, index, source, alpha))
    return input
