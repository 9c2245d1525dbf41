"""Every private name of Paddle that Tensieve uses, with the feature that needs it."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

from .private_names import PrivateNames

NAMES = PrivateNames("Paddle")
_CORE = "paddle.base.libpaddle"

# Paddle's DLPack exchange table crashes on a tensor that has no memory.
holds_memory: Callable[[Any], bool] = NAMES.needed(
    "paddle:Tensor._is_dense_tensor_hold_allocation", "calls on Paddle's tensors"
)
count_write: Callable[[Any], None] = NAMES.needed("paddle:Tensor._bump_inplace_version", "out=")
# paddle.jit.to_static would translate even the functions that the extension calls, and fail.
skip_translation: Callable[[tuple[str, ...]], None] = NAMES.assumed(
    f"{_CORE}:eval_frame_skip_file_prefix", None, "calls under paddle.jit.to_static may fail"
)
as_dtype: Callable[[Any], Any] = NAMES.needed(
    "paddle.base.framework:convert_np_dtype_to_dtype_", "the argument dtype"
)

# An object with `_amp_level`, `_amp_dtype` and `_use_promote`, for this thread.
amp_state: Callable[[], Any] = NAMES.assumed(
    f"{_CORE}:_get_amp_attrs", None, "tensieve.paddle casts nothing under auto_cast"
)
amp_lists: Callable[[], Any] = NAMES.needed(f"{_CORE}:_get_amp_op_list", "calls under auto_cast")


def amp_settings() -> tuple[str, str, bool] | None:
    """The level's name, the low type's name, and whether inputs promote. None if AMP is off."""
    state = amp_state()
    if state is None or not int(state._amp_level):
        return None
    return state._amp_level.name, state._amp_dtype, state._use_promote


def save_for_backward(ctx: Any, saved: list[Any]) -> None:
    """Under saved-tensor hooks, Paddle 3.3 drops a reference to the tuple that it never took."""
    if not (tensors := tuple(saved)):
        return
    spare = [tensors]  # Keeps it alive until the reference is put back.
    references = sys.getrefcount(tensors)
    ctx.container = tensors
    if sys.getrefcount(tensors) < references:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(spare[0]))
