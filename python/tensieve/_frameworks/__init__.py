"""How the extension reads and makes the tensors of each framework.

A framework's module is imported when one of its tensors first arrives, so never before the
framework itself. To add one, write a module with a `describe` and list it in `_MODULES`.
"""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

Shape = tuple[int, ...]


class Framework(NamedTuple):
    """The extension reads these fields by position."""

    # Gives a DLPack capsule, a NumPy __array_struct__, or for a CUDA array with a NumPy dtype the
    # tuple (address, device, shape, strides in bytes).
    export: Callable[[Any], object]
    # The capsule of DLPack's C exchange table, which then replaces `export` and `stream`.
    exchange: object = None
    # The library's name for one of the framework's types.
    dtype_name: Callable[[Any], str] = str
    # (like, shape, dtype name or None for that of `like`, and its device's DLPack type and id): a
    # new row-major tensor on that device.
    empty: Callable[[Any, Shape, str | None, int, int], Any] | None = None
    # The address of a device's current stream. Without it, the default stream is used.
    stream: Callable[[int], int] | None = None
    # Raises for a tensor that it is not safe to export.
    before_export: Callable[[Any], None] | None = None
    # (tensor, whether it is written, the bytes from its first element to the end of its last):
    # raises, or gives a tensor whose memory holds its values.
    vet: Callable[[Any, bool, int], Any] | None = None
    # Raises where no call must be made, or gives the framework's number of CPU threads.
    before_call: Callable[[], int] | None = None
    # Told of each tensor that was written through `out`.
    mark_written: Callable[[Any], None] | None = None
    # (host tensor, device tensor): told of each copy that was queued between the two.
    keep_alive: Callable[[Any, Any], None] | None = None
    # Widens integers on their device, with no wait. A value that int64 cannot hold becomes its
    # largest, which is out of any range. Without this, NumPy does it on the host.
    as_int64: Callable[[Any], Any] | None = None
    # Whether `empty` draws on a stream-ordered pool, and so should supply scratch too.
    pools_memory: bool = True


_MODULES = {
    ("numpy", "ndarray"): "numpy",
    ("numpy", "generic"): "numpy",
    ("torch", "Tensor"): "torch",
    ("paddle", "Tensor"): "paddle",
    ("cupy", "ndarray"): "cupy",
    ("tensieve._array", "DeviceArray"): "device_array",
}


def _export_dlpack(tensor: Any) -> object:
    try:
        # None is the default stream, which the call will run on; PyTorch's own default differs.
        return tensor.__dlpack__(stream=None, max_version=(1, 3))
    except TypeError:  # A producer from before DLPack 1.0.
        return tensor.__dlpack__()


def framework_of(kind: type) -> Framework:
    """The extension asks once for each type."""
    for base in kind.__mro__:
        if name := _MODULES.get((base.__module__, base.__name__)):
            framework: Framework = importlib.import_module(f"{__name__}.{name}").describe(kind)
            return framework
    if hasattr(kind, "__dlpack__"):
        return Framework(export=_export_dlpack, pools_memory=False)
    raise TypeError(
        f"expected a NumPy, PyTorch, Paddle, CuPy or DLPack array, but got {kind.__name__}"
    )
