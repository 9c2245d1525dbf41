"""Softmax and its relatives, along any axis."""

from math import inf, nan, prod

import numpy as np

from .arrays import adding_type, beside, exact, full, library, row_max
from .bounds import LOG_ERROR, SUM_ERROR, by_rows, limits_of, log_prob_error, near
from .entry import Benchmark, Operation, Staged, paddle_backward
from .indices import replaced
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


def _weighted_softmax(x, axis, left_out, weight, dtype):
    """A probability's relative error is the error of its logarithm."""
    y, tiny = _exact_log_softmax(x, axis, left_out), limits_of(x.dtype)[1]
    xp, value = library(x), weight * library(x).exp(y)
    error = abs(value) * log_prob_error(y, x.dtype) + tiny * abs(weight).clip(min=1)
    return near(xp.where(left_out, 0, value), xp.where(y == -inf, 0, error), dtype)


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


def _forward_operation(reference, peers):
    benchmark = Benchmark(
        arguments=lambda w: {"x": w.x, "axis": w.axis}, floor=lambda x: 2 * x.nbytes, peers=peers
    )
    return Operation(
        reference,
        example=lambda e: {"x": e.x, "mask": e.mask},
        sample=_sample_forward,
        benchmarks=[benchmark],
    )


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


LOG_SOFTMAX = _forward_operation(
    log_softmax,
    peers={
        "eager": [lambda x, axis: x.log_softmax(axis)],
        "numpy": [_numpy_log_softmax],
        "jax": [_jax_log_softmax],
        "paddle": [lambda paddle, x, axis: paddle.nn.functional.log_softmax(x, axis)],
    },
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


# softmax


def softmax(x, axis=-1, *, mask=None, dtype=None):
    def rows(x, left_out):
        return [_weighted_softmax(x, axis, left_out, exact(beside(x, 1)), dtype or x.dtype)]

    return by_rows(rows, axis, x, left_out_of(x, mask))[0]


def _numpy_softmax(x, axis):
    wide = _numpy_wide(x)
    z = wide - wide.max(axis, keepdims=True)
    np.exp(z, out=z)
    z /= z.sum(axis, keepdims=True)
    return z.astype(x.dtype, copy=False)


def _jax_softmax(jax, x, axis):
    return jax.nn.softmax(x.astype("float32"), axis).astype(x.dtype)


SOFTMAX = _forward_operation(
    softmax,
    peers={
        "eager": [lambda x, axis: x.softmax(axis)],
        "numpy": [_numpy_softmax],
        "jax": [_jax_softmax],
        "paddle": [lambda paddle, x, axis: paddle.nn.functional.softmax(x, axis)],
    },
)


def softmax_grad(y, y_grad, axis=-1, *, mask=None, dtype=None):
    xp, (eps, tiny) = library(y), limits_of(y.dtype)

    def rows(y, y_grad, left_out):
        p, g = (xp.where(left_out, 0, exact(array)) for array in (y, y_grad))
        value = p * (g - (p * g).sum(axis, keepdims=True))
        sum_error = SUM_ERROR * eps * abs(p * g).sum(axis, keepdims=True) + y.shape[axis] * tiny
        error = abs(p) * sum_error + 2 * eps * abs(value) + tiny
        return [near(xp.where(left_out, 0, value), xp.where(left_out, 0, error), dtype or y.dtype)]

    return by_rows(rows, axis, y, y_grad, left_out_of(y, mask))[0]


def _probabilities(w):
    return w.placed(w.x.softmax(w.axis))


def _torch_softmax_grad(torch, y, y_grad, axis):
    return torch._softmax_backward_data(y_grad, y, axis, y.dtype)


def _numpy_softmax_grad(y, y_grad, axis):
    p, g = _numpy_wide(y), _numpy_wide(y_grad)
    out = g - (p * g).sum(axis, keepdims=True)
    out *= p
    return out.astype(y.dtype, copy=False)


def _jax_softmax_grad(y, y_grad, axis):
    p = y.astype("float32")
    return (p * (y_grad - (p * y_grad).sum(axis, keepdims=True))).astype(y.dtype)


@Staged
def _paddle_softmax_grad(paddle, y_grad, x, axis):
    return paddle_backward(paddle, lambda x: paddle.nn.functional.softmax(x, axis), y_grad, x)


SOFTMAX_GRAD = Operation(
    softmax_grad,
    example=lambda e: {"y": abs(e.x) / 6, "y_grad": e.other, "mask": e.mask},
    sample=lambda draw: _sample_backward(draw, softmax),
    benchmarks=[
        Benchmark(
            arguments=lambda w: {"y": w.once(_probabilities), "y_grad": w.grad, "axis": w.axis},
            floor=lambda y: 3 * y.nbytes,
            peers={
                "eager": [_torch_softmax_grad],
                "numpy": [_numpy_softmax_grad],
                "jax": [_jax_softmax_grad],
                "paddle": [_paddle_softmax_grad],
            },
        )
    ],
)


# logsumexp


def logsumexp(x, axis=-1, *, mask=None, keepdims=False):
    xp, eps = library(x), limits_of(x.dtype)[0]

    def rows(x, left_out):
        wide = xp.where(left_out, -inf, exact(x))
        top = row_max(wide, axis)
        log_total = xp.log(xp.exp(wide - top).sum(axis, keepdims=True))
        y = xp.where(xp.isinf(top), top, top + log_total)
        return [near(y, eps * (abs(y) + LOG_ERROR * (1 + log_total)), adding_type(x.dtype))]

    (y,) = by_rows(rows, axis, x, left_out_of(x, mask))
    return y if keepdims else y.reshape(replaced(x.shape, axis, ()))


def _draw_reduced(draw):
    """The arguments that logsumexp shares with its gradient. At times, some places are infinite."""
    shape = draw.shape(least_rank=1)
    axis = draw.axis(shape)
    x = draw.rows(shape, draw.dtype(FLOATS), axis)
    if draw.one_in(4):
        x[draw.random.random(shape) * shape[axis] < 0.5] = draw.pick(inf, -inf, nan)
    mask, x = draw_mask(draw, x)
    return {"x": x, "axis": axis, "mask": mask}


def _reduced_bytes(x, axis):
    return max(x.itemsize, 4) * prod(replaced(x.shape, axis, ()))


def _numpy_logsumexp(x, axis):
    wide = _numpy_wide(x)
    top = wide.max(axis, keepdims=True)
    z = wide - top
    return np.log(np.exp(z, out=z).sum(axis)) + top.squeeze(axis)


LOGSUMEXP = Operation(
    logsumexp,
    example=lambda e: {"x": e.x, "mask": e.mask},
    sample=lambda draw: _draw_reduced(draw) | {"keepdims": draw.one_in(2)},
    benchmarks=[
        Benchmark(
            arguments=lambda w: {"x": w.x, "axis": w.axis},
            floor=lambda x, axis: x.nbytes + _reduced_bytes(x, axis),
            peers={
                "eager": [lambda x, axis: x.logsumexp(axis)],
                "compile": [lambda x, axis: x.float().logsumexp(axis)],
                "numpy": [_numpy_logsumexp],
                "jax": [lambda jax, x, axis: jax.nn.logsumexp(x.astype("float32"), axis)],
                "paddle": [lambda x, axis: x.logsumexp(axis)],
            },
        )
    ],
)


def logsumexp_grad(x, y_grad, axis=-1, *, mask=None):
    def rows(x, y_grad, left_out):
        nothing_counts = (left_out | (exact(x) == -inf)).all(axis, keepdims=True)
        return [_weighted_softmax(x, axis, left_out | nothing_counts, exact(y_grad), x.dtype)]

    y_grad = y_grad.reshape(replaced(x.shape, axis, [1]))
    return by_rows(rows, axis, x, y_grad, left_out_of(x, mask))[0]


def _sample_logsumexp_grad(draw):
    x, axis, _ = (arguments := _draw_reduced(draw)).values()
    shape = replaced(x.shape, axis, draw.pick([], [1]))
    return arguments | {"y_grad": draw.numbers(shape, np.dtype(adding_type(x.dtype)))}


def _timed_logsumexp_grad(w):
    y_grad = beside(w.x, w.random("y_grad", replaced(w.shape, w.axis, [1])), adding_type(w.dtype))
    return {"x": w.x, "y_grad": y_grad, "axis": w.axis}


@Staged
def _torch_logsumexp_grad(x, y_grad, axis):
    """What autograd runs, given the saved result."""
    y, g = x.logsumexp(axis, keepdim=True), y_grad.to(x.dtype)
    return lambda: g * (x - y).exp()


def _jax_logsumexp_grad(jax, x, y_grad, axis):
    return (y_grad * jax.nn.softmax(x.astype("float32"), axis)).astype(x.dtype)


LOGSUMEXP_GRAD = Operation(
    logsumexp_grad,
    example=lambda e: {"x": e.x, "y_grad": e.other[:, 0], "mask": e.mask},
    sample=_sample_logsumexp_grad,
    benchmarks=[
        Benchmark(
            arguments=_timed_logsumexp_grad,
            floor=lambda x, y_grad: 2 * x.nbytes + y_grad.nbytes,
            peers={
                "eager": [
                    lambda x, y_grad, axis: x.softmax(axis).mul_(y_grad),
                    _torch_logsumexp_grad,
                ],
                "compile": [lambda x, y_grad, axis: (y_grad * x.float().softmax(axis)).to(x.dtype)],
                "jax": [_jax_logsumexp_grad],
            },
        )
    ],
)
