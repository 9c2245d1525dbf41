"""Softmax and its relatives, along any axis."""

from math import inf

import numpy as np

from .arrays import adding_type, exact, full, library, row_max
from .bounds import SUM_ERROR, by_rows, limits_of, log_prob_error, near
from .entry import Benchmark, Operation, Staged, paddle_backward
from .samples import FLOATS


def left_out_of(x, mask):
    """An optional mask as truths in the shape of `x`."""
    return full(x, x.shape, False if mask is None else mask != 0, "bool")


def draw_mask(draw, x):
    """An optional mask, and `x` with NaN where it is left out."""
    if draw.one_in(2):
        return None, x
    mask = draw.mask(draw.part_of(x.shape))
    return mask, np.where(mask, np.asarray(np.nan, x.dtype), x)


def _exact_log_softmax(x, axis, left_out):
    xp = library(x)
    x = xp.where(left_out, -inf, exact(x))
    shifted = x - row_max(x, axis)
    y = shifted - xp.log(xp.exp(shifted).sum(axis, keepdims=True))
    return xp.where(left_out, -inf, y)


def _sample_forward(draw):
    shape, dtype = draw.shape(least_rank=1), draw.dtype(FLOATS)
    axis, wide = draw.axis(shape), draw.pick(dtype, np.dtype(adding_type(dtype)))
    mask, x = draw_mask(draw, draw.rows(shape, dtype, axis))
    return {"x": x, "axis": axis, "mask": mask, "dtype": wide}


def _sample_backward(draw, forward):
    shape, dtype = draw.shape(least_rank=1), draw.dtype(FLOATS)
    axis, wide = draw.axis(shape), draw.pick(dtype, np.dtype(adding_type(dtype)))
    y = forward(draw.rows(shape, dtype, axis), axis, dtype=wide).nearest
    mask, grad = draw_mask(draw, draw.numbers(shape, wide))
    return {"y": y, "y_grad": grad, "axis": axis, "mask": mask, "dtype": dtype}


def _numpy_wide(x):
    return x.astype(np.float32) if x.itemsize == 2 else x


# log_softmax


def log_softmax(x, axis=-1, *, mask=None, dtype=None):
    def rows(x, left_out):
        y = _exact_log_softmax(x, axis, left_out)
        return [near(y, log_prob_error(y, x.dtype), dtype or x.dtype)]

    return by_rows(rows, axis, x, left_out_of(x, mask))[0]


def _numpy_log_softmax(x, axis):
    wide = _numpy_wide(x)
    z = wide - wide.max(axis, keepdims=True)
    z -= np.log(np.exp(z).sum(axis, keepdims=True))
    return z.astype(x.dtype, copy=False)


def _jax_log_softmax(jax, x, axis):
    return jax.nn.log_softmax(x.astype("float32"), axis).astype(x.dtype)


LOG_SOFTMAX = Operation(
    log_softmax,
    example=lambda e: {"x": e.x, "mask": e.mask},
    sample=_sample_forward,
    benchmarks=[
        Benchmark(
            arguments=lambda w: {"x": w.x, "axis": w.axis},
            floor=lambda x: 2 * x.nbytes,
            peers={
                "eager": [lambda x, axis: x.log_softmax(axis)],
                "numpy": [_numpy_log_softmax],
                "jax": [_jax_log_softmax],
                "paddle": [lambda paddle, x, axis: paddle.nn.functional.log_softmax(x, axis)],
            },
        )
    ],
)


def log_softmax_grad(y, y_grad, axis=-1, *, mask=None, dtype=None):
    xp, (eps, tiny) = library(y), limits_of(y.dtype)

    def rows(y, y_grad, left_out):
        p, g = xp.exp(exact(y)), xp.where(left_out, 0, exact(y_grad))
        value = g - p * g.sum(axis, keepdims=True)
        size = abs(g).sum(axis, keepdims=True)
        error = 4 * eps * abs(g) + (SUM_ERROR * eps * p + tiny) * size + tiny
        return [near(xp.where(left_out, 0, value), xp.where(left_out, 0, error), dtype or y.dtype)]

    return by_rows(rows, axis, y, y_grad, left_out_of(y, mask))[0]


def _log_probabilities(w):
    return w.placed(w.x.log_softmax(w.axis))


def _torch_log_softmax_grad(torch, y, y_grad, axis):
    return torch._log_softmax_backward_data(y_grad, y, axis, y.dtype)


def _numpy_log_softmax_grad(y, y_grad, axis):
    g, out = _numpy_wide(y_grad), np.exp(_numpy_wide(y))
    out *= -g.sum(axis, keepdims=True)
    out += g
    return out.astype(y.dtype, copy=False)


def _jax_log_softmax_grad(jnp, y, y_grad, axis):
    total = y_grad.sum(axis, keepdims=True, dtype="float32")
    return (y_grad - jnp.exp(y.astype("float32")) * total).astype(y.dtype)


@Staged
def _paddle_log_softmax_grad(paddle, y_grad, x, axis):
    return paddle_backward(paddle, lambda x: paddle.nn.functional.log_softmax(x, axis), y_grad, x)


LOG_SOFTMAX_GRAD = Operation(
    log_softmax_grad,
    example=lambda e: {"y": -abs(e.x), "y_grad": e.other, "mask": e.mask},
    sample=lambda draw: _sample_backward(draw, log_softmax),
    benchmarks=[
        Benchmark(
            arguments=lambda w: {"y": w.once(_log_probabilities), "y_grad": w.grad, "axis": w.axis},
            floor=lambda y: 3 * y.nbytes,
            peers={
                "eager": [_torch_log_softmax_grad],
                "numpy": [_numpy_log_softmax_grad],
                "jax": [_jax_log_softmax_grad],
                "paddle": [_paddle_log_softmax_grad],
            },
        )
    ],
)
