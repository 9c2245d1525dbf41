"""Random shapes, layouts and types, against the model."""

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, broadcastable_shapes

import model
import tensieve
from kinds import normal, sample

quick = settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
SEEDS = st.integers(0, 1000)
TYPES = st.sampled_from(["bool", "uint8", "float16", "int32", "float64", "complex128"])
SHAPES = array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5)


def scattered(data, values):
    """The same values, with the axes permuted, spaced and reversed in memory."""
    order = data.draw(st.permutations(range(values.ndim)))
    steps = [data.draw(st.sampled_from([1, 1, 2, -1])) for _ in order]
    buffer = np.zeros([values.shape[axis] * abs(steps[axis]) for axis in order], values.dtype)
    view = buffer.transpose(np.argsort(order).tolist())[
        (*(slice(None, None, s) for s in steps), ...)
    ]
    view[...] = values
    return view


def part_of(data, shape):
    """A shape that broadcasts to `shape`."""
    kept = shape[data.draw(st.integers(0, len(shape))) :]
    return tuple(data.draw(st.sampled_from([extent, 1])) for extent in kept)


@quick
@given(st.data(), SHAPES, TYPES, SEEDS)
def test_copies(kind, data, shape, dtype, seed):
    x, grad = sample(part_of(data, shape), dtype, seed), sample(shape, dtype, seed + 1)
    out = kind.put(scattered(data, grad))
    kind.check(tensieve.expand_grad(out, x.shape), model.sum_to(grad, x.shape))
    kind.check(tensieve.copy(kind.put(scattered(data, x)), out=out), np.broadcast_to(x, shape))


@quick
@given(st.data(), SHAPES, TYPES, SEEDS)
def test_masks(kind, data, x_shape, dtype, seed):
    mask = sample(data.draw(broadcastable_shapes(x_shape, max_dims=4, min_side=0)), "bool", seed)
    shape = np.broadcast_shapes(x_shape, mask.shape)
    x, grad = sample(x_shape, dtype, seed + 1), sample(shape, dtype, seed + 2)
    value, packed = sample(part_of(data, shape), dtype, seed + 3), model.masked_select(grad, mask)
    on_x, on_mask, on_grad, on_value, on_packed = (
        kind.put(scattered(data, array)) for array in (x, mask, grad, value, packed)
    )

    kind.check(tensieve.masked_fill(on_x, on_mask, on_value), np.where(mask, value, x))
    kind.check(tensieve.masked_select(on_x, on_mask), model.masked_select(x, mask))
    kind.check(tensieve.masked_scatter(on_x, on_mask, on_grad), model.masked_scatter(x, mask, grad))
    x_grad = tensieve.masked_select_grad(on_packed, on_mask, x_shape)
    kind.check(x_grad, model.masked_select_grad(packed, mask, x_shape))
    x_grad, value_grad = model.masked_fill_grad(grad, mask, x_shape, value.shape)
    found = tensieve.masked_fill_grad(on_grad, on_mask, x_shape, value.shape)
    kind.check(found[0], x_grad)
    kind.check(found[1], value_grad)
    found = tensieve.masked_scatter_grad(on_grad, on_mask, x_shape, packed.size + 2)
    kind.check(found[0], x_grad)
    kind.check(found[1], model.padded(packed, packed.size + 2))


@quick
@given(st.data(), array_shapes(max_dims=4, max_side=5), TYPES, SEEDS, st.booleans())
def test_indices(kind, data, shape, dtype, seed, skip):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    index = np.int32(data.draw(st.lists(st.integers(-shape[axis], shape[axis] - 1), max_size=12)))
    x = sample(shape, dtype, seed)
    selected = model.index_select(x, index, axis, skip)
    source = sample(selected.shape, dtype, seed + 1)
    on_x, on_index, on_source = (kind.put(scattered(data, array)) for array in (x, index, source))
    options = {"axis": axis, "negative": "skip" if skip else "wrap"}

    kind.check(tensieve.index_select(on_x, on_index, **options), selected)
    out = on_x if data.draw(st.booleans()) else None
    added = tensieve.index_add(on_x, on_index, on_source, **options, out=out)
    kind.check(added, model.index_add(x, index, source, axis, skip=skip))


@quick
@given(st.data(), array_shapes(max_dims=3, min_side=0, max_side=20), SEEDS)
def test_softmax(kind, data, shape, seed):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    x, grad = 10 * normal(shape, seed=seed), normal(shape, seed=seed + 1)
    mask = sample(part_of(data, shape), "bool", seed)
    on_x, on_grad, on_mask = (kind.put(scattered(data, array)) for array in (x, grad, mask))

    y = tensieve.log_softmax(on_x, axis, mask=on_mask)
    kind.check(y, model.log_softmax(x, axis, mask), 2**-19)
    x_grad = tensieve.log_softmax_grad(y, on_grad, axis, mask=on_mask)
    kind.check(x_grad, model.log_softmax_grad(kind.get(y), grad, axis, mask), 1e-5)
