"""NumPy's arrays and scalars, with the types of ml_dtypes."""

from math import prod
from operator import attrgetter
from typing import Any

import numpy as np
from numpy._core._multiarray_umath import _ARRAY_API

from .._native import call_aligned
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
