"""NumPy's arrays and scalars, with the types of ml_dtypes."""

from math import prod
from operator import attrgetter
from typing import Any

import numpy as np
from numpy._core._multiarray_umath import _ARRAY_API

from .._native import call_aligned, to_device
from . import Framework, Shape

_ALIGNED_FROM = 1 << 16  # Elements.


def dtype_name(dtype: Any) -> str:
    dtype = np.dtype(dtype)
    if not dtype.isnative:
        raise TypeError(f"the type {dtype} is byte-swapped; convert it with astype({dtype.name!r})")
    return str(dtype.name)


def empty(like: Any, shape: Shape, dtype: str | None, device_type: int, device: int) -> Any:
    if prod(shape) < _ALIGNED_FROM:
        return np.empty(shape, dtype or like.dtype)
    return call_aligned(_ARRAY_API, np.empty, (shape, dtype or like.dtype))


def as_int64(integers: Any) -> Any:
    """A list, an int, or an array of any kind, as a NumPy array of int64."""
    is_array = hasattr(integers, "__dlpack__") and not isinstance(integers, np.ndarray)
    array = to_device(integers, "cpu") if is_array else np.asarray(integers)
    if array.dtype.kind not in "iu":
        # NumPy makes floats or objects of ints that no one of its types holds.
        array = np.asarray(integers, object)
        for each in array.flat:
            if isinstance(each, bool) or not isinstance(each, (int, np.integer)):
                raise TypeError(f"expected integers, but got {type(each).__name__}")
    if array.size and array.dtype.kind != "i":
        for extreme in (int(array.min()), int(array.max())):
            if not -(2**63) <= extreme < 2**63:
                raise IndexError(f"{extreme} is out of range: int64 cannot hold it")
    return array.astype(np.int64)


def _export_scalar(scalar: np.generic) -> object:
    # A scalar's own interface offers a writable copy.
    array: Any = np.asarray(scalar)
    array.flags.writeable = False
    return array.__array_struct__


def describe(kind: type) -> Framework:
    if any(base.__name__ == "MaskedArray" for base in kind.__mro__):
        raise TypeError("a MaskedArray would lose its mask; pass its data and mask apart")
    export = _export_scalar if issubclass(kind, np.generic) else attrgetter("__array_struct__")
    return Framework(export=export, dtype_name=dtype_name, empty=empty)
