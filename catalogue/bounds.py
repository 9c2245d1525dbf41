"""Results that round, and the errors that are allowed in them.

An error is allowed only before the one rounding to the output's type. Rounding is monotonic, so a
right result lies between the rounded ends of the allowed interval, and no tolerance is added.

The bounds on sums and on log-probabilities are the documented ones. The others follow from those,
with a few more roundings for the arithmetic that each formula adds.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import adding_type, cast, exact, full, is_complex, library, parts, pieces, type_name

# In units of the computing type's epsilon.
LOG_ERROR = 16
SUM_ERROR = 100


@dataclass(frozen=True)
class Bounds:
    """Three arrays of the output's shape and type. Complex parts are bounded each by itself."""

    low: Any
    nearest: Any
    high: Any

    @property
    def shape(self):
        return self.nearest.shape

    @property
    def dtype(self):
        return self.nearest.dtype

    def __iter__(self):
        return iter((self.low, self.nearest, self.high))

    def reshape(self, shape):
        return Bounds(*(array.reshape(shape) for array in self))

    def misses(self, found):
        """True where `found` is out of bounds. A NaN must be met by a NaN."""
        xp, wrong = library(found), False
        for low, value, high, got in zip(*map(parts, (*self, found)), strict=True):
            wrong = ~xp.where(xp.isnan(value), xp.isnan(got), (low <= got) & (got <= high)) | wrong
        return wrong

    def check(self, found):
        assert (found.shape, found.dtype) == (self.shape, self.dtype)
        with np.errstate(invalid="ignore"):
            wrong = self.misses(found)
        assert not wrong.any(), (
            f"at {np.argwhere(wrong)[0]}, {found[wrong][0]} is not from {self.low[wrong][0]} to "
            f"{self.high[wrong][0]}"
        )


def near(value, error, dtype):
    """Within `error` of `value`, before one rounding to `dtype`."""
    xp, double = library(value), "complex128" if is_complex(value) else "float64"
    error = xp.where(xp.isfinite(value), error, 0)
    ends = value - error, value, value + error
    return Bounds(*(cast(cast(end, double) if xp is np else end, dtype) for end in ends))


def nearest(expected):
    """Of the results that a reference allows, the one closest to the exact value."""
    return expected.nearest if isinstance(expected, Bounds) else expected


def limits_of(dtype):
    """For the computing type: eps, and the size below which an exponential may count as 0."""
    limits = np.finfo(adding_type(dtype))
    return float(limits.eps), 4 * float(limits.smallest_normal)


def log_prob_error(y, dtype):
    return LOG_ERROR * limits_of(dtype)[0] * (1 + abs(y))


def summed_axes(full_shape, shape):
    """The axes along which `shape` is broadcast to `full_shape`."""
    aligned = (1,) * (len(full_shape) - len(shape)) + tuple(shape)
    return tuple(axis for axis, extent in enumerate(aligned) if extent != full_shape[axis])


def sum_to(terms, shape):
    """`terms` summed down to `shape`: bit for bit where nothing is added, or nothing rounds."""
    if math.prod(terms.shape) == math.prod(shape) > 0:
        return terms.reshape(shape)
    axes = summed_axes(terms.shape, shape)
    if "int" in type_name(terms.dtype) or type_name(terms.dtype) == "bool":
        return terms.sum(axes, dtype=terms.dtype).reshape(shape)
    kept = [1 if axis in axes else extent for axis, extent in enumerate(terms.shape)]
    total, size = (exact(full(terms, kept, 0)) for _ in range(2))
    for piece in pieces(terms, 0):
        wide, into = exact(terms[piece]), ... if 0 in axes else piece
        total[into] += wide.sum(axes, keepdims=True)
        for size_part, part in zip(parts(size), parts(wide), strict=True):
            size_part[into] += abs(part).sum(axes, keepdims=True)
    return near(total, SUM_ERROR * limits_of(terms.dtype)[0] * size, terms.dtype).reshape(shape)


def by_rows(compute, axis, x, *others):
    """`compute(x, *others)`, a list of `Bounds`, a few whole rows along `axis` at a time.

    The others and the results have the shape of `x`, but may have any extent on `axis`.
    """
    cut = 1 if axis % x.ndim == 0 else 0
    with np.errstate(all="ignore"):
        results = [
            compute(*(array[piece] for array in (x, *others)))
            for piece in (pieces(x, cut) if x.ndim > 1 else [...])
        ]
    join = library(x).concatenate
    return [
        Bounds(*(join(ends, cut if x.ndim > 1 else 0) for ends in zip(*result, strict=True)))
        for result in zip(*results, strict=True)
    ]
