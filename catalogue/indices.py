"""Selecting and adding slices by index."""

from math import prod

import numpy as np

from .arrays import adding_type, arange, beside, cast, full, library, parts
from .entry import Benchmark, Operation, Plan
from .samples import ADDED, MOVED

# index_add sums the terms of one place in runs of this many.
RUN = 256
UNCHECKED = "promise_in_bounds"


def places_of(x, index, axis, negative):
    """The index as int64 places on that axis of `x`, with -1 for one that is skipped."""
    if isinstance(index, Plan):
        index, _, negative = index
    index = beside(x, index, "int64")
    return library(x).where(index >= 0, index, -1 if negative == "skip" else index + x.shape[axis])


def replaced(shape, axis, extents):
    """`shape` with `extents` in the place of `axis`."""
    axis %= len(shape)
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def scaled(x, alpha):
    """`alpha * x` in the adding type, complex parts apart."""
    wide = cast(x, adding_type(x.dtype))
    for part in parts(wide):
        part *= beside(part, alpha)
    return wide


def sum_in_runs(places, terms):
    """Each of the sorted `places` once, and the sum of its terms in the promised order."""
    xp = library(terms)
    while (places[1:] == places[:-1]).any():
        positions = arange(places, len(places))
        starts = positions[(positions - xp.searchsorted(places, places)) % RUN == 0]
        lengths = xp.concatenate([starts[1:], positions[-1:] + 1]) - starts
        sums = terms[starts]
        for step in range(1, int(lengths.max())):  # All runs take each step together.
            sums[lengths > step] += terms[starts[lengths > step] + step]
        places, terms = places[starts], sums
    return places, terms


class Indexing:
    """Random indices into one axis of a table, at times with so many duplicates that runs show."""

    def __init__(self, draw, table=None, axis=None):
        self.table = table or draw.shape(least_rank=1)
        axis = draw.axis(self.table) if axis is None else axis
        negative, size = draw.pick("wrap", "error", "skip"), self.table[axis]
        width = prod(replaced(self.table, axis, ()))
        most = min(draw.pick(4, 40, 3000), 20_000 // max(1, width))
        end = min(size, draw.pick(2, size))
        lowest = max({"wrap": -size, "error": 0, "skip": -2}[negative], -end - 2)
        count = draw.below(most) if lowest < end else 0
        other_ranks = [(count // 3, 3), (2, 1, count // 2), () if count else (0, 0)]
        shape = draw.pick(*other_ranks) if draw.one_in(3) else (count,)
        index = draw.random.integers(lowest, max(end, lowest + 1), prod(shape))
        index = (np.sort(index) if draw.one_in(4) else index).reshape(shape)
        self.slices = replaced(self.table, axis, shape)
        self.arguments = {"index": draw.integers(index), "axis": axis, "negative": negative}
        if draw.one_in(4):
            plan = Plan(draw.integer_array(index), size, negative)
            self.arguments = {"index": plan, "axis": axis}


def _draw_alpha(draw, dtype):
    return draw.pick(*{"b": [1, 0], "u": [1, 3], "i": [1, -3]}.get(dtype.kind, [1, -1, 0.3]))


def index_rows(rows, columns):
    return {"axis": 0, "indices": rows}


def _torch_spread(index, shape, axis):
    """The index as gather and scatter_add take it."""
    along_axis = index.view(-1, *[1] * (len(shape) - axis - 1))
    return along_axis.expand(*shape[:axis], -1, *shape[axis + 1 :])


def _jax_at(x, index, axis):
    return x.at[(slice(None),) * axis + (index,)]


# Selecting


def index_select(x, index, axis=0, *, negative="wrap"):
    places = places_of(x, index, axis, negative)
    zeros = full(x, replaced(x.shape, axis, [1]), 0)
    table = library(x).concatenate([x, zeros], axis)  # The place -1 finds the zeros.
    slices = table[(slice(None),) * (axis % x.ndim) + (places.reshape(-1),)]
    return slices.reshape(replaced(x.shape, axis, places.shape))


def _sample_index_select(draw):
    how = Indexing(draw)
    return {"x": draw.bits(how.table, draw.dtype(MOVED)), **how.arguments}


def _gather_floor(x, index, axis):
    gathered = x.nbytes / x.shape[axis] * len(index)
    return index.nbytes + min(x.nbytes, gathered) + gathered


_TORCH_SELECT = [
    lambda x, index, axis: x.index_select(axis, index),
    lambda x, index, axis: x.gather(axis, _torch_spread(index, x.shape, axis)),
]

INDEX_SELECT = Operation(
    index_select,
    example=lambda e: {"x": e.x, "index": e.index, "axis": 1},
    sample=_sample_index_select,
    benchmarks=[
        Benchmark(
            arguments=lambda w: {"x": w.x, "index": w.index, "axis": w.axis},
            on_matrix=index_rows,
            floor=_gather_floor,
            peers={
                "eager": _TORCH_SELECT,
                "numpy": [lambda x, index, axis: x.take(index, axis)],
                "jax": [lambda x, index, axis: _jax_at(x, index, axis).get(mode=UNCHECKED)],
                "paddle": [lambda x, index, axis: x.index_select(index, axis)],
            },
        )
    ],
)


def index_select_grad(out_grad, index, x_shape, axis=0, *, negative="wrap"):
    return index_add(full(out_grad, x_shape, 0), index, out_grad, axis, negative=negative)


def _sample_index_select_grad(draw):
    how = Indexing(draw)
    grad = draw.numbers(how.slices, draw.dtype(ADDED))
    return {"out_grad": grad, "x_shape": how.table, **how.arguments}


def _source(w):
    return w.random("source", replaced(w.shape, w.axis, [w.workload.indices]))


def _torch_select_grad(out_grad, index, x_shape, axis):
    return out_grad.new_zeros(x_shape).index_add_(axis, index, out_grad)


INDEX_SELECT_GRAD = Operation(
    index_select_grad,
    example=lambda e: {"out_grad": e.x, "index": e.index, "x_shape": (5, 6)},
    sample=_sample_index_select_grad,
    benchmarks=[
        Benchmark(
            arguments=lambda w: (
                {"out_grad": _source(w), "index": w.index, "x_shape": w.shape, "axis": w.axis}
            ),
            on_matrix=index_rows,
            floor=lambda x, index, out_grad: x.nbytes + index.nbytes + out_grad.nbytes,
            peers={"eager": [_torch_select_grad], "deterministic": [_torch_select_grad]},
        )
    ],
)


# Adding


def index_add(x, index, source, axis=0, *, alpha=1, negative="wrap"):
    xp, places, out = library(x), places_of(x, index, axis, negative), cast(x, x.dtype)
    source = full(x, replaced(x.shape, axis, places.shape), source)
    places = places.reshape(-1)
    source = source.reshape(replaced(x.shape, axis, places.shape))

    order = xp.argsort(places, stable=True)
    order = order[places[order] >= 0]
    places, terms = places[order], scaled(xp.moveaxis(source, axis, 0)[order], alpha)
    slices = xp.moveaxis(out, axis, 0)
    first = xp.searchsorted(places, places) == arange(places, len(places))
    terms[first] += cast(slices[places[first]], terms.dtype)
    places, sums = sum_in_runs(places, terms)
    slices[places] = cast(sums, x.dtype)
    return out


def _sample_index_add(draw):
    how, dtype = Indexing(draw), draw.dtype(ADDED)
    x, shape = draw.numbers(how.table, dtype), draw.pick(how.slices, draw.part_of(how.slices))
    source = draw.scalar(dtype) if draw.one_in(8) else draw.numbers(shape, dtype)
    return {"x": x, "source": source, "alpha": _draw_alpha(draw, dtype), **how.arguments}


def _add_arguments(w):
    return {"x": w.x, "index": w.index, "source": _source(w), "axis": w.axis}


def _add_floor(x, index, source):
    return 2 * x.nbytes + index.nbytes + source.nbytes


def _torch_add_in_place(x, index, source, axis):
    return x.index_add_(axis, index, source)


def _numpy_add_in_place(x, index, source, axis):
    np.add.at(x, (slice(None),) * axis + (index,), source)
    return x


def _jax_add(x, index, source, axis):
    return _jax_at(x, index, axis).add(source, mode=UNCHECKED)


_TORCH_ADD = [
    lambda x, index, source, axis: x.index_add(axis, index, source),
    lambda x, index, source, axis: x.scatter_add(axis, _torch_spread(index, x.shape, axis), source),
]

INDEX_ADD = Operation(
    index_add,
    example=lambda e: {"x": e.x, "index": e.index, "source": e.other, "alpha": 0.5},
    sample=_sample_index_add,
    benchmarks=[
        Benchmark(
            arguments=_add_arguments,
            on_matrix=index_rows,
            floor=_add_floor,
            peers={
                "eager": _TORCH_ADD,
                "deterministic": _TORCH_ADD[:1],
                "numpy": [
                    lambda x, index, source, axis: _numpy_add_in_place(
                        x.copy(), index, source, axis
                    )
                ],
                "jax": [_jax_add],
                "paddle": [lambda x, index, source, axis: x.index_add(index, axis, source)],
            },
        ),
        Benchmark(
            name="index_add_planned",
            arguments=lambda w: _add_arguments(w) | {"index": Plan(w.index, w.shape[w.axis])},
            on_matrix=index_rows,
            floor=lambda x, index, source: _add_floor(x, index.indices, source),
            peers={"eager": _TORCH_ADD, "deterministic": _TORCH_ADD[:1]},
        ),
        Benchmark(
            name="index_add_in_place",
            arguments=lambda w: _add_arguments(w) | dict.fromkeys(["x", "out"], w.writable_x),
            on_matrix=index_rows,
            floor=lambda x, index, source: (
                2 * min(x.nbytes, source.nbytes) + index.nbytes + source.nbytes
            ),
            peers={
                "eager": [_torch_add_in_place],
                "deterministic": [_torch_add_in_place],
                "numpy": [_numpy_add_in_place],
                "paddle": [lambda x, index, source, axis: x.index_add_(index, axis, source)],
            },
        ),
    ],
)


def index_add_grad(out_grad, index, axis=0, *, alpha=1, negative="wrap"):
    products = cast(scaled(out_grad, alpha), out_grad.dtype)
    return index_select(products, index, axis, negative=negative)


def _sample_index_add_grad(draw):
    how, dtype = Indexing(draw), draw.dtype(ADDED)
    grad = draw.numbers(how.table, dtype)
    return {"out_grad": grad, "alpha": _draw_alpha(draw, dtype), **how.arguments}


INDEX_ADD_GRAD = Operation(
    index_add_grad,
    example=lambda e: {"out_grad": e.x, "index": e.index, "alpha": 0.5},
    sample=_sample_index_add_grad,
    benchmarks=[
        Benchmark(
            # With the workload's `x` as the gradient, index_select's floor and forms serve.
            arguments=lambda w: {"out_grad": w.x, "index": w.index, "axis": w.axis},
            on_matrix=index_rows,
            floor=_gather_floor,
            peers={"eager": _TORCH_SELECT},
        )
    ],
)
