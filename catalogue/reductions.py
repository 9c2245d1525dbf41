"""Reductions by index: `aggregate`, its gradients, and `index_dot`."""

from math import inf

import numpy as np

from .arrays import adding_type, cast, exact, full, is_complex, parts, type_name
from .bounds import LOG_ERROR, SUM_ERROR, Bounds, limits_of, log_prob_error, near, summed_axes
from .entry import Benchmark, Operation, Plan
from .indices import index_add, index_rows, replaced
from .samples import ADDED, FLOATS
from .terms import (
    Grouping,
    Terms,
    along_terms,
    axis_of,
    group_extreme,
    group_log_total,
    group_sum,
    size_of,
    spoiled,
)

COMPLEX = ["complex64", "complex128"]
REAL = [name for name in ADDED if name not in COMPLEX]
TYPES = {"sum": ADDED, "mean": FLOATS + COMPLEX, "max": REAL, "min": REAL, "logsumexp": FLOATS}
WITH_WINNERS = ("max", "min")


def _any_nan(values):
    """Bit for bit, unless there is a NaN, whose bits are not promised."""
    return Bounds(values, values, values) if (values != values).any() else values


def _near_each_part(value, error, dtype):
    return near(value, error * (1 + 1j) if is_complex(value) else error, dtype)


def _graph(w):
    return {"index": w.index, "source_index": w.sources, "weight": w.edge_weight}


def _graph_floor(x, index, source_index, weight):
    index = index.indices if isinstance(index, Plan) else index
    return 2 * x.nbytes + index.nbytes + source_index.nbytes + weight.nbytes


# aggregate


def _sum(terms, values):
    """As `index_add` into zeros. A term without a source keeps its place in a run, and adds 0."""
    zeros = full(values, replaced(terms.merged_shape, terms.axis, [terms.size]), 0)
    source = terms.spread(values).reshape(terms.merged_shape)
    return index_add(zeros, terms.all_places, source, terms.axis, negative="skip")


def _winners(terms, values, reduce):
    """Each group's best value, and the lowest position that has it."""
    xp, beyond = terms.xp, len(terms.all_places)
    best = group_extreme(values, terms.places, terms.size, reduce)
    wins = (values == best[terms.places]) | (values != values)
    candidates = xp.where(wins, along_terms(terms.positions, values), beyond)
    positions = group_extreme(candidates, terms.places, terms.size, "min")
    # Of 0 and -0, which are equal, the winner's own sign counts.
    term, *rest = xp.where(candidates == positions[terms.places])
    best[terms.places[term], *rest] = values[term, *rest]
    return terms.back(best), terms.back(xp.where(terms.counts(values) > 0, positions, -1))


def _logsumexp(terms, values, dtype):
    top, log_total = group_log_total(exact(values), terms.places, terms.size)
    y = terms.xp.where(terms.xp.isinf(top), top, top + log_total)
    error = limits_of(dtype)[0] * (abs(y) + LOG_ERROR * (1 + log_total))
    return near(terms.back(y), terms.back(error), dtype)


def aggregate(
    x,
    index,
    size=None,
    reduce="sum",
    axis=0,
    *,
    source_index=None,
    weight=None,
    negative="wrap",
    return_positions=False,
):
    axis, rank = axis_of(x, index, axis) if source_index is None else (axis % x.ndim, 1)
    groups = (*x.shape[:axis], size_of(index, size), *x.shape[axis + rank :])
    terms = Terms(x, groups, index, axis, negative, source_index, x.shape)
    values = terms.products(x, weight)
    if reduce == "logsumexp":
        return _logsumexp(terms, values, x.dtype)
    if reduce in WITH_WINNERS:
        best, positions = _winners(terms, values, reduce)
        best = _any_nan(cast(best, x.dtype))
        return (best, positions) if return_positions else best
    total = _sum(terms, values)
    for part in parts(total) if reduce == "mean" else ():
        part /= cast(terms.back(terms.counts(values)).clip(min=1), part.dtype)
    return _any_nan(cast(total, x.dtype))


def _draw_call(draw, types):
    """The grouping, `x`, and the arguments that `aggregate` shares with its gradients."""
    how, reduce = Grouping(draw, gathers=draw.one_in(2)), draw.pick("sum", *TYPES)
    dtype = draw.dtype([name for name in TYPES[reduce] if name in types])
    if reduce in WITH_WINNERS and draw.one_in(2):  # Many ties.
        x = np.asarray(draw.random.normal(size=how.sources).round()).astype("float32")
        x = np.asarray(abs(x) if dtype.kind == "u" else x).astype(dtype)
    elif reduce == "logsumexp" and draw.one_in(2) and how.sources:
        x = draw.rows(how.sources, dtype, 0, draw.pick("normal", "peaked", "flat"))
    else:
        x = draw.numbers(how.sources, dtype)
    how.arguments |= {"reduce": reduce, "weight": None if draw.one_in(3) else how.weight(dtype)}
    return how, x


def _sample_aggregate(draw):
    how, x = _draw_call(draw, ADDED)
    asks = how.arguments["reduce"] in WITH_WINNERS and not draw.one_in(4)
    return {"x": spoiled(draw, x), **how.sized(), "return_positions": asks}


def _torch_aggregate(x, index, source_index, weight):
    return x.new_zeros(x.shape).index_add_(0, index, x[source_index] * weight[:, None])


def _example_graph(e):
    return {"index": e.index, "source_index": e.target % 4, "weight": e.other[:, 0].copy()}


AGGREGATE = Operation(
    aggregate,
    example=lambda e: (
        {"x": e.x, **_example_graph(e), "size": 5, "reduce": "max", "return_positions": True}
    ),
    sample=_sample_aggregate,
    benchmarks=[
        Benchmark(
            arguments=lambda w: {"x": w.x, "size": w.shape[0], **_graph(w)},
            on_matrix=index_rows,
            floor=_graph_floor,
            peers={"eager": [_torch_aggregate], "deterministic": [_torch_aggregate]},
        ),
        Benchmark(
            name="aggregate_planned",
            arguments=lambda w: {"x": w.x, **_graph(w), "index": Plan(w.index, w.shape[0])},
            on_matrix=index_rows,
            floor=_graph_floor,
            peers={"eager": [_torch_aggregate]},
        ),
    ],
)


# Its gradients


def _term_gradients(terms, out_grad, reduce, x, weight, positions):
    """The gradient of each term, and the error that is allowed in it and in a sum of such."""
    xp, (eps, tiny) = terms.xp, limits_of(out_grad.dtype)
    g = exact(terms.first(out_grad))[terms.places]
    if reduce == "mean":
        g = g / terms.counts(g)[terms.places]
    if reduce in WITH_WINNERS:
        g = xp.where(terms.first(positions)[terms.places] == along_terms(terms.positions, g), g, 0)
    if reduce != "logsumexp":
        return g, SUM_ERROR * eps * abs(g)
    values = exact(terms.products(x, weight))
    top, log_total = (a[terms.places] for a in group_log_total(values, terms.places, terms.size))
    y = xp.where(values == -inf, -inf, values - top - log_total)
    error = xp.where(y == -inf, 0, xp.exp(y) * (log_prob_error(y, x.dtype) + SUM_ERROR * eps))
    return g * xp.exp(y), abs(g) * (error + tiny) + tiny


def aggregate_grad(
    out_grad,
    index,
    x_shape,
    reduce="sum",
    axis=0,
    *,
    source_index=None,
    weight=None,
    x=None,
    positions=None,
    negative="wrap",
):
    if reduce == "sum" and source_index is not None:  # The same sum, along the reversed edges.
        how = {"source_index": index, "weight": weight, "negative": negative}
        return aggregate(out_grad, source_index, x_shape[axis], "sum", axis, **how)
    terms = Terms(out_grad, out_grad.shape, index, axis, negative, source_index, x_shape)
    value, error = _term_gradients(terms, out_grad, reduce, x, weight, positions)
    if weight is not None:
        factor = exact(terms.kept(terms.aligned(weight)))
        value, error = value * factor, error * abs(factor)

    def collected(each):
        if terms.gathers:
            return terms.back(group_sum(each, terms.sources, x_shape[axis]))
        return terms.spread(each)

    return _near_each_part(collected(value), collected(error), out_grad.dtype)


def _draw_backward(draw, weighted=False):
    how, x = _draw_call(draw, FLOATS + COMPLEX)
    arguments = how.arguments
    if weighted and arguments["weight"] is None:
        arguments["weight"] = how.weight(x.dtype)
    if arguments["reduce"] in WITH_WINNERS:
        size = how.groups[how.axis]
        arguments["positions"] = aggregate(x, size=size, **arguments, return_positions=True)[1]
    return {"out_grad": draw.numbers(how.groups, x.dtype), "x": x, **arguments}


def _sample_aggregate_grad(draw):
    arguments = _draw_backward(draw)
    x = arguments.pop("x")
    if arguments["reduce"] == "logsumexp" and arguments["weight"] is None:
        x = spoiled(draw, x)
    needed = arguments["reduce"] == "logsumexp" or draw.one_in(4)
    return arguments | {"x_shape": x.shape, "x": x if needed else None}


AGGREGATE_GRAD = Operation(
    aggregate_grad,
    example=lambda e: {"out_grad": e.x, "x_shape": (5, 6), **_example_graph(e)},
    sample=_sample_aggregate_grad,
    benchmarks=[
        Benchmark(
            # With the workload's `x` as the gradient, aggregate's floor serves.
            arguments=lambda w: {"out_grad": w.x, "x_shape": w.shape, **_graph(w)},
            on_matrix=index_rows,
            floor=_graph_floor,
            peers={
                "eager": [
                    lambda out_grad, index, source_index, weight: _torch_aggregate(
                        out_grad, source_index, index, weight
                    )
                ]
            },
        )
    ],
)


def aggregate_weight_grad(
    out_grad,
    x,
    index,
    weight,
    reduce="sum",
    axis=0,
    *,
    source_index=None,
    positions=None,
    negative="wrap",
):
    terms = Terms(x, out_grad.shape, index, axis, negative, source_index, x.shape)
    value, error = _term_gradients(terms, out_grad, reduce, x, weight, positions)
    factor = exact(terms.read(x))
    value, error = (value * factor.conj()).real, error * abs(factor)
    axes = summed_axes(terms.shape, terms.aligned(weight).shape)

    def collected(each):
        whole = terms.spread(each)
        return (whole.sum(axes) if axes else whole).reshape(weight.shape)

    return near(collected(value), collected(error), weight.dtype)


def _torch_dot(a, a_index, b, b_index):
    return (a[a_index] * b[b_index]).sum(-1)


AGGREGATE_WEIGHT_GRAD = Operation(
    aggregate_weight_grad,
    example=lambda e: {"out_grad": e.other, "x": e.x, **_example_graph(e), "reduce": "mean"},
    sample=lambda draw: _draw_backward(draw, weighted=True),
    benchmarks=[
        Benchmark(
            arguments=lambda w: {"out_grad": w.grad, "x": w.x, **_graph(w)},
            on_matrix=index_rows,
            floor=_graph_floor,
            peers={
                "eager": [
                    lambda out_grad, index, x, source_index: _torch_dot(
                        out_grad, index, x, source_index
                    )
                ]
            },
        )
    ],
)


# index_dot


def index_dot(a, a_index, b, b_index, *, negative="wrap", dtype=None):
    terms = Terms(a, a.shape, a_index, 0, negative, b_index, b.shape)
    left, right = a[terms.places], b[terms.sources]
    if type_name(a.dtype) not in FLOATS:
        return terms.spread(left * right).sum(-1, dtype=a.dtype)
    products = terms.spread(exact(left) * exact(right))
    error = SUM_ERROR * limits_of(a.dtype)[0] * abs(products).sum(-1)
    return near(products.sum(-1), error, dtype or a.dtype)


def _sample_index_dot(draw):
    shape = draw.shape(least_rank=2)
    how = Grouping(draw, shape if len(shape) > 1 else (2, *shape), axis=0, gathers=True)
    dtype, given = draw.dtype(REAL), how.arguments
    return {
        "a": draw.numbers(how.groups, dtype),
        "a_index": given["index"],
        "b": draw.numbers(how.sources, dtype),
        "b_index": given["source_index"],
        "negative": given.get("negative", "wrap"),
        "dtype": draw.pick(None, dtype, np.dtype(adding_type(dtype))),
    }


INDEX_DOT = Operation(
    index_dot,
    example=lambda e: {"a": e.x, "a_index": e.index, "b": e.other, "b_index": e.target % 4},
    sample=_sample_index_dot,
    benchmarks=[
        Benchmark(
            arguments=lambda w: {"a": w.grad, "a_index": w.index, "b": w.x, "b_index": w.sources},
            on_matrix=index_rows,
            floor=lambda a, a_index, b_index, edge_weight: _graph_floor(
                a, a_index, b_index, edge_weight
            ),
            peers={"eager": [_torch_dot]},
        )
    ],
)
