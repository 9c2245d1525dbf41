"""Softmax, log-softmax and logsumexp."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from .._ops import Shape
from .._ops import softmax as ops
from ._arguments import aligned, as_axis, as_floats, as_mask, check_type, compiled
from ._custom_call import Kernel
from ._primitive import JAX, call

for _kind in (
    *(ops.LogSoftmax, ops.Softmax, ops.Logsumexp),
    *(ops.LogSoftmaxGrad, ops.SoftmaxGrad, ops.LogsumexpGrad),
):
    Kernel(_kind)


def _left_out(
    name: str, where: ArrayLike | None, mask: ArrayLike | None, shape: Shape
) -> jax.Array | None:
    if where is not None and mask is not None:
        raise ValueError(f"{name}: where and mask cannot both be given")
    if where is not None:
        return aligned(name, "where", jnp.logical_not(where), shape)
    return None if mask is None else aligned(name, "mask", as_mask(mask), shape)


def _normalise(
    kind: type[ops.LogSoftmax | ops.Softmax],
    x: ArrayLike,
    axis: int,
    where: ArrayLike | None,
    mask: ArrayLike | None,
    dtype: DTypeLike | None,
) -> jax.Array:
    name = kind.name
    x = as_floats(name, "x", x)
    dtype = x.dtype if dtype is None else jax.dtypes.canonicalize_dtype(dtype)
    check_type(name, "dtype", dtype, name)
    if dtype != JAX.computing_type(x.dtype):
        x = x.astype(dtype)
    rows = jnp.atleast_1d(x)
    mask = _left_out(name, where, mask, rows.shape)
    y: jax.Array = call(kind(rows, mask, as_axis(name, axis, rows.ndim), dtype))
    return y.reshape(x.shape)


@compiled("axis", "dtype")
def log_softmax(
    x: ArrayLike,
    axis: int = -1,
    where: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """`jax.nn.log_softmax` along one axis, with 16-bit types computed in float32.

    `where` is true for the places to keep, as in JAX. Or pass `mask`, which is true for those to
    leave out, as in the other operations. They give -inf and have gradient 0.

    With `dtype`, the result is that of `x.astype(dtype)`; widening to float32 makes no copy.
    """
    return _normalise(ops.LogSoftmax, x, axis, where, mask, dtype)


@compiled("axis", "dtype")
def softmax(
    x: ArrayLike,
    axis: int = -1,
    where: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """`jax.nn.softmax` along one axis, with the options of `log_softmax`."""
    return _normalise(ops.Softmax, x, axis, where, mask, dtype)


def logsumexp(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
) -> Any:
    """`jax.nn.logsumexp`, in float32 for a 16-bit `a`. `where` and `mask` are as in `log_softmax`.

    A row with nothing in it gives -inf, and has gradient 0. With `b` or `return_sign`, the call is
    left to JAX.
    """
    if b is not None or return_sign:
        left_out = _left_out("logsumexp", where, mask, jnp.shape(a))
        kept = None if left_out is None else left_out == 0
        return jax.nn.logsumexp(a, axis, b, keepdims, return_sign, kept)
    axes = axis if axis is None else tuple(axis) if isinstance(axis, Sequence) else (axis,)
    return _logsumexp(a, where, mask, axes, bool(keepdims))


@compiled("axes", "keepdims")
def _logsumexp(
    a: ArrayLike,
    where: ArrayLike | None,
    mask: ArrayLike | None,
    axes: tuple[int, ...] | None,
    keepdims: bool,
) -> jax.Array:
    name = "logsumexp"
    a = as_floats(name, "a", a)
    reduced = [as_axis(name, axis, a.ndim) for axis in (range(a.ndim) if axes is None else axes)]
    if len(set(reduced)) != len(reduced):
        raise ValueError(f"{name}: axis is {axes}; it must name each axis at most once")
    mask = _left_out(name, where, mask, a.shape)
    if reduced:
        y: jax.Array = call(ops.Logsumexp(*ops.merge_axes(JAX, a, mask, sorted(reduced))))
    else:  # Each element is a row of its own.
        y = call(ops.Logsumexp(a[None], None if mask is None else mask[None], 0))
    return y.reshape(ops.reduced_shape(a.shape, reduced, keepdims))
