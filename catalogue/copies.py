"""Copying, filling and broadcasting."""

import numpy as np

from .arrays import bytes_like, full, library
from .bounds import sum_to, summed_axes
from .entry import Benchmark, Operation, Staged, paddle_backward
from .samples import ADDED, MOVED


def contiguous(x):
    return x


CONTIGUOUS = Operation(
    contiguous,
    example=lambda e: {"x": e.x.T},
    sample=lambda draw: {"x": draw.bits(draw.shape(), draw.dtype(MOVED))},
    benchmarks=[
        Benchmark(
            arguments=lambda w: {"x": w.x.permute(w.permute)},
            on_matrix=lambda rows, columns: {"permute": (1, 0)},
            floor=lambda x: 2 * x.nbytes,
            peers={
                "eager": [lambda torch, x: x.clone(memory_format=torch.contiguous_format)],
                "numpy": [lambda x: x.copy()],
                "jax": [lambda unpermuted, permute: unpermuted.transpose(permute)],
                "paddle": [lambda unpermuted, permute: unpermuted.transpose(permute).contiguous()],
            },
        )
    ],
)


def copy(source, *, out):
    return library(source).broadcast_to(source, out.shape)


def _sample_copy(draw):
    out = np.empty(draw.shape(), draw.dtype(MOVED))
    return {"source": draw.bits(draw.part_of(out.shape), out.dtype), "out": out}


def _window(w):
    return w.writable_x[..., : w.workload.window]


def _half_window(rows, columns):
    return {"window": columns // 2}


def numpy_assign(out, where, values):
    out[where] = values
    return out


COPY = Operation(
    copy,
    example=lambda e: {"source": e.x.T, "out": np.zeros((6, 4), "float32")},
    sample=_sample_copy,
    benchmarks=[
        Benchmark(
            name="strided_copy",
            arguments=lambda w: {
                "out": (out := _window(w)),
                "source": w.random("patch", out.shape),
            },
            on_matrix=_half_window,
            floor=lambda source: 2 * source.nbytes,
            peers={
                "eager": [lambda source, out: out.copy_(source)],
                "numpy": [lambda source, out: numpy_assign(out, ..., source)],
                "paddle": [lambda paddle, source, out: paddle.assign(source, out)],
            },
        )
    ],
)


def fill(out, value):
    return full(out, out.shape, value)


def _sample_fill(draw):
    out = np.empty(draw.shape(), draw.dtype(MOVED))
    number = draw.scalar(out.dtype)
    return {"out": out, "value": draw.pick(number, np.asarray(number).astype(out.dtype))}


FILL = Operation(
    fill,
    example=lambda e: {"out": e.x, "value": 7},
    sample=_sample_fill,
    benchmarks=[
        Benchmark(
            arguments=lambda w: {"out": _window(w), "value": 3},
            on_matrix=_half_window,
            floor=lambda out: out.nbytes,
            peers={
                "eager": [lambda out, value: out.fill_(value)],
                "numpy": [lambda out, value: numpy_assign(out, ..., value)],
                "paddle": [lambda out, value: out.fill_(value)],
            },
        )
    ],
)


def expand(x, shape):
    ends = enumerate(shape, -len(shape))
    return library(x).broadcast_to(x, [x.shape[axis] if n == -1 else n for axis, n in ends])


def _sample_expand(draw):
    shape = draw.shape()
    x = draw.bits(draw.part_of(shape), draw.dtype(MOVED))
    kept = (None,) * (len(shape) - x.ndim) + x.shape
    shape = [draw.pick(n, -1) if n == own else n for n, own in zip(shape, kept, strict=True)]
    return {"x": x, "shape": shape}


def _one_row(rows, columns):
    return {"x": (1, columns)}


EXPAND = Operation(
    expand,
    example=lambda e: {"x": e.x, "shape": (2, -1, 6)},
    sample=_sample_expand,
    benchmarks=[
        Benchmark(
            arguments=lambda w: {"x": w.x, "shape": w.shape},
            on_matrix=_one_row,
            floor=lambda x, shape: bytes_like(x, shape, x.shape),
            peers={
                "eager": [lambda x, shape: x.expand(shape).contiguous()],
                "numpy": [lambda x, shape: np.broadcast_to(x, shape).copy()],
                "jax": [lambda jnp, x, shape: jnp.broadcast_to(x, shape)],
                "paddle": [lambda x, shape: x.expand(shape).contiguous()],
            },
        )
    ],
)


def expand_grad(out_grad, x_shape):
    return sum_to(out_grad, x_shape)


def _sample_expand_grad(draw):
    grad = draw.numbers(draw.shape(), draw.dtype(ADDED))
    return {"out_grad": grad, "x_shape": draw.part_of(grad.shape)}


def numpy_sum_to(terms, shape):
    if terms.shape == shape:
        return terms
    total = terms.sum(summed_axes(terms.shape, shape), dtype=np.float32)
    return np.asarray(total, terms.dtype).reshape(shape)


def jax_sum_to(terms, shape):
    return terms.sum(summed_axes(terms.shape, shape)).reshape(shape)


@Staged
def _paddle_expand_grad(paddle, out_grad, x, shape):
    return paddle_backward(paddle, lambda x: x.expand(shape), out_grad, x)


EXPAND_GRAD = Operation(
    expand_grad,
    example=lambda e: {"out_grad": e.x, "x_shape": (6,)},
    sample=_sample_expand_grad,
    benchmarks=[
        Benchmark(
            arguments=lambda w: {"out_grad": w.grad, "x_shape": w.x_shape},
            on_matrix=_one_row,
            floor=lambda out_grad, x_shape: bytes_like(out_grad, out_grad.shape, x_shape),
            peers={
                "eager": [lambda out_grad, x_shape: out_grad.sum_to_size(x_shape)],
                "numpy": [lambda out_grad, x_shape: numpy_sum_to(out_grad, x_shape)],
                "jax": [lambda out_grad, x_shape: jax_sum_to(out_grad, x_shape)],
                "paddle": [_paddle_expand_grad],
            },
        )
    ],
)
