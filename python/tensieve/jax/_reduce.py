"""Reductions by index, and index plans."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .._ops import Negative, Reduce, Spec
from .._ops import index_softmax as softmax
from .._ops import reduce as ops
from .._ops import reduce_calls as calls
from .._ops.index import PlanOfIndex, PlanOfOffsets
from .._types import IndexPlan
from ._arguments import compiled
from ._custom_call import CountingKernel, Kernel
from ._primitive import JAX, Call, Slots


class _Gradient(Kernel):
    def run(self, slots: Slots, specs: Sequence[Spec | None], call: Call) -> Slots:
        """Gives the handler its positions as `CountingKernel` got them."""
        out_grad, x, weight, positions, *indices = slots
        if positions is not None and positions.dtype != jnp.int64:
            positions = jnp.stack([positions, positions >> 31], -1)
        return super().run([out_grad, x, weight, positions, *indices], specs, call)


CountingKernel(ops.Aggregate, in_order=True)
_Gradient(ops.AggregateGrad, in_order=True)
_Gradient(ops.AggregateWeightGrad, in_order=True)
for _kind in (
    *(ops.IndexDot, softmax.IndexSoftmax, softmax.IndexSoftmaxGrad),
    *(softmax.IndexLogSoftmax, softmax.IndexLogSoftmaxGrad, PlanOfIndex, PlanOfOffsets),
):
    Kernel(_kind, in_order=True)


@compiled("size", "reduce", "axis", "negative", "return_positions")
def aggregate(
    x: ArrayLike,
    index: ArrayLike | IndexPlan,
    size: int | None = None,
    reduce: Reduce = "sum",
    axis: int = 0,
    *,
    source_index: ArrayLike | IndexPlan | None = None,
    weight: ArrayLike | None = None,
    negative: Negative = "wrap",
    return_positions: bool = False,
) -> Any:
    """`tensieve.aggregate`, differentiable in `x` and `weight`. The terms are never written.

    Of equal maxima or minima, the one at the lowest position gets the gradient. A plan of
    `source_index` spares the gradient its grouping.
    """
    options = (source_index, weight, negative, return_positions)
    return calls.aggregate(JAX, x, index, size, reduce, axis, *options)


@compiled("negative")
def index_dot(
    a: ArrayLike,
    a_index: ArrayLike | IndexPlan,
    b: ArrayLike,
    b_index: ArrayLike | IndexPlan,
    *,
    negative: Negative = "wrap",
) -> jax.Array:
    """`tensieve.index_dot`, differentiable in `a` and `b`."""
    dots: jax.Array = calls.index_dot(JAX, a, a_index, b, b_index, negative)
    return dots


@compiled("size", "axis", "negative")
def index_softmax(
    x: ArrayLike,
    index: ArrayLike | IndexPlan,
    size: int | None = None,
    axis: int = 0,
    *,
    negative: Negative = "wrap",
) -> jax.Array:
    """The softmax among the slices of `x` that share an index."""
    y: jax.Array = calls.index_softmax(JAX, x, index, size, axis, negative, logarithm=False)
    return y


@compiled("size", "axis", "negative")
def index_log_softmax(
    x: ArrayLike,
    index: ArrayLike | IndexPlan,
    size: int | None = None,
    axis: int = 0,
    *,
    negative: Negative = "wrap",
) -> jax.Array:
    """The logarithm of `index_softmax`."""
    y: jax.Array = calls.index_softmax(JAX, x, index, size, axis, negative, logarithm=True)
    return y


@compiled("size", "negative")
def index_plan(index: ArrayLike, size: int, *, negative: Negative = "wrap") -> IndexPlan:
    """`tensieve.index_plan`, as a pytree that is valid on this kind of device."""
    return calls.index_plan(JAX, index, size, negative)


@compiled("count")
def index_plan_from_offsets(offsets: ArrayLike, count: int) -> IndexPlan:
    """`tensieve.index_plan_from_offsets`, as a pytree that is valid on this kind of device."""
    return calls.index_plan_from_offsets(JAX, offsets, count)
