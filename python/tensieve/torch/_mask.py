"""Masked fill, selection and scatter."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._ops import mask as ops
from .._options import by_value
from ._errors import BadValueError
from ._in_place import InPlaceOperator
from ._operator import Operator
from ._rules import Number, cast_number, check_mask, check_out, deliver, join_value, split_value


def _stock_fill(x: Tensor, value: Tensor | None, mask: Tensor, number: Number) -> Tensor:
    return x.masked_fill(mask, number if value is None else value)


def _convert_padding(call: Any) -> None:
    call.number = cast_number("masked_select_padded", call.number, call.x.dtype)


_FILL = InPlaceOperator(
    ops.MaskedFill, convert=partial(join_value, "masked_fill"), stock=_stock_fill
)
_SELECT = Operator(
    ops.MaskedSelect, tags=(torch.Tag.dynamic_output_shape, torch.Tag.cudagraph_unsafe)
)
_SELECT_PADDED = Operator(ops.MaskedSelectPadded, convert=_convert_padding)
_SCATTER = InPlaceOperator(ops.MaskedScatter)
for _gradient in (ops.MaskedFillGrad, ops.MaskedSelectGrad, ops.MaskedScatterGrad):
    Operator(_gradient)


def masked_fill(input: Tensor, mask: Tensor, value: Tensor | Number) -> Tensor:
    """`torch.masked_fill`: `value`, a number or a 0-D tensor, where `mask`, else `input`."""
    check_mask("masked_fill", mask)
    tensor, number = split_value("masked_fill", value, input)
    result: Tensor = _FILL(input, tensor, mask, number)
    return result


def masked_fill_(input: Tensor, mask: Tensor, value: Tensor | Number) -> Tensor:
    """`Tensor.masked_fill_`: `masked_fill` in place."""
    check_mask("masked_fill_", mask)
    tensor, number = split_value("masked_fill_", value, input)
    return _FILL.in_place(input, tensor, mask, number)


def masked_select(input: Tensor, mask: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.masked_select`: the elements where `mask`, in order. It waits for the device."""
    check_mask("masked_select", mask)
    if out is not None:
        check_out("masked_select", out, input, mask, apart=True)
    return deliver("masked_select", _SELECT(input, mask), out)


def masked_select_padded(
    input: Tensor, mask: Tensor, size: int, fill_value: Tensor | Number = 0
) -> tuple[Tensor, Tensor]:
    """`masked_select` of a fixed length, which never waits: `(values, count)`.

    `values` holds the first `size` selected elements, padded with `fill_value`. `count` is the
    true count, which may exceed `size`, as a 0-D int64 on the device.
    """
    name = "masked_select_padded"
    check_mask(name, mask)
    if isinstance(size := by_value(name, "size", size), int) and size < 0:
        raise BadValueError(f"{name}: size is {size}; it must be 0 or more")
    tensor, number = split_value(name, fill_value, input)
    values, count = _SELECT_PADDED(input, mask, size, number)
    if tensor is not None:
        is_padding = torch.ones_like(values, dtype=torch.int64).cumsum(0) > count
        values = _FILL(values, tensor, is_padding, 0)
    return values, count


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`torch.masked_scatter`: `input` with the places where `mask` taken from `source` in order."""
    check_mask("masked_scatter or masked_scatter_", mask)
    result: Tensor = _SCATTER(input, source, mask)
    return result


def masked_scatter_(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`Tensor.masked_scatter_`: `masked_scatter` in place."""
    check_mask("masked_scatter_", mask)
    return _SCATTER.in_place(input, source, mask)
