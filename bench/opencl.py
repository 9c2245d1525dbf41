"""Tensieve on the first OpenCL device, which PyTorch cannot reach.

Inputs, references and peers stay with PyTorch: on the same GPU through CUDA where there is one, and
else on the CPU. Tensors cross over through the host, outside the timing.
"""

import ctypes
import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

import tensieve
from tensieve import DeviceArray, _array, _native

from .contestant import Tensieve
from .machine import Machine

DEVICE = "opencl:0"
DL_DEVICE = 4, 0
STAGING_BYTES = 1 << 28


def model() -> str | None:
    return dict(_native.device_descriptions()).get(DEVICE)


def pytorch_device() -> str:
    same_gpu = torch.cuda.is_available() and torch.cuda.get_device_name() == model()
    return "cuda" if same_gpu else "cpu"


@dataclass(frozen=True)
class OpenCLMachine(Machine):
    """`device` is PyTorch's."""

    def hardware(self) -> str:
        peers = "" if self.device == "cuda" else f"; the peers run on {super().hardware()}"
        return f"{model()} through OpenCL{peers}"

    def wait(self, _result: Any = None) -> None:
        super().wait()
        tensieve.synchronize(DEVICE)

    def copy_bandwidths(self, size: int) -> dict[str, float]:
        source, out = (_array.empty((size,), "uint8", *DL_DEVICE) for _ in range(2))
        tensieve.fill(source, 1)
        (seconds,) = self.seconds(lambda: tensieve.copy(source, out=out))
        others = super().copy_bandwidths(size) if self.device == "cuda" else {}
        return others | {"tensieve.copy through OpenCL": 2 * size / seconds}


class _Managed(ctypes.Structure):
    """DLPack's DLManagedTensorVersioned."""

    _fields_ = (
        ("header", ctypes.c_uint64 * 4),
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@cache
def _lasting(numbers: tuple[int, ...]) -> "ctypes.Array[ctypes.c_int64]":
    return (ctypes.c_int64 * len(numbers))(*numbers)


def _view(array: DeviceArray, like: Tensor) -> DeviceArray:
    """Lays `like` over the array's memory. The package itself makes only row-major arrays."""
    capsule = array.__dlpack__(stream=-1, max_version=(1, 0))
    tensor = _Managed.from_address(_capsule_address(capsule, b"dltensor_versioned"))
    tensor.ndim = like.ndim
    tensor.shape = ctypes.addressof(_lasting(tuple(like.shape)))
    tensor.strides = ctypes.addressof(_lasting(like.stride()))
    tensor.byte_offset = like.storage_offset() * like.itemsize
    return replace(array, shape=tuple(like.shape), _capsule=capsule)


@cache
def _staging(pinned: bool) -> Tensor:
    return torch.empty(STAGING_BYTES, dtype=torch.uint8, pin_memory=pinned)


def _transfer(flat: Tensor, array: DeviceArray, *, to_array: bool) -> None:
    """In pieces through one block of the host, as fresh pages would take longer than the copy."""
    staging = _staging(flat.is_cuda).view(flat.dtype)
    for piece in torch.split(flat, len(staging)):
        on_host, part = staging[: len(piece)], _view(array, piece)
        if to_array:
            tensieve.copy(on_host.copy_(piece), out=part)
        else:
            piece.copy_(tensieve.copy(part, out=on_host))


# A workload's rows share its tensors.
_uploaded = WeakTensorKeyDictionary()


class OnOpenCL(Tensieve):
    def adopt(self, tensor: Tensor) -> Any:
        if tensor not in _uploaded:
            length = tensor.untyped_storage().nbytes() // tensor.itemsize
            array = _array.empty((length,), str(tensor.dtype).removeprefix("torch."), *DL_DEVICE)
            _transfer(tensor.as_strided((length,), (1,), 0), array, to_array=True)
            _uploaded[tensor] = _view(array, tensor)
        return _uploaded[tensor]

    def to_torch(self, array: Any) -> Tensor:
        dtype = getattr(torch, array.dtype)
        flat = torch.empty(math.prod(array.shape), dtype=dtype, device=self.machine.device)
        _transfer(flat, tensieve.contiguous(array), to_array=False)
        return flat.view(array.shape)
