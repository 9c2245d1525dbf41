"""The type that `paddle.amp.auto_cast` gives the inputs of one of Paddle's own operators."""

from collections.abc import Sequence
from typing import Any

import paddle
from paddle import Tensor

_core: Any = paddle.base.core
_Level = _core.AmpLevel
_CAST_TYPES = (paddle.float32, paddle.float16, paddle.bfloat16)


def is_amp_on() -> bool:
    return bool(int(_core._get_amp_attrs()._amp_level))


def type_on_accelerator(operator: str, dtypes: Sequence[Any]) -> Any:
    """`operator` is the name that the white and black lists use."""
    state = _core._get_amp_attrs()
    low = getattr(paddle, state._amp_dtype)
    white, black = _core._get_amp_op_list()
    if operator in white:
        return low
    if operator in black or state._amp_level == _Level.OD:
        return paddle.float32
    promotes = state._amp_level != _Level.O2 or state._use_promote
    return paddle.float32 if promotes and paddle.float32 in dtypes else low


def amp_types(operator: str, first: Tensor, dtypes: list[Any]) -> list[Any]:
    """What inputs of `dtypes`, on the device of `first`, are cast to while AMP is on."""
    on_cpu = first.place.is_cpu_place()
    common = paddle.float32 if on_cpu else type_on_accelerator(operator, dtypes)
    return [common if dtype in _CAST_TYPES else dtype for dtype in dtypes]


def is_narrow(dtype: Any) -> bool:
    """Whether it is a 16-bit float. Comparing Paddle's types with == is several times slower."""
    return dtype is paddle.bfloat16 or dtype is paddle.float16


def cast(tensor: Tensor, dtype: Any) -> Tensor:
    return tensor if tensor.dtype == dtype else paddle.cast(tensor, dtype)


def amp_cast(operator: str, *tensors: Tensor) -> Sequence[Tensor]:
    if not is_amp_on():
        return tensors
    dtypes = amp_types(operator, tensors[0], [tensor.dtype for tensor in tensors])
    return list(map(cast, tensors, dtypes))
