"""CuPy's arrays."""

from typing import Any

import cupy

from . import Framework, Shape
from .numpy import dtype_name


def _export(array: Any) -> object:
    # CuPy's __dlpack__ divides strides as unsigned numbers, which garbles negative ones.
    memory = array.data
    return memory.ptr, memory.device_id, array.shape, array.strides


def _empty(like: Any, shape: Shape, dtype: str | None, device_type: int, device: int) -> Any:
    if device == cupy.cuda.runtime.getDevice():
        return cupy.ndarray(shape, dtype or like.dtype)
    with like.device:
        return cupy.ndarray(shape, dtype or like.dtype)


def _stream(device: int) -> int:
    return int(cupy.cuda.get_current_stream(device).ptr)


def _as_int64(array: Any) -> Any:
    if array.dtype == cupy.uint64:
        array = cupy.minimum(array, cupy.uint64(2**63 - 1))
    return array.astype(cupy.int64)


def describe(kind: type) -> Framework:
    return Framework(
        export=_export, dtype_name=dtype_name, empty=_empty, stream=_stream, as_int64=_as_int64
    )
