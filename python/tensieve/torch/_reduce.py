"""Reductions by index, and index plans."""

from typing import Any

from torch import Tensor

from .._ops import Negative, Reduce
from .._ops import index_softmax as softmax
from .._ops import reduce as ops
from .._ops import reduce_calls as calls
from .._ops.index import PlanOfIndex, PlanOfOffsets
from .._types import IndexPlan
from ._namespace import TORCH
from ._operator import Operator

for _kind in (
    *(ops.Aggregate, ops.AggregateGrad, ops.AggregateWeightGrad),
    *(ops.IndexDot, softmax.IndexSoftmax, softmax.IndexSoftmaxGrad),
    *(softmax.IndexLogSoftmax, softmax.IndexLogSoftmaxGrad, PlanOfIndex, PlanOfOffsets),
):
    Operator(_kind)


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
    return calls.aggregate(TORCH, x, index, size, reduce, axis, *options)


def index_dot(
    a: Tensor,
    a_index: Tensor | IndexPlan,
    b: Tensor,
    b_index: Tensor | IndexPlan,
    *,
    negative: Negative = "wrap",
) -> Tensor:
    """`tensieve.index_dot`, differentiable in `a` and `b`."""
    dots: Tensor = calls.index_dot(TORCH, a, a_index, b, b_index, negative)
    return dots


def index_softmax(
    x: Tensor,
    index: Tensor | IndexPlan,
    size: int | None = None,
    axis: int = 0,
    *,
    negative: Negative = "wrap",
) -> Tensor:
    """The softmax among the slices of `x` that share an index."""
    y: Tensor = calls.index_softmax(TORCH, x, index, size, axis, negative, logarithm=False)
    return y


def index_log_softmax(
    x: Tensor,
    index: Tensor | IndexPlan,
    size: int | None = None,
    axis: int = 0,
    *,
    negative: Negative = "wrap",
) -> Tensor:
    """The logarithm of `index_softmax`."""
    y: Tensor = calls.index_softmax(TORCH, x, index, size, axis, negative, logarithm=True)
    return y


def index_plan(index: Tensor, size: int, *, negative: Negative = "wrap") -> IndexPlan:
    """`tensieve.index_plan`, in a form that compilers and tracers can see."""
    return calls.index_plan(TORCH, index, size, negative)


def index_plan_from_offsets(offsets: Tensor, count: int) -> IndexPlan:
    """`tensieve.index_plan_from_offsets`, in a form that compilers and tracers can see."""
    return calls.index_plan_from_offsets(TORCH, offsets, count)
