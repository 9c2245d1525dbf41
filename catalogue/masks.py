"""Filling, selecting and scattering under a mask."""

from math import prod

import numpy as np

from .arrays import beside, bytes_like, cast, full, library
from .bounds import sum_to
from .copies import jax_sum_to, numpy_assign, numpy_sum_to
from .entry import Benchmark, Operation, Staged, paddle_backward
from .samples import ADDED, MOVED

CACHE_LINE = 64


def _draw_masked(draw):
    """The arguments `x` and `mask`, which broadcast against each other."""
    shape = draw.shape()
    x = draw.bits(draw.part_of(shape), draw.dtype(MOVED))
    return {"x": x, "mask": draw.mask(draw.part_of(shape))}


def _draw_masked_gradient(draw):
    """The arguments `out_grad`, `mask` and `x_shape`."""
    grad = draw.numbers(draw.shape(), draw.dtype(ADDED))
    mask, x_shape = draw.mask(draw.part_of(grad.shape)), draw.part_of(grad.shape)
    return {"out_grad": grad, "mask": mask, "x_shape": None if draw.one_in(4) else x_shape}


def _overwrite_floor(x, mask, density):
    """Masked places of `x` need no read only where the mask is constant along the last axis."""
    read = 1 - density if mask.shape[-1] == 1 else 1
    return x.nbytes * (read + 1) + mask.nbytes


# Filling


def masked_fill(x, mask, value):
    return library(x).where(mask != 0, beside(x, value), x)


def _sample_masked_fill(draw):
    x, mask = (arguments := _draw_masked(draw)).values()
    tensor = draw.bits(draw.part_of(np.broadcast_shapes(x.shape, mask.shape)), x.dtype)
    return arguments | {"value": draw.pick(draw.scalar(x.dtype), tensor)}


MASKED_FILL = Operation(
    masked_fill,
    example=lambda e: {"x": e.x, "mask": e.mask, "value": e.other},
    sample=_sample_masked_fill,
    benchmarks=[
        Benchmark(
            arguments=lambda w: {"x": w.x, "mask": w.mask, "value": w.value},
            floor=lambda x, mask, value, density: _overwrite_floor(x, mask, density) + value.nbytes,
            peers={
                "eager": [lambda torch, x, mask, value: torch.where(mask, value, x)],
                "numpy": [lambda x, mask, value: np.where(mask, value, x)],
                "jax": [lambda jnp, x, mask, value: jnp.where(mask, value, x)],
                "paddle": [
                    lambda x, mask, value: x.masked_fill(mask, value),
                    lambda paddle, x, mask, value: paddle.where(mask, value, x),
                ],
            },
        )
    ],
)


def masked_fill_grad(out_grad, mask, x_shape=None, value_shape=None):
    def summed(dropped, shape):
        return None if shape is None else sum_to(masked_fill(out_grad, dropped, 0), shape)

    return summed(mask, x_shape), summed(mask == 0, value_shape)


def _sample_masked_fill_grad(draw):
    arguments = _draw_masked_gradient(draw)
    shape = None if draw.one_in(4) else draw.part_of(arguments["out_grad"].shape)
    return arguments | {"value_shape": shape}


def _torch_fill_grad(torch, out_grad, mask, x_shape, value_shape):
    return (
        torch.where(mask, 0, out_grad).sum_to_size(x_shape),
        torch.where(mask, out_grad, 0).sum_to_size(value_shape),
    )


def _numpy_fill_grad(out_grad, mask, x_shape, value_shape):
    zero = out_grad.dtype.type(0)
    return (
        numpy_sum_to(np.where(mask, zero, out_grad), x_shape),
        numpy_sum_to(np.where(mask, out_grad, zero), value_shape),
    )


def _jax_fill_grad(jnp, out_grad, mask, x_shape, value_shape):
    return (
        jax_sum_to(jnp.where(mask, 0, out_grad), x_shape),
        jax_sum_to(jnp.where(mask, out_grad, 0), value_shape),
    )


@Staged
def _paddle_fill_grad(paddle, out_grad, x, mask, value):
    """Its masked_fill gives the value a gradient of zero."""
    return paddle_backward(paddle, lambda x, v: paddle.where(mask, v, x), out_grad, x, value)


MASKED_FILL_GRAD = Operation(
    masked_fill_grad,
    example=lambda e: {"out_grad": e.x, "mask": e.mask, "x_shape": (4, 6), "value_shape": ()},
    sample=_sample_masked_fill_grad,
    benchmarks=[
        Benchmark(
            arguments=lambda w: (
                {"out_grad": w.grad, "mask": w.mask}
                | {"x_shape": w.x_shape, "value_shape": w.workload.value}
            ),
            floor=lambda out_grad, mask, x_shape, value_shape: (
                bytes_like(out_grad, out_grad.shape, x_shape, value_shape) + mask.nbytes
            ),
            peers={
                "eager": [_torch_fill_grad],
                "numpy": [_numpy_fill_grad],
                "jax": [_jax_fill_grad],
                "paddle": [_paddle_fill_grad],
            },
        )
    ],
)


# Selecting


def _flattened(x, mask):
    """The shape that both broadcast to, and each of them in it, as one axis."""
    xp, shape = library(x), np.broadcast_shapes(x.shape, mask.shape)
    return shape, *(xp.broadcast_to(array, shape).reshape(-1) for array in (x, mask != 0))


def pad_to(values, size, fill_value=0):
    padding = full(values, (max(size - len(values), 0),), fill_value)
    return library(values).concatenate([values[:size], padding])


def masked_select(x, mask):
    _, x, mask = _flattened(x, mask)
    return x[mask]


def _select_floor(x, mask, density):
    lines_hit = 1 - (1 - density) ** (CACHE_LINE // x.itemsize)
    read = density if mask.shape[-1] == 1 else lines_hit
    return mask.nbytes + x.nbytes * (read + density)


def _places(mask):
    """Indexing by a mask of rows moves whole rows, which masked_select does not."""
    return mask[..., 0] if mask.shape[-1] == 1 else mask


def _numpy_select(x, mask):
    places = _places(mask)
    return x.reshape(places.size, -1).compress(places.ravel(), axis=0).ravel()


@Staged
def _jax_select(jax, jnp, x, mask):
    def rows(x, mask, size):
        return x.reshape(mask.size, -1)[jnp.flatnonzero(mask, size=size)].ravel()

    take, count = jax.jit(rows, static_argnums=2), jax.jit(jnp.count_nonzero)
    return lambda: take(x, mask, int(count(mask)))


MASKED_SELECT = Operation(
    masked_select,
    example=lambda e: {"x": e.x, "mask": e.mask},
    sample=_draw_masked,
    benchmarks=[
        Benchmark(
            arguments=lambda w: {"x": w.x, "mask": w.mask},
            floor=_select_floor,
            peers={
                "eager": [
                    lambda x, mask: x.masked_select(mask),
                    lambda x, mask: x[mask.squeeze(-1)].view(-1),
                ],
                "compile": [],  # The size depends on the data, so the eager kernel would run.
                "numpy": [_numpy_select, lambda x, mask: x[_places(mask)].ravel()],
                "jax": [_jax_select],
                "paddle": [lambda x, mask: x.masked_select(mask)],
            },
        )
    ],
)


def masked_select_padded(x, mask, size, fill_value=0):
    values = masked_select(x, mask)
    return pad_to(values, size, fill_value), beside(x, len(values), "int64")


def _sample_masked_select_padded(draw):
    values = masked_select(**(arguments := _draw_masked(draw)))
    size = draw.below(2 * values.size + 2)
    return arguments | {"size": size, "fill_value": draw.scalar(values.dtype)}


MASKED_SELECT_PADDED = Operation(
    masked_select_padded,
    example=lambda e: {"x": e.x, "mask": e.mask, "size": 10, "fill_value": -1},
    sample=_sample_masked_select_padded,
    benchmarks=[
        Benchmark(
            arguments=lambda w: {"x": w.x, "mask": w.mask, "size": w.count},
            floor=_select_floor,
            peers={"eager": [lambda x, mask: x.masked_select(mask)]},
        )
    ],
)


def masked_select_grad(out_grad, mask, x_shape, *, padded=False):
    zeros = full(out_grad, x_shape, 0)
    if padded:
        out_grad = pad_to(out_grad, len(masked_select(zeros, mask)))
    return sum_to(masked_scatter(zeros, mask, out_grad), x_shape)


def _sample_masked_select_grad(draw):
    x, mask = _draw_masked(draw).values()
    count, padded = masked_select(x, mask).size, draw.one_in(2)
    grad = draw.numbers((draw.below(2 * count + 2) if padded else count,), draw.dtype(ADDED))
    return {"out_grad": grad, "mask": mask, "x_shape": x.shape, "padded": padded}


def _packed(w):
    """One value for each selected element."""
    return w.random("packed", (w.count,))


def _torch_put(out, mask, packed):
    places = mask.squeeze(-1)
    out[places] = packed.view(-1, *out.shape[places.ndim :])
    return out


def _numpy_put(out, mask, packed):
    places = _places(mask)
    return numpy_assign(out, places, packed.reshape(-1, *out.shape[places.ndim :]))


def _jax_put(jnp, x, mask, source):
    rows = x.reshape(mask.size, -1)
    spread = source.reshape(-1, rows.shape[1])[mask.ravel().cumsum() - 1]
    return jnp.where(mask.reshape(-1, 1), spread, rows).reshape(x.shape)


@Staged
def _paddle_select_grad(paddle, out_grad, x, mask):
    return paddle_backward(paddle, lambda x: x.masked_select(mask), out_grad, x)


MASKED_SELECT_GRAD = Operation(
    masked_select_grad,
    example=lambda e: {"out_grad": e.x.ravel()[:8], "mask": e.mask, "x_shape": (4, 6)},
    sample=_sample_masked_select_grad,
    benchmarks=[
        Benchmark(
            arguments=lambda w: {"out_grad": _packed(w), "mask": w.mask, "x_shape": w.shape},
            floor=lambda out_grad, mask, x_shape: (
                bytes_like(out_grad, out_grad.shape, x_shape) + mask.nbytes
            ),
            peers={
                "eager": [
                    lambda out_grad, mask, x_shape: out_grad.new_zeros(x_shape).masked_scatter_(
                        mask, out_grad
                    ),
                    lambda out_grad, mask, x_shape: _torch_put(
                        out_grad.new_zeros(x_shape), mask, out_grad
                    ),
                ],
                "numpy": [
                    lambda out_grad, mask, x_shape: _numpy_put(
                        np.zeros(x_shape, out_grad.dtype), mask, out_grad
                    )
                ],
                "jax": [
                    lambda jnp, out_grad, mask, x_shape: _jax_put(
                        jnp, jnp.zeros(x_shape, out_grad.dtype), mask, out_grad
                    )
                ],
                "paddle": [_paddle_select_grad],
            },
        )
    ],
)


# Scattering


def masked_scatter(x, mask, source):
    shape, x, mask = _flattened(x, mask)
    out = cast(x, x.dtype)
    out[mask] = source.reshape(-1)[: int(library(x).count_nonzero(mask))]
    return out.reshape(shape)


def _draw_source_shape(draw, x, mask):
    count, columns = masked_select(x, mask).size, draw.pick(1, 2, 7)
    return draw.pick((count,), (count + 3,), (-(-count // columns), columns))


def _sample_masked_scatter(draw):
    x, mask = (arguments := _draw_masked(draw)).values()
    return arguments | {"source": draw.bits(_draw_source_shape(draw, x, mask), x.dtype)}


MASKED_SCATTER = Operation(
    masked_scatter,
    example=lambda e: {"x": e.x, "mask": e.mask, "source": e.other},
    sample=_sample_masked_scatter,
    benchmarks=[
        Benchmark(
            arguments=lambda w: {"x": w.x, "mask": w.mask, "source": _packed(w)},
            floor=lambda x, mask, source, density: (
                _overwrite_floor(x, mask, density) + source.nbytes
            ),
            peers={
                "eager": [
                    lambda x, mask, source: x.masked_scatter(mask, source),
                    lambda x, mask, source: _torch_put(x.clone(), mask, source),
                ],
                "numpy": [lambda x, mask, source: _numpy_put(x.copy(), mask, source)],
                "jax": [_jax_put],
                "paddle": [lambda x, mask, source: x.masked_scatter(mask, source)],
            },
        )
    ],
)


def masked_scatter_grad(out_grad, mask, x_shape=None, source_shape=None):
    x_grad, _ = masked_fill_grad(out_grad, mask, x_shape)
    if source_shape is None:
        return x_grad, None
    return x_grad, pad_to(masked_select(out_grad, mask), prod(source_shape)).reshape(source_shape)


def _sample_masked_scatter_grad(draw):
    grad, mask, _ = (arguments := _draw_masked_gradient(draw)).values()
    shape = None if draw.one_in(4) else _draw_source_shape(draw, grad, mask)
    return arguments | {"source_shape": shape}


def _torch_scatter_grad(torch, out_grad, mask):
    return torch.where(mask, 0, out_grad), out_grad.masked_select(mask)


MASKED_SCATTER_GRAD = Operation(
    masked_scatter_grad,
    example=lambda e: {"out_grad": e.x, "mask": e.mask, "x_shape": (4, 6), "source_shape": (9,)},
    sample=_sample_masked_scatter_grad,
    benchmarks=[
        Benchmark(
            arguments=lambda w: (
                {"out_grad": w.grad, "mask": w.mask, "x_shape": w.shape, "source_shape": (w.count,)}
            ),
            floor=lambda out_grad, mask, density: out_grad.nbytes * (2 + density) + mask.nbytes,
            peers={"eager": [_torch_scatter_grad]},
        )
    ],
)
