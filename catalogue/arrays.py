"""What NumPy and PyTorch spell differently, so that one reference serves both.

The tests use NumPy, for its extended precision and its many types. The benchmark uses PyTorch, to
check gigabytes on the device that holds them. Types are passed by name.
"""

import math
import sys

import ml_dtypes  # noqa: F401 (gives NumPy the names of bfloat16 and float8)
import numpy as np


def library(x):
    return np if isinstance(x, np.ndarray | np.generic) else sys.modules["torch"]


def type_name(dtype):
    return str(dtype).removeprefix("torch.")


def adding_type(dtype):
    name = type_name(dtype)
    return "float32" if name in ("float16", "bfloat16") else name


def cast(x, dtype):
    """A new row-major array."""
    if (xp := library(x)) is np:
        return np.asarray(x).astype(dtype, order="C")
    return x.to(getattr(xp, type_name(dtype)), copy=True, memory_format=xp.contiguous_format)


def exact(x):
    """In the widest type that its library has."""
    if library(x) is not np:
        return x.double()
    return cast(x, np.clongdouble) if is_complex(x) else cast(cast(x, "float64"), np.longdouble)


def beside(x, values, dtype=None):
    """A number, list or array as an array on the device of `x`, by default of its type too."""
    if not hasattr(values, "dtype"):
        values = np.asarray(values)
        values = values if library(x) is np else library(x).tensor(values, device=x.device)
    return cast(values, dtype or x.dtype)


def full(x, shape, value, dtype=None):
    """A read-only array of one value, on the device of `x`."""
    return library(x).broadcast_to(beside(x, value, dtype), shape)


def arange(x, count):
    return np.arange(count) if library(x) is np else library(x).arange(count, device=x.device)


def row_max(x, axis):
    """With the axis kept."""
    if library(x) is np:
        return x.max(axis, keepdims=True, initial=-math.inf)
    return x.amax(axis, keepdim=True)


def bytes_like(x, *shapes):
    """The size of arrays of these shapes, in the type of `x`."""
    return x.itemsize * sum(map(math.prod, shapes))


def is_complex(x):
    return type_name(x.dtype).startswith("complex")


def parts(x):
    """Views of the real numbers in `x`."""
    return (x.real, x.imag) if is_complex(x) else (x,)


def pieces(x, axis):
    """Cuts along `axis`, so that float64 temporaries fit a CPU's cache or a GPU's memory."""
    elements = 1 << (19 if library(x) is np or x.is_cpu else 26)
    step = max(elements * x.shape[axis] // max(math.prod(x.shape), 1), 1)
    starts = range(0, max(x.shape[axis], 1), step)
    return [(slice(None),) * axis + (slice(start, start + step),) for start in starts]
