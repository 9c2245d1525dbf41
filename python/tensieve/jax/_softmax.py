"""Log-softmax. Its value and gradient are the library's; other derivatives come from formulas."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from ._arguments import aligned, as_axis, as_floats, as_mask, check_type, compiled
from ._kernel import Arrays, Call, Kernel, Options, Spec, jvp_of


def computing_type(dtype: Any) -> Any:
    return jnp.dtype("float64" if dtype == jnp.float64 else "float32")


class Derivative(Kernel):
    """A kernel that JAX differentiates through `formula`, which computes the same."""

    def formula(self, call: Call, *operands: Any) -> Arrays:
        raise NotImplementedError

    def jvp(self, operands: Arrays, tangents: Arrays, results: Arrays, call: Call) -> Arrays:
        return jvp_of(partial(self.formula, call), operands, tangents)


class Tangent(Derivative):
    """A forward derivative, for which there is only the formula.

    It is a primitive so that reverse mode, which transposes it, can use the library's gradient.
    """

    def run(self, operands: Arrays, call: Call) -> Arrays:
        return self.formula(call, *operands)


def as_result(array: jax.Array, spec: Spec | None) -> jax.Array | None:
    return spec and jnp.broadcast_to(array.astype(spec.dtype), spec.shape)


def _kept(array: jax.Array, mask: jax.Array | None) -> jax.Array:
    array = array.astype(computing_type(array.dtype))
    return array if mask is None else jnp.where(mask, 0, array)


class _LogSoftmax(Kernel):
    """(x, mask) -> y."""

    def jvp(self, operands: Arrays, tangents: Arrays, results: Arrays, call: Call) -> Arrays:
        return _tangent([results[0], operands[1], tangents[0]], call.results, call.options)


class _LogSoftmaxTangent(Tangent):
    """(y, mask, x_tangent) -> y_tangent."""

    def formula(self, call: Call, *operands: Any) -> Arrays:
        y, mask, tangent = operands
        tangent = _kept(tangent, mask)
        mean = (jnp.exp(y.astype(tangent.dtype)) * tangent).sum(call.options.axis, keepdims=True)
        return [as_result(_kept(tangent - mean, mask), call.results[0])]

    def transpose(self, operands: Arrays, cotangents: Arrays, call: Call) -> Arrays:
        (y, mask, x), (y_grad,) = operands, cotangents
        return None, None, *_grad([y, mask, y_grad], [Spec(y_grad.shape, x.dtype)], call.options)


class _LogSoftmaxGrad(Derivative):
    """(y, mask, y_grad) -> x_grad."""

    def formula(self, call: Call, *operands: Any) -> Arrays:
        y, mask, y_grad = operands
        y_grad = _kept(y_grad, mask)
        total = y_grad.sum(call.options.axis, keepdims=True)
        x_grad = y_grad - jnp.exp(y.astype(y_grad.dtype)) * total
        return [as_result(_kept(x_grad, mask), call.results[0])]

    def transpose(self, operands: Arrays, cotangents: Arrays, call: Call) -> Arrays:
        (y, mask, y_grad), (x,) = operands, cotangents
        return None, None, *_tangent([y, mask, x], [Spec(x.shape, y_grad.dtype)], call.options)


_log_softmax = _LogSoftmax("log_softmax")
_tangent = _LogSoftmaxTangent("log_softmax_tangent")
_grad = _LogSoftmaxGrad("log_softmax_grad")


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
    name = "log_softmax"
    x = as_floats(name, "x", x)
    dtype = x.dtype if dtype is None else jax.dtypes.canonicalize_dtype(dtype)
    check_type(name, "the result", dtype, name)
    if dtype != computing_type(x.dtype):
        x = x.astype(dtype)
    rows = jnp.atleast_1d(x)
    if where is not None and mask is not None:
        raise ValueError(f"{name}: where and mask cannot both be given")
    if where is not None:
        mask = aligned(name, "where", jnp.logical_not(where), rows.shape)
    elif mask is not None:
        mask = aligned(name, "mask", as_mask(mask), rows.shape)
    options = Options(axis=as_axis(name, axis, rows.ndim))
    y: jax.Array = _log_softmax([rows, mask], [Spec(rows.shape, dtype)], options)[0]
    return y.reshape(x.shape)
