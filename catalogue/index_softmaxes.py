"""The softmaxes among the slices that share an index, and their gradients."""

from math import inf

from .arrays import exact, library
from .bounds import SUM_ERROR, Bounds, by_rows, limits_of, log_prob_error, near
from .entry import Benchmark, Operation
from .indices import index_rows
from .samples import FLOATS
from .terms import Grouping, Terms, axis_of, group_log_total, group_sum, size_of, spoiled


def _by_groups(compute, arrays, index, size, axis, negative, left_out=0):
    """`compute` gets the terms and their exact slices of `arrays`, and gives values and errors."""
    x = arrays[0]
    axis, rank = axis_of(x, index, axis)
    groups = (*x.shape[:axis], size_of(index, size), *x.shape[axis + rank :])
    terms = Terms(x, groups, index, axis, negative)

    def columns(*slices):
        return [near(*compute(terms, *map(exact, slices)), x.dtype)]

    (bounds,) = by_rows(columns, 0, *map(terms.kept, arrays))
    return Bounds(*(terms.spread(end, left_out) for end in bounds))


def _exact_log_softmax(terms, x):
    top, log_total = group_log_total(x, terms.places, terms.size)
    return x - top[terms.places] - log_total[terms.places]


def _total(terms, values):
    """For each term, the sum over its group."""
    return group_sum(values, terms.places, terms.size)[terms.places]


def index_softmax(x, index, size=None, axis=0, *, negative="wrap"):
    xp, dtype = library(x), x.dtype

    def compute(terms, x):
        y = _exact_log_softmax(terms, x)
        error = xp.exp(y) * log_prob_error(y, dtype) + limits_of(dtype)[1]
        return xp.exp(y), xp.where(y == -inf, 0, error)

    return _by_groups(compute, [x], index, size, axis, negative)


def index_log_softmax(x, index, size=None, axis=0, *, negative="wrap"):
    dtype = x.dtype

    def compute(terms, x):
        y = _exact_log_softmax(terms, x)
        return y, log_prob_error(y, dtype)

    return _by_groups(compute, [x], index, size, axis, negative, -inf)


def index_softmax_grad(y, y_grad, index, size=None, axis=0, *, negative="wrap"):
    eps, tiny = limits_of(y.dtype)

    def compute(terms, p, g):
        value = p * (g - _total(terms, p * g))
        sum_error = _total(terms, SUM_ERROR * eps * abs(p * g) + tiny)
        return value, abs(p) * sum_error + 2 * eps * abs(value) + tiny

    return _by_groups(compute, [y, y_grad], index, size, axis, negative)


def index_log_softmax_grad(y, y_grad, index, size=None, axis=0, *, negative="wrap"):
    xp, (eps, tiny) = library(y), limits_of(y.dtype)

    def compute(terms, y, g):
        p = xp.exp(y)
        error = 4 * eps * abs(g) + (SUM_ERROR * eps * p + tiny) * _total(terms, abs(g)) + tiny
        return g - p * _total(terms, g), error

    return _by_groups(compute, [y, y_grad], index, size, axis, negative)


def _draw_scores(draw, form=None):
    how = Grouping(draw)
    x = draw.rows((*how.terms, 1), draw.dtype(FLOATS), how.axis % len(how.groups), form)
    return x.reshape(how.terms), how.sized()


def _sample_forward(draw):
    x, arguments = _draw_scores(draw)
    return {"x": spoiled(draw, x), **arguments}


def _sample_backward(draw, forward):
    x, arguments = _draw_scores(draw, draw.pick("normal", "peaked", "shifted"))
    y = forward(x, **arguments).nearest
    return {"y": y, "y_grad": draw.numbers(y.shape, y.dtype), **arguments}


def _torch_shifted(x, index, size):
    spread, table = index[:, None].expand_as(x), x.new_zeros(size, x.shape[1])
    return x - table.scatter_reduce_(0, spread, x.detach(), "amax", include_self=False)[index]


def _torch_total(x, index, size):
    return x.new_zeros(size, x.shape[1]).index_add_(0, index, x).index_select(0, index)


def torch_index_softmax(x, index, size):
    """As PyTorch Geometric writes it."""
    weights = _torch_shifted(x, index, size).exp()
    return weights / _torch_total(weights, index, size)


def _torch_index_log_softmax(x, index, size):
    shifted = _torch_shifted(x, index, size)
    return shifted - _torch_total(shifted.exp(), index, size).log()


def _timed(w):
    return {"index": w.index, "size": w.shape[0]}


def _forward_entry(reference, form):
    benchmark = Benchmark(
        arguments=lambda w: {"x": w.edge_rows("x"), **_timed(w)},
        on_matrix=index_rows,
        floor=lambda x, index: 2 * x.nbytes + index.nbytes,
        peers={"eager": [form]},
    )
    return Operation(
        reference,
        example=lambda e: {"x": e.x, "index": e.index, "size": 4},
        sample=_sample_forward,
        benchmarks=[benchmark],
    )


def _backward_entry(reference, forward, forward_form, form):
    def result(w):
        return w.placed(forward_form(w.edge_rows("x"), **_timed(w)))

    benchmark = Benchmark(
        arguments=lambda w: {"y": w.once(result), "y_grad": w.edge_rows("y_grad"), **_timed(w)},
        on_matrix=index_rows,
        floor=lambda y, index: 3 * y.nbytes + index.nbytes,
        peers={"eager": [form]},
    )
    return Operation(
        reference,
        example=lambda e: (
            {"y": forward(e.x, e.index, 4).nearest, "y_grad": e.other, "index": e.index, "size": 4}
        ),
        sample=lambda draw: _sample_backward(draw, forward),
        benchmarks=[benchmark],
    )


INDEX_SOFTMAX = _forward_entry(index_softmax, torch_index_softmax)
INDEX_SOFTMAX_GRAD = _backward_entry(
    index_softmax_grad,
    index_softmax,
    torch_index_softmax,
    lambda y, y_grad, index, size: y * (y_grad - _torch_total(y * y_grad, index, size)),
)
INDEX_LOG_SOFTMAX = _forward_entry(index_log_softmax, _torch_index_log_softmax)
INDEX_LOG_SOFTMAX_GRAD = _backward_entry(
    index_log_softmax_grad,
    index_log_softmax,
    _torch_index_log_softmax,
    lambda y, y_grad, index, size: y_grad - y.exp() * _torch_total(y_grad, index, size),
)
