"""Masked fill, selection and scatter. Each is linear in all but its mask."""

import operator
from dataclasses import replace
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ._arguments import aligned, as_mask, as_update, broadcast_together, check_type, compiled
from ._kernel import (
    Arrays,
    BatchAxes,
    Call,
    Kernel,
    Options,
    Spec,
    batch_first,
    batched_specs,
    broadcast_zero,
    spec_of,
)

# The handler writes an int64, which JAX does not have by default.
_COUNT = Spec((2,), jnp.dtype("uint32"))


class _InOrder(Kernel):
    """Places are counted within each example, so the handler takes a batch one example a time."""

    def batch(self, operands: Arrays, axes: BatchAxes, size: int, call: Call) -> tuple[Arrays, int]:
        options = replace(call.options, batch_rank=call.options.batch_rank + 1)
        return self(batch_first(operands, axes), batched_specs(call, size), options), 0


def _gradient_spec(operand: Any, cotangent: jax.Array, call: Call) -> Spec | None:
    """An operand that a batch shares gets a gradient from each example."""
    if not isinstance(operand, Spec):
        return None
    rank = call.options.batch_rank
    return Spec(cotangent.shape[:rank] + operand.shape[rank:], operand.dtype)


class _Merge(Kernel):
    """(x, mask, other) -> out, which takes the masked places from `other`."""

    split: Kernel  # The transpose.

    def of_parts(self, x: Any, mask: jax.Array, other: Any, out: Spec, call: Call) -> Arrays:
        """Either part may be None for zeros."""
        zero = broadcast_zero(len(out.shape), out.dtype)
        if other is None:
            return _fill([x, mask, zero], [out], Options())
        return self([zero if x is None else x, mask, other], [out], call.options)

    def jvp(self, operands: Arrays, tangents: Arrays, results: Arrays, call: Call) -> Arrays:
        return self.of_parts(tangents[0], operands[1], tangents[2], spec_of(results[0]), call)

    def transpose(self, operands: Arrays, cotangents: Arrays, call: Call) -> Arrays:
        (x, mask, other), (out_grad,) = operands, cotangents
        specs = [_gradient_spec(part, out_grad, call) for part in (x, other)]
        x_grad, other_grad = self.split([out_grad, mask], specs, call.options)
        return x_grad, None, other_grad


class _Split(Kernel):
    """(out_grad, mask) -> (x_grad, other_grad): the transpose of `merge`."""

    def __init__(self, merge: _Merge) -> None:
        super().__init__(f"{merge.name}_grad")
        self.merge = merge

    def jvp(self, operands: Arrays, tangents: Arrays, results: Arrays, call: Call) -> Arrays:
        return self([tangents[0], operands[1]], call.results, call.options)

    def transpose(self, operands: Arrays, cotangents: Arrays, call: Call) -> Arrays:
        (out_grad, mask), (x, other) = operands, cotangents
        out = Spec(jnp.broadcast_shapes(out_grad.shape, mask.shape), out_grad.dtype)
        return self.merge.of_parts(x, mask, other, out, call)[0], None


class _Scatter(_Merge, _InOrder):
    pass


class _ScatterGrad(_Split, _InOrder):
    pass


class _Selection(_InOrder):
    """(x, mask) -> (values, count), or its transpose, (values, mask) -> (x, None)."""

    transposed: Kernel

    def jvp(self, operands: Arrays, tangents: Arrays, results: Arrays, call: Call) -> Arrays:
        return self([tangents[0], operands[1]], [call.results[0], None], call.options)

    def transpose(self, operands: Arrays, cotangents: Arrays, call: Call) -> Arrays:
        spec = _gradient_spec(operands[0], cotangents[0], call)
        return self.transposed([cotangents[0], operands[1]], [spec, None], call.options)


_fill, _scatter = _Merge("masked_fill"), _Scatter("masked_scatter")
_fill.split, _scatter.split = _Split(_fill), _ScatterGrad(_scatter)
_select, _put_back = _Selection("masked_select_padded"), _Selection("masked_select_grad")
_select.transposed, _put_back.transposed = _put_back, _select


@compiled()
def masked_fill(x: ArrayLike, mask: ArrayLike, value: ArrayLike) -> jax.Array:
    """`jnp.where(mask, value, x)`, with its broadcasting and type promotion."""
    dtype = jnp.result_type(x, value)
    check_type("masked_fill", "the result", dtype, "select")
    x, value = (jnp.asarray(array).astype(dtype) for array in (x, value))
    shape, operands = broadcast_together("masked_fill", x=x, mask=as_mask(mask), value=value)
    out: jax.Array = _fill(operands, [Spec(shape, dtype)], Options())[0]
    return out


def masked_select_padded(
    x: ArrayLike, mask: ArrayLike, size: int, fill_value: ArrayLike = 0
) -> tuple[jax.Array, jax.Array]:
    """The first `size` elements of `x` where `mask`, padded with `fill_value`, and the true count.

    `x` and `mask` broadcast against each other, and `size` is static. The count, of JAX's default
    integer type, may exceed `size`.
    """
    if operator.index(size) < 0:
        raise ValueError(f"masked_select_padded: size is {size}; it must be 0 or more")
    is_default = isinstance(fill_value, int) and fill_value == 0
    return _select_padded(x, mask, operator.index(size), None if is_default else fill_value)


@compiled("size")
def _select_padded(
    x: ArrayLike, mask: ArrayLike, size: int, fill_value: ArrayLike | None
) -> tuple[jax.Array, jax.Array]:
    name = "masked_select_padded"
    x = jnp.asarray(x)
    check_type(name, "x", x.dtype, "compact")
    shape, operands = broadcast_together(name, x=x, mask=as_mask(mask))
    is_wide = jnp.result_type(int) == jnp.int64
    if not is_wide and max(prod(shape), size) > jnp.iinfo(jnp.int32).max:
        raise ValueError(f"{name}: the count may not fit in int32; set jax_enable_x64")
    values, words = _select(operands, [Spec((size,), x.dtype), _COUNT], Options())
    count = jax.lax.bitcast_convert_type(words, jnp.int64) if is_wide else words[0].astype(int)
    if fill_value is not None:
        fill_value = aligned(name, "fill_value", jnp.asarray(fill_value), ())
        padded = jnp.where(jnp.arange(size) < count, values, fill_value)
        values = padded.astype(padded.dtype)  # so that it is not weakly typed
    return values, count


@compiled()
def masked_scatter(x: ArrayLike, mask: ArrayLike, source: ArrayLike) -> jax.Array:
    """`x` with the masked places taken in order from `source`.

    `x` and `mask` broadcast against each other. `source` has any shape, at least as many elements
    as there are masked places, and a type that promotes to that of `x`.
    """
    x = jnp.asarray(x)
    check_type("masked_scatter", "x", x.dtype, "spread")
    source = as_update("masked_scatter", x, source).ravel()
    shape, operands = broadcast_together("masked_scatter", x=x, mask=as_mask(mask))
    out: jax.Array = _scatter([*operands, source], [Spec(shape, x.dtype)], Options())[0]
    return out
