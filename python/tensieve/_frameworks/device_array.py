"""The package's own arrays, and the NumPy arrays that `to_device` brings them back as."""

from operator import attrgetter
from typing import Any

from .._array import empty
from . import Framework, Shape

_CPU = 1  # DLPack's device type.


def _dtype_name(dtype: object) -> str:
    if isinstance(dtype, str):
        return dtype
    from .numpy import dtype_name

    return dtype_name(dtype)


def _empty(like: Any, shape: Shape, dtype: str | None, device_type: int, device: int) -> Any:
    dtype = dtype or like.dtype
    if device_type != _CPU:
        return empty(shape, dtype, device_type, device)
    if dtype.startswith(("bfloat", "float8")):
        import ml_dtypes  # noqa: F401 (NumPy learns the names from it)
    from . import numpy

    return numpy.empty(like, shape, dtype, device_type, device)


def describe(kind: type) -> Framework:
    return Framework(
        export=attrgetter("_capsule"), dtype_name=_dtype_name, empty=_empty, pools_memory=False
    )
