"""The terms of a reduction by index, and the groups that they fall into."""

from math import inf, nan, prod

import numpy as np

from .arrays import adding_type, arange, cast, exact, full, library, parts
from .entry import Plan
from .indices import Indexing, places_of, replaced


def size_of(index, size):
    return index.size if isinstance(index, Plan) else size


def axis_of(x, index, axis):
    """Where the index's axes start in `x`, which has a slice for each term."""
    rank = np.ndim(index.indices if isinstance(index, Plan) else index)
    return axis % (x.ndim - rank + 1), rank


def group_sum(values, places, size):
    """In any order. The terms lie along the first axis, as in all of this module."""
    total = cast(full(values, (size, *values.shape[1:]), 0), values.dtype)
    if library(values) is not np:
        return total.index_add_(0, places, values)
    np.add.at(total, places, values)
    return total


def group_extreme(values, places, size, reduce="max"):
    """A NaN wins, and an empty group gives 0."""
    best = cast(full(values, (size, *values.shape[1:]), 0), values.dtype)
    if library(values) is not np:
        spread = along_terms(places, values).expand_as(values)
        return best.scatter_reduce_(0, spread, values, f"a{reduce}", include_self=False)
    best[places] = values
    (np.maximum if reduce == "max" else np.minimum).at(best, places, values)
    return best


def group_log_total(values, places, size):
    """Each group's maximum, and the logarithm of its sum of exp(value - maximum)."""
    xp, top = library(values), group_extreme(values, places, size)
    return top, xp.log(group_sum(xp.exp(values - top[places]), places, size))


def along_terms(numbers, like):
    """One number for each slice of `like`, in a shape that broadcasts to it."""
    return numbers.reshape(len(numbers), *[1] * (like.ndim - 1))


class Terms:
    """The terms that are not left out, whatever the axis and the rank of the index.

    `groups` is the shape of the reduction's result, and `like` is any array on its device.
    """

    def __init__(self, like, groups, index, axis, negative, source_index=None, source_shape=None):
        self.xp, self.axis = library(like), axis % len(groups)
        self.size = groups[axis]
        places = places_of(full(like, groups, 0), index, axis, negative)
        self.index_shape = tuple(places.shape)
        self.shape = replaced(groups, axis, places.shape)
        self.merged_shape = replaced(groups, axis, [prod(places.shape)])
        self.all_places = places.reshape(-1)
        self.all_sources = numbers = arange(like, len(self.all_places))
        self.gathers = source_index is not None
        if self.gathers:
            table = full(like, source_shape, 0)
            self.all_sources = places_of(table, source_index, axis, negative).reshape(-1)
        self.positions = numbers[(self.all_places >= 0) & (self.all_sources >= 0)]
        self.places = self.all_places[self.positions]
        self.sources = self.all_sources[self.positions]

    def first(self, array):
        """A view of a table with its axis first."""
        return self.xp.moveaxis(array, self.axis, 0)

    def back(self, array):
        return self.xp.moveaxis(array, 0, self.axis)

    def kept(self, array):
        """The slices of an array that broadcasts to the terms' shape."""
        merged = self.xp.broadcast_to(array, self.shape).reshape(self.merged_shape)
        return self.first(merged)[self.positions]

    def spread(self, values, left_out=0):
        """The reverse of `kept`."""
        whole = cast(full(values, self.merged_shape, left_out), values.dtype)
        self.first(whole)[self.positions] = values
        return whole.reshape(self.shape)

    def read(self, x):
        return self.first(x)[self.sources] if self.gathers else self.kept(x)

    def aligned(self, weight):
        """A weight with the index's shape lies along the axis."""
        if tuple(weight.shape) != self.index_shape:
            return weight
        return weight.reshape(replaced([1] * len(self.merged_shape), self.axis, weight.shape))

    def products(self, x, weight):
        """Each rounded to the adding type, complex parts apart."""
        values = cast(self.read(x), adding_type(x.dtype))
        for part in parts(values) if weight is not None else ():
            part *= cast(self.kept(self.aligned(weight)), part.dtype)
        return values

    def counts(self, like):
        """Of each group's terms, in a shape that broadcasts to groups like these terms."""
        ones = exact(full(self.places, self.places.shape, 1))
        return along_terms(group_sum(ones, self.places, self.size), like)


class Grouping:
    """A random index, and at times a second one that gathers, with the arguments that name them."""

    def __init__(self, draw, table=None, axis=None, gathers=False):
        self.draw, how = draw, Indexing(draw, table, axis)
        self.groups, self.terms, self.arguments = how.table, how.slices, how.arguments
        self.axis, index = self.arguments["axis"], self.arguments["index"]
        self.index_shape = np.shape(index.indices if isinstance(index, Plan) else index)
        self.sources = self.terms
        if gathers:
            rows = min(draw.pick(1, 3, 50), max(20_000 // max(prod(self.groups), 1), 1))
            self.sources = replaced(self.groups, self.axis, [rows])
            self.arguments["source_index"] = self._second_index(rows)

    def _second_index(self, size):
        draw, rules = self.draw, ("wrap", "error", "skip")
        if planned := draw.one_in(4):
            negative = draw.pick(*rules)
        else:
            negative = self.arguments.setdefault("negative", draw.pick(*rules))
        lowest = {"wrap": -size, "error": 0, "skip": -2}[negative]
        index = draw.random.integers(lowest, size, self.index_shape)
        return Plan(draw.integer_array(index), size, negative) if planned else draw.integers(index)

    def sized(self):
        """The arguments with `size`, which a plan may do without."""
        if isinstance(self.arguments["index"], Plan) and self.draw.one_in(2):
            return self.arguments
        return self.arguments | {"size": self.groups[self.axis]}

    def weight(self, dtype):
        draw, real = self.draw, np.zeros(0, dtype).real.dtype
        shape = draw.pick(self.index_shape, draw.part_of(self.terms), draw.part_of(self.terms))
        if len(shape) == 1 == len(self.index_shape) and shape != (1,):
            shape = self.index_shape  # One axis is always that of the terms.
        return draw.numbers(shape, draw.pick(real, np.dtype(adding_type(real))))


def spoiled(draw, x):
    """At times with a few places that are infinite or NaN."""
    if x.dtype.kind in "biuc" or not draw.one_in(3):
        return x
    x = np.array(x)
    for special in (inf, -inf, nan):
        x[draw.random.random(x.shape) < draw.pick(0, 0.002, 0.1)] = special
    return x
