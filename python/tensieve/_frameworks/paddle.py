"""Paddle's tensors."""

from pathlib import Path
from typing import Any

import paddle

from . import Framework, Shape
from . import paddle_compat as compat

_CUDA = 2  # DLPack's device type.
_MAX_RANK = 9
_HOST = paddle.CPUPlace()

compat.skip_translation((f"{Path(__file__).parents[1]}/",))


def _dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("paddle.")


def _empty(like: Any, shape: Shape, dtype: str | None, device_type: int, device: int) -> Any:
    if len(shape) > _MAX_RANK:
        raise ValueError(f"a result has rank {len(shape)}, but Paddle allows at most {_MAX_RANK}")
    place = paddle.CUDAPlace(device) if device_type == _CUDA else _HOST
    return paddle.empty(shape, getattr(paddle, dtype) if dtype else like.dtype, device=place)


def _stream(device: int) -> int:
    return int(paddle.device.current_stream(paddle.CUDAPlace(device)).stream_base.cuda_stream)


def _require_memory(tensor: Any) -> None:
    if not (tensor.is_dense() and compat.holds_memory(tensor)):
        raise TypeError(
            "only a dense tensor in memory can be read, not one that is sparse, distributed, "
            "uninitialised or cleared"
        )


def _vet(tensor: Any, written: bool, span: int) -> Any:
    # A mask or an index that was cast from a recording tensor claims to record too.
    records = not tensor.stop_gradient and paddle.is_grad_enabled()
    if records and (tensor.is_floating_point() or tensor.is_complex()):
        raise RuntimeError(
            "the tensor is recording a gradient, which would be lost; use tensieve.paddle, "
            "paddle.no_grad() or detach()"
        )
    return tensor


def describe(kind: Any) -> Framework:
    return Framework(
        export=lambda tensor: tensor.detach().__dlpack__(),
        exchange=getattr(kind, "__dlpack_c_exchange_api__", None),
        dtype_name=_dtype_name,
        empty=_empty,
        stream=_stream,
        before_export=_require_memory,
        vet=_vet,
        mark_written=compat.count_write,
    )
