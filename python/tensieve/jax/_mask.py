"""Masked fill, selection and scatter."""

import operator
from math import prod

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .._ops import mask as ops
from ._arguments import aligned, as_mask, as_update, broadcast_together, check_type, compiled
from ._custom_call import CountingKernel, Kernel
from ._primitive import call

Kernel(ops.MaskedFill)
Kernel(ops.MaskedFillGrad)
CountingKernel(ops.MaskedSelectPadded, in_order=True)
for _kind in (ops.MaskedSelectGrad, ops.MaskedScatter, ops.MaskedScatterGrad):
    Kernel(_kind, in_order=True)


@compiled()
def masked_fill(x: ArrayLike, mask: ArrayLike, value: ArrayLike) -> jax.Array:
    """`jnp.where(mask, value, x)`, with its broadcasting and type promotion."""
    dtype = jnp.result_type(x, value)
    check_type("masked_fill", "the result", dtype, "select")
    x, value = (jnp.asarray(array).astype(dtype) for array in (x, value))
    _, (x, mask, value) = broadcast_together("masked_fill", x=x, mask=as_mask(mask), value=value)
    out: jax.Array = call(ops.MaskedFill(x, value, mask, 0))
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
    shape, (x, mask) = broadcast_together(name, x=x, mask=as_mask(mask))
    is_wide = jnp.result_type(int) == jnp.int64
    if not is_wide and max(prod(shape), size) > jnp.iinfo(jnp.int32).max:
        raise ValueError(f"{name}: the count may not fit in int32; set jax_enable_x64")
    values, count = call(ops.MaskedSelectPadded(x, mask, size, 0))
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
    _, (x, mask) = broadcast_together("masked_scatter", x=x, mask=as_mask(mask))
    out: jax.Array = call(ops.MaskedScatter(x, source, mask))
    return out
