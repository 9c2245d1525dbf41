"""Calls of the reductions by index that read the same in PyTorch, Paddle and JAX."""

import itertools

import numpy as np

import tensieve
from kinds import normal

# Group 3 is empty, and each index has padding.
INDEX = np.int32([2, 0, -1, 2, 1, 0, 2])
SOURCE = np.int32([1, 4, 0, -1, 1, 3, 2])
SKIP = {"negative": "skip"}


def aggregating(reduce, gathers, weight_shape):
    def call(m, index, source, x, weight=None):
        options = {"source_index": source if gathers else None, "weight": weight}
        return m.aggregate(x, index, 4, reduce, 1, **options, **SKIP)[:, :3]

    shapes = [(2, 5 if gathers else 7, 3), *([] if weight_shape is None else [weight_shape])]
    return call, shapes


# Each is a call on a module, the two indices and float tensors, and the shapes of those tensors.
CASES = {
    f"{reduce}-{'gathered' if gathers else 'plain'}-{weight}": aggregating(reduce, gathers, weight)
    for reduce, (gathers, weight) in itertools.product(
        ["sum", "mean", "max", "logsumexp"], [(False, None), (True, (7,)), (False, (2, 1, 3))]
    )
}
CASES["min"] = aggregating("min", True, (7, 3))
CASES["dot"] = (lambda m, i, s, a, b: m.index_dot(a, i, b, s, **SKIP), [(4, 2, 3), (5, 2, 3)])
CASES["softmax"] = (lambda m, i, s, x: m.index_softmax(x, i, 4, **SKIP), [(7, 2)])
CASES["log_softmax"] = (
    lambda m, i, s, x: m.index_log_softmax(x, i, 4, -1, **SKIP)[:, 3:],
    [(2, 7)],
)


def floats(name, seed=0):
    shapes = CASES[name][1]
    return [normal(shape, "float64", seed=seed + k) for k, shape in enumerate(shapes)]


def plain(name, *arrays):
    return CASES[name][0](tensieve, INDEX, SOURCE, *arrays)


def derivative_along(name, directions, order):
    """Of the sum of the sines of the plain call's result, by central differences."""
    step = 1e-4
    behind, here, ahead = (
        np.sin(
            plain(name, *(x + k * step * d for x, d in zip(floats(name), directions, strict=True)))
        ).sum()
        for k in (-1, 0, 1)
    )
    return (ahead - behind) / (2 * step) if order == 1 else (ahead - 2 * here + behind) / step**2
