"""The package's own arrays as a kind of tensor, with the strided views that they lack."""

import ctypes
import dataclasses
from pathlib import Path

import numpy as np
import pytest

import tensieve
from kinds import Kind, NumPy, span_of

EXAMPLE_PLUGIN = Path(tensieve.__file__).parents[2] / "lib/tensieve-example.so"
ON_THE_EXAMPLE = {
    "copy",
    "fill",
    "contiguous",
    "expand",
    "masked_fill",
    "index_select",
    "log_softmax",
}
CAPSULE_NAME = b"dltensor_versioned"

_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))


class Managed(ctypes.Structure):
    """DLPack's DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )

    @classmethod
    def copied_from(cls, capsule):
        return cls.from_buffer_copy(cls.from_address(_pointer_of(capsule, CAPSULE_NAME)))

    def as_capsule(self):
        """It owns nothing, so the structure and its memory must be kept alive."""
        return _new_capsule(ctypes.addressof(self), CAPSULE_NAME, None)


def places_of(flat, view):
    """(shape, strides, offset) of a NumPy view, in elements."""
    offset = view.ctypes.data - flat.ctypes.data if view.size else 0
    return view.shape, [stride // view.itemsize for stride in view.strides], offset // view.itemsize


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class View(tensieve.DeviceArray):
    """A part of the 1-D `flat`, with its handle and a byte offset."""

    flat: tensieve.DeviceArray
    places: tuple
    managed: Managed

    @classmethod
    def of(cls, flat, shape, strides, offset):
        flat = flat.flat if isinstance(flat, View) else flat
        managed = Managed.copied_from(flat._capsule)
        managed.ndim = len(shape)
        managed.shape = (ctypes.c_int64 * len(shape))(*shape)
        managed.strides = (ctypes.c_int64 * len(shape))(*strides)
        managed.byte_offset = offset * np.dtype(flat.dtype).itemsize
        fields = tuple(shape), flat.dtype, flat.device, flat._dl_device, managed.as_capsule()
        return cls(*fields, flat, (shape, strides, offset), managed)

    def __getitem__(self, key):
        flat = np.empty(self.flat.shape, self.dtype)
        key = key if isinstance(key, tuple) else (key,)
        part = NumPy().view(flat, *self.places)[key if ... in key else (*key, ...)]
        return View.of(self.flat, *places_of(flat, part))


class DeviceArrays(Kind):
    view = staticmethod(View.of)

    def __init__(self, device):
        self.device = device
        if device == "example:0" and device not in tensieve.devices() and EXAMPLE_PLUGIN.exists():
            tensieve.load_plugin(EXAMPLE_PLUGIN)
        if device not in tensieve.devices():
            pytest.skip(f"there is no {device} in this build or on this machine")

    def from_numpy(self, array):
        span, offset = span_of(array)
        flat = tensieve.to_device(span.view(array.dtype), self.device)
        strides = [stride // array.itemsize for stride in array.strides]
        return View.of(flat, array.shape, strides, offset // array.itemsize)

    def get(self, tensor):
        if isinstance(tensor, View):
            return NumPy().view(self.get(tensor.flat), *tensor.places)
        return tensieve.to_device(tensor, "cpu")

    def owns(self, tensor):
        return isinstance(tensor, tensieve.DeviceArray) and tensor.device == self.device

    def dtype(self, name):
        return name
