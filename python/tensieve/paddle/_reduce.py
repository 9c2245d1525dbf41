"""Reductions by index, and index plans."""

from typing import Any

from paddle import Tensor

from .._ops import Negative, Reduce
from .._ops import reduce_calls as calls
from .._types import IndexPlan
from ._layer import PADDLE
from ._rules import dynamic


@dynamic
def aggregate(
    x: Tensor,
    index: Tensor | IndexPlan,
    size: int | None = None,
    reduce: Reduce = "sum",
    axis: int = 0,
    *,
    source_index: Tensor | IndexPlan | None = None,
    weight: Tensor | None = None,
    negative: Negative = "wrap",
    return_positions: bool = False,
) -> Any:
    """`tensieve.aggregate`, differentiable in `x` and `weight`. The terms are never written.

    Of equal maxima or minima, the one at the lowest position gets the gradient. A plan of
    `source_index` spares the gradient its grouping.
    """
    options = (source_index, weight, negative, return_positions)
    return calls.aggregate(PADDLE, x, index, size, reduce, axis, *options)


@dynamic
def index_dot(
    a: Tensor,
    a_index: Tensor | IndexPlan,
    b: Tensor,
    b_index: Tensor | IndexPlan,
    *,
    negative: Negative = "wrap",
) -> Tensor:
    """`tensieve.index_dot`, differentiable in `a` and `b`."""
    dots: Tensor = calls.index_dot(PADDLE, a, a_index, b, b_index, negative)
    return dots


@dynamic
def index_softmax(
    x: Tensor,
    index: Tensor | IndexPlan,
    size: int | None = None,
    axis: int = 0,
    *,
    negative: Negative = "wrap",
) -> Tensor:
    """The softmax among the slices of `x` that share an index."""
    y: Tensor = calls.index_softmax(PADDLE, x, index, size, axis, negative, logarithm=False)
    return y


@dynamic
def index_log_softmax(
    x: Tensor,
    index: Tensor | IndexPlan,
    size: int | None = None,
    axis: int = 0,
    *,
    negative: Negative = "wrap",
) -> Tensor:
    """The logarithm of `index_softmax`."""
    y: Tensor = calls.index_softmax(PADDLE, x, index, size, axis, negative, logarithm=True)
    return y


@dynamic
def index_plan(index: Tensor, size: int, *, negative: Negative = "wrap") -> IndexPlan:
    """`tensieve.index_plan`, of one of Paddle's tensors."""
    return calls.index_plan(PADDLE, index, size, negative)


@dynamic
def index_plan_from_offsets(offsets: Tensor, count: int) -> IndexPlan:
    """`tensieve.index_plan_from_offsets`, of one of Paddle's tensors."""
    return calls.index_plan_from_offsets(PADDLE, offsets, count)
