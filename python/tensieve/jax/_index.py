"""Selecting and adding slices by index."""

import math
import numbers
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .._ops import Negative, Shape
from .._ops import index as ops
from .._types import IndexPlan
from ._arguments import aligned, as_axis, as_indices, as_update, check_type, compiled
from ._custom_call import NEGATIVE_RULES, Kernel
from ._primitive import Call, Slots, batch_at, call

jax.tree_util.register_dataclass(IndexPlan, ["data"], ["shape", "size"])


def _with_extents(shape: Shape, axis: int, *extents: int) -> tuple[int, ...]:
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def _end_to_end(array: Any, batch_axis: int | None, size: int, axis: int) -> Any:
    """The examples of `array`, joined along `axis`."""
    array = batch_at(axis, array, batch_axis)
    before, extent, after = array.shape[:axis], array.shape[axis + 1], array.shape[axis + 2 :]
    whole = jnp.broadcast_to(array, (*before, size, extent, *after))
    return whole.reshape((*before, size * extent, *after))


def _into_joined_tables(index: jax.Array, extent: int, negative: Negative) -> jax.Array:
    """A row of indices for each table of `extent` slices, as indices into all of them joined."""
    total = len(index) * extent
    if total > jnp.iinfo(index.dtype).max:
        index = index.astype(int)
    if total > jnp.iinfo(index.dtype).max:
        raise ValueError(f"a batch has {total} slices, too many for int32; set jax_enable_x64")
    local = index
    if negative == "wrap":
        local = jnp.where(index < 0, index + extent, index)
    starts = jnp.arange(len(index), dtype=index.dtype)[:, None] * extent
    # Padding and bad indices keep their sign, and must not land in a neighbour's table.
    outside = jnp.where(index < 0, jnp.minimum(index, -total - 1), jnp.maximum(index, total))
    return jnp.where((local >= 0) & (local < extent), starts + local, outside).ravel()


class _Indexing(Kernel):
    """Under `vmap` it becomes one larger call, so that a shared table has just one gradient."""

    def aliases(self, operation: Any) -> bool:
        return isinstance(operation, ops.IndexAdd)

    def batch(self, slots: Slots, axes: Slots, static: Call) -> tuple[Slots, int]:
        operation: Any = self.kind(*slots, *static.options)
        *tensors, index = slots
        *tensor_axes, index_axis = axes
        names, axis = self.kind.sources, operation.axis
        size = next(x.shape[at] for x, at in zip(slots, axes, strict=True) if at is not None)
        if index_axis is None:
            first, *rest = map(batch_at, [0] * len(tensors), tensors, tensor_axes)
            batched = [jnp.broadcast_to(first, (size, *first.shape[1:])), *rest]
            changes = dict(zip(names, batched, strict=True))
            return [call(replace(operation, axis=axis + 1, **changes))], 0
        if operation.count is not None:
            raise NotImplementedError(f"{self.kind.name}: vmap cannot map over index plans")

        index = batch_at(0, index, index_axis)
        gathers = isinstance(operation, (ops.IndexSelect, ops.IndexAddGrad))
        if gathers and tensor_axes[0] is None:
            extent, joined = index.shape[1], replace(operation, index=index.ravel())
        else:
            has_no_table = isinstance(operation, ops.IndexSelectGrad)
            first = batch_at(0, tensors[0], tensor_axes[0])
            slices = operation.size if has_no_table else first.shape[1 + axis]
            changes = {
                name: _end_to_end(tensor, at, size, axis)
                for name, tensor, at in zip(names, tensors, tensor_axes, strict=True)
            }
            changes["index"] = _into_joined_tables(index, slices, operation.negative)
            if has_no_table:
                changes["size"] = size * slices
            extent, joined = index.shape[1] if gathers else slices, replace(operation, **changes)
        result = call(joined)
        return [result.reshape(_with_extents(result.shape, axis, size, extent))], axis


for _kind in (ops.IndexSelect, ops.IndexSelectGrad, ops.IndexAdd, ops.IndexAddGrad):
    _Indexing(_kind)


def _check_negative(operation: str, negative: str) -> None:
    if negative not in NEGATIVE_RULES:
        raise ValueError(
            f"{operation}: negative is {negative!r}; it must be 'wrap', 'error' or 'skip'"
        )


def _indexing(
    operation: str, x: jax.Array, index: ArrayLike | IndexPlan, axis: int, negative: Negative
) -> tuple[Shape, tuple[jax.Array, int | None, int, Negative]]:
    """The shape of the index, and the operation's `index`, `count`, `axis` and `negative`."""
    _check_negative(operation, negative)
    axis = as_axis(operation, axis, x.ndim)
    if not isinstance(index, IndexPlan):
        index = as_indices(operation, "index", index)
        return index.shape, (index.ravel(), None, axis, negative)
    if index.size != x.shape[axis]:
        raise ValueError(
            f"{operation}: the index plan has size {index.size}, but the axis has {x.shape[axis]}"
        )
    return index.shape, (index.data, index.count, axis, negative)


@compiled("axis", "negative")
def index_select(
    x: ArrayLike, index: ArrayLike | IndexPlan, axis: int = 0, *, negative: Negative = "wrap"
) -> jax.Array:
    """`jnp.take(x, index, axis)`, but an index out of range is an error.

    `index` has any shape, or is a plan. A negative one counts from the end ("wrap"), is refused
    ("error"), or is padding that gathers zeros ("skip").
    """
    x = jnp.asarray(x)
    check_type("index_select", "x", x.dtype, "gather")
    shape, indexing = _indexing("index_select", x, index, axis, negative)
    out: jax.Array = call(ops.IndexSelect(x, *indexing))
    return out.reshape(_with_extents(x.shape, indexing[2], *shape))


@compiled("axis", "alpha", "negative")
def index_add(
    x: ArrayLike,
    index: ArrayLike | IndexPlan,
    source: ArrayLike,
    axis: int = 0,
    *,
    alpha: float = 1,
    negative: Negative = "wrap",
) -> jax.Array:
    """`x.at[index].add(alpha * source)` along `axis`, with the same bits on every run and device.

    `source` broadcasts to the shape of `index_select(x, index, axis)`, and its type promotes to
    that of `x`. `alpha` is static. `negative` is as in `index_select`; padding adds nothing.
    """
    x = jnp.asarray(x)
    check_type("index_add", "x", x.dtype, "index_add")
    if not isinstance(alpha, numbers.Real):
        raise TypeError(f"index_add: alpha is {alpha!r}; it must be a real number")
    scale = int(alpha) if isinstance(alpha, numbers.Integral) else float(alpha)
    shape, indexing = _indexing("index_add", x, index, axis, negative)

    axis = indexing[2]
    slices = _with_extents(x.shape, axis, *shape)
    source = aligned("index_add", "source", as_update("index_add", x, source), slices)
    before, after = source.shape[:axis], source.shape[axis + len(shape) :]
    source = jnp.broadcast_to(source, (*before, *shape, *after))
    source = source.reshape((*before, math.prod(shape), *after))
    out: jax.Array = call(ops.IndexAdd(x, source, *indexing, scale))
    return out
