"""Selecting and adding slices by index. Each is the other's transpose."""

import numbers
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ._arguments import aligned, as_axis, as_indices, as_update, check_type, compiled
from ._kernel import (
    Arrays,
    BatchAxes,
    Call,
    Kernel,
    Options,
    Shape,
    Spec,
    batch_at,
    batch_first,
    batched_specs,
    spec_of,
)

Negative: TypeAlias = Literal["wrap", "error", "skip"]
_NEGATIVE_RULES = ("wrap", "error", "skip")  # In the order of tsv_negative.


def _with_extents(shape: Shape, axis: int, *extents: int) -> Shape:
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def _end_to_end(array: Any, batch_axis: int | None, size: int, axis: int) -> Any:
    """The examples of `array`, joined along `axis`."""
    if array is None:
        return None
    array = batch_at(axis, array, batch_axis)
    before, extent, after = array.shape[:axis], array.shape[axis + 1], array.shape[axis + 2 :]
    whole = jnp.broadcast_to(array, (*before, size, extent, *after))
    return whole.reshape((*before, size * extent, *after))


def _into_joined_tables(index: jax.Array, extent: int, options: Options) -> jax.Array:
    """A row of indices for each table of `extent` slices, as indices into all of them joined."""
    total = len(index) * extent
    if total > jnp.iinfo(index.dtype).max:
        index = index.astype(int)
    if total > jnp.iinfo(index.dtype).max:
        raise ValueError(f"a batch has {total} slices, too many for int32; set jax_enable_x64")
    local = index
    if _NEGATIVE_RULES[options.negative] == "wrap":
        local = jnp.where(index < 0, index + extent, index)
    starts = jnp.arange(len(index), dtype=index.dtype)[:, None] * extent
    # Padding and bad indices keep their sign, and must not land in a neighbour's table.
    outside = jnp.where(index < 0, jnp.minimum(index, -total - 1), jnp.maximum(index, total))
    return jnp.where((local >= 0) & (local < extent), starts + local, outside).ravel()


class _Indexing(Kernel):
    """(x, index, ...) -> out. Under `vmap` it is still one call, whatever is batched."""

    def join_examples(self, operands: Arrays, axes: BatchAxes, size: int, call: Call) -> Arrays:
        """The operands of one call whose result holds each example's in turn, along the axis."""
        raise NotImplementedError

    def batch(self, operands: Arrays, axes: BatchAxes, size: int, call: Call) -> tuple[Arrays, int]:
        (out,), axis = call.results, call.options.axis
        assert out is not None
        if axes[1] is None:
            batched = batch_first(operands, axes)
            batched[1] = operands[1]
            return self(batched, batched_specs(call, size), replace(call.options, axis=axis + 1)), 0
        extent = out.shape[axis]
        joined = Spec(_with_extents(out.shape, axis, size * extent), out.dtype)
        (result,) = self(self.join_examples(operands, axes, size, call), [joined], call.options)
        return [result.reshape(_with_extents(out.shape, axis, size, extent))], axis


class _Select(_Indexing):
    """(x, index) -> alpha * x[index]."""

    def jvp(self, operands: Arrays, tangents: Arrays, results: Arrays, call: Call) -> Arrays:
        return self([tangents[0], operands[1]], call.results, call.options)

    def transpose(self, operands: Arrays, cotangents: Arrays, call: Call) -> Arrays:
        x, index = operands
        return _add_to_zeros(index, cotangents[0], x, call.options), None

    def join_examples(self, operands: Arrays, axes: BatchAxes, size: int, call: Call) -> Arrays:
        (x, index), axis = operands, call.options.axis
        index = batch_at(0, index, axes[1])
        if axes[0] is None:
            return x, index.ravel()
        extent = batch_at(0, x, axes[0]).shape[1 + axis]
        return _end_to_end(x, axes[0], size, axis), _into_joined_tables(index, extent, call.options)


class _Add(_Indexing):
    """(x or None, index, source) -> out."""

    def jvp(self, operands: Arrays, tangents: Arrays, results: Arrays, call: Call) -> Arrays:
        (x, _, source), index, out = tangents, operands[1], spec_of(results[0])
        if source is None:
            return [jnp.broadcast_to(x, out.shape)]
        if x is None:
            return [_add_to_zeros(index, source, out, call.options)]
        return self([x, index, source], [out], call.options)

    def transpose(self, operands: Arrays, cotangents: Arrays, call: Call) -> Arrays:
        (_, index, source), (out_grad,) = operands, cotangents
        if not isinstance(source, Spec):
            return out_grad, None, None
        slices = Spec(_with_extents(out_grad.shape, call.options.axis, len(index)), source.dtype)
        options = replace(call.options, in_place=False)
        return out_grad, None, _select([out_grad, index], [slices], options)[0]

    def join_examples(self, operands: Arrays, axes: BatchAxes, size: int, call: Call) -> Arrays:
        (x, index, source), (out,), axis = operands, call.results, call.options.axis
        assert out is not None
        return (
            _end_to_end(x, axes[0], size, axis),
            _into_joined_tables(batch_at(0, index, axes[1]), out.shape[axis], call.options),
            _end_to_end(source, axes[2], size, axis),
        )


_select, _add = _Select("index_select"), _Add("index_add")


def _add_to_zeros(index: jax.Array, source: jax.Array, out: Spec, options: Options) -> Any:
    # The library's gradient of a selection takes no alpha.
    zeros = None if options.alpha is None else jnp.zeros(*out)
    return _add([zeros, index, source], [out], replace(options, in_place=True))[0]


def _index_options(operation: str, x: jax.Array, axis: int, negative: str) -> Options:
    if negative not in _NEGATIVE_RULES:
        raise ValueError(
            f"{operation}: negative is {negative!r}; it must be 'wrap', 'error' or 'skip'"
        )
    return Options(axis=as_axis(operation, axis, x.ndim), negative=_NEGATIVE_RULES.index(negative))


@compiled("axis", "negative")
def index_select(
    x: ArrayLike, index: ArrayLike, axis: int = 0, *, negative: Negative = "wrap"
) -> jax.Array:
    """`jnp.take(x, index, axis)`, but an index out of range is an error.

    `index` has any shape. A negative one counts from the end ("wrap"), is refused ("error"), or
    is padding that gathers zeros ("skip").
    """
    x, index = jnp.asarray(x), as_indices("index_select", "index", index)
    check_type("index_select", "x", x.dtype, "gather")
    options = _index_options("index_select", x, axis, negative)
    slices = Spec(_with_extents(x.shape, options.axis, index.size), x.dtype)
    out: jax.Array = _select([x, index.ravel()], [slices], options)[0]
    return out.reshape(_with_extents(x.shape, options.axis, *index.shape))


@compiled("axis", "alpha", "negative")
def index_add(
    x: ArrayLike,
    index: ArrayLike,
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
    x, index = jnp.asarray(x), as_indices("index_add", "index", index)
    check_type("index_add", "x", x.dtype, "index_add")
    if not isinstance(alpha, numbers.Real):
        raise TypeError(f"index_add: alpha is {alpha!r}; it must be a real number")
    scale = int(alpha) if isinstance(alpha, numbers.Integral) else float(alpha)
    options = _index_options("index_add", x, axis, negative)
    options = replace(options, alpha=None if scale == 1 else scale, in_place=True)

    axis = options.axis
    slices = _with_extents(x.shape, axis, *index.shape)
    source = aligned("index_add", "source", as_update("index_add", x, source), slices)
    before, after = source.shape[:axis], source.shape[axis + index.ndim :]
    source = jnp.broadcast_to(source, (*before, *index.shape, *after))
    operands = [x, index.ravel(), source.reshape((*before, index.size, *after))]
    out: jax.Array = _add(operands, [spec_of(x)], options)[0]
    return out
