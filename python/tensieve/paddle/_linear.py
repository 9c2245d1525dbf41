"""The operations that are linear but for a mask or an index.

Each and its transpose are the other's gradient, so they have every derivative.
"""

from collections.abc import Sequence
from math import copysign
from numbers import Complex
from typing import Any

import paddle
from paddle import Tensor

from .._options import by_value
from .._route import Role, Route
from ._amp import amp_cast, cast
from ._operator import Grads, Kept, Operator
from ._rules import check_tensors, dynamic, refuse_gradient

_ops: Any = paddle._C_ops
_SOURCE = Role.SOURCE | Role.CAST_BY_AMP
_SHAPED = _SOURCE | Role.SHAPE_NOTED
_SAVED, _NOTED, _NUMBER = Role.SAVED, Role.NOTED, Role.NUMBER


def _zeros(shape: Sequence[int], like: Tensor) -> Tensor:
    return paddle.zeros(shape, like.dtype, device=like.place)


def _fill_gradients(kept: Kept, out_grad: Tensor) -> Grads:
    shapes = [kept.options[source] if kept.wanted[source] else None for source in (0, 1)]
    return _FILL_GRAD.call(out_grad, *kept.saved, *shapes)


def _fill_grad_gradients(kept: Kept, *grads: Tensor) -> Grads:
    """There is one of `grads` for each shape that was given."""
    shape, x_shape, value_shape = kept.options
    x = _zeros(shape, grads[0]) if x_shape is None else grads[0]
    return [_FILL.call(x, 0 if value_shape is None else grads[-1], *kept.saved)]


def _add_gradients(kept: Kept, out_grad: Tensor) -> Grads:
    for_x, for_value = kept.wanted
    return [
        # A copy, since Paddle accumulates into the gradients that it is given.
        _EXPAND.call(out_grad, out_grad.shape) if for_x else None,
        _ADD_GRAD.call(out_grad, *kept.saved, *kept.options) if for_value else None,
    ]


def _add_grad_gradients(kept: Kept, grad: Tensor) -> Grads:
    shape, axis, alpha = kept.options
    return [_ADD.call(_zeros(shape, grad), grad, *kept.saved, axis, alpha)]


_FILL: Operator[Tensor] = Operator(
    Route("masked_fill", {"x": _SHAPED, "value": _SHAPED | Role.FILL_NUMBER, "mask": _SAVED}),
    _fill_gradients,
)
_FILL_GRAD: Operator[Grads] = Operator(
    Route(
        "masked_fill_grad",
        {"out_grad": _SHAPED, "mask": _SAVED, "x_shape": _NOTED, "value_shape": _NOTED},
    ),
    _fill_grad_gradients,
)
_SELECT: Operator[Tensor] = Operator(
    Route("masked_select", {"x": _SHAPED, "mask": _SAVED}),
    lambda kept, out_grad: [_SELECT_GRAD.call(out_grad, *kept.saved, *kept.options)],
)
_SELECT_GRAD: Operator[Tensor] = Operator(
    Route("masked_select_grad", {"out_grad": _SOURCE, "mask": _SAVED, "x_shape": _NUMBER}),
    lambda kept, grad: [_SELECT.call(grad, *kept.saved)],
)
_GATHER: Operator[Tensor] = Operator(
    Route("index_select", {"x": _SHAPED, "index": _SAVED, "axis": _NOTED}),
    lambda kept, out_grad: [_GATHER_GRAD.call(out_grad, *kept.saved, *kept.options)],
)
_GATHER_GRAD: Operator[Tensor] = Operator(
    Route(
        "index_select_grad",
        {"out_grad": _SOURCE, "index": _SAVED, "x_shape": _NUMBER, "axis": _NOTED},
    ),
    lambda kept, grad: [_GATHER.call(grad, *kept.saved, *kept.options)],
)
_ADD: Operator[Tensor] = Operator(
    Route(
        "index_add",
        {"x": _SOURCE, "source": _SOURCE, "index": _SAVED, "axis": _NOTED, "alpha": _NOTED},
    ),
    _add_gradients,
)
_ADD_GRAD: Operator[Tensor] = Operator(
    Route(
        "index_add_grad", {"out_grad": _SHAPED, "index": _SAVED, "axis": _NOTED, "alpha": _NOTED}
    ),
    _add_grad_gradients,
)
_EXPAND: Operator[Tensor] = Operator(
    Route("expand", {"x": _SHAPED, "shape": Role.EXTENTS}),
    lambda kept, out_grad: [_EXPAND_GRAD.call(out_grad, *kept.options)],
)
_EXPAND_GRAD: Operator[Tensor] = Operator(
    Route("expand_grad", {"out_grad": _SHAPED, "x_shape": _NUMBER}),
    lambda kept, grad: [_EXPAND.call(grad, *kept.options)],
)


def _as_element_of(x: Tensor, number: Any) -> Any:
    # These round to zero, but Paddle's cast does not always: it makes 1.85e-6 of 1e-25.
    if x.dtype is paddle.float16 and isinstance(number, Complex):
        real = complex(number).real
        number = copysign(0.0, real) if abs(real) < 2**-26 else number
    if type(number) is float:  # What paddle.full calls, after checks that cost twice as much.
        return _ops.full([], number, x.dtype, x.place)
    return paddle.full([], number, x.dtype, device=x.place)


@dynamic
def masked_fill(
    x: Tensor, mask: Tensor, value: complex | Tensor, name: str | None = None
) -> Tensor:
    """`value` where `mask`, else `x`; differentiable in `x` and in a tensor `value`.

    As in Paddle, a number is cast to the type of `x`, and a mask of any type to bool.
    """
    if (out := _FILL.quick(x, value, mask)) is not None:
        return out
    check_tensors("masked_fill", x=x, mask=mask)
    if not isinstance(value, Tensor):
        value = _as_element_of(x, value)
    elif value.ndim and all(extent == 1 for extent in value.shape):
        value = value.reshape([])
    return _FILL.call(*amp_cast("masked_fill", x, value), cast(mask, paddle.bool))


@dynamic
def masked_select(x: Tensor, mask: Tensor, name: str | None = None) -> Tensor:
    """The elements of `x` where `mask`, 1-D and in order. The two broadcast against each other."""
    if (out := _SELECT.quick(x, mask)) is not None:
        return out
    check_tensors("masked_select", x=x, mask=mask)
    return _SELECT.call(*amp_cast("masked_select", x), mask)


@dynamic
def index_select(x: Tensor, index: Tensor, axis: int = 0, name: str | None = None) -> Tensor:
    """The slices of `x` at `index`, which is 1-D or a column. The gradient is deterministic."""
    if (out := _GATHER.quick(x, index, axis)) is not None:
        return out
    check_tensors("index_select", x=x, index=index)
    axis = by_value("index_select", "axis", axis)
    if index.ndim == 2 and index.shape[1] == 1:
        index = index.squeeze(1)
    return _GATHER.call(*amp_cast("index_select", x), index, axis)


@dynamic
def index_add(
    x: Tensor, index: Tensor, axis: int, value: Tensor, alpha: float = 1, name: str | None = None
) -> Tensor:
    """`x` with `alpha * value[i]` added to slice `index[i]`, with the same bits on every run."""
    if (out := _ADD.quick(x, value, index, axis, alpha)) is not None:
        return out
    check_tensors("index_add", x=x, index=index, value=value)
    refuse_gradient("index_add", "alpha", alpha)
    axis, alpha = by_value("index_add", "axis", axis), by_value("index_add", "alpha", alpha)
    return _ADD.call(*amp_cast("index_add", x, value), index, axis, alpha)


@dynamic
def expand(x: Tensor, shape: Sequence[int | Tensor] | Tensor, name: str | None = None) -> Tensor:
    """A copy of `x` broadcast to `shape`, where -1 keeps an extent. An empty `shape` gives `x`."""
    if (out := _EXPAND.quick(x, shape)) is not None:
        return out
    check_tensors("expand", x=x)
    given: Any = shape.tolist() if isinstance(shape, Tensor) else shape
    extents = [by_value("expand", "an extent", each) for each in given]
    return _EXPAND.call(*amp_cast("expand_v2", x), extents) if extents else x
