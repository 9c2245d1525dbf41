"""The array for a device that no framework serves."""

from dataclasses import dataclass, field
from typing import NoReturn

from . import _native


@dataclass(frozen=True, slots=True, eq=False)
class DeviceArray:
    """What `to_device` returns: a row-major array that every operation accepts and returns.

    `dtype` is a name such as `"float32"`, and `device` one such as `"cuda:0"`. Its work is queued
    on the device's default stream. A framework's `from_dlpack` shares its memory.
    """

    shape: tuple[int, ...]
    dtype: str
    device: str
    _dl_device: tuple[int, int] = field(repr=False)
    _capsule: object = field(repr=False)  # Owns the memory, and is never handed out.

    def __dlpack_device__(self) -> tuple[int, int]:
        """DLPack's device type, and the device's number."""
        return self._dl_device

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """A DLPack capsule. Waits for the device, unless `stream` is -1."""
        moves = dl_device is not None and tuple(dl_device) != self._dl_device
        if moves and copy is False:
            raise BufferError(f"the array is on {self.device}, and cannot move without a copy")
        shared = self._copy_to(dl_device or self._dl_device) if moves or copy else self
        if stream != -1:
            for device in {self.device, shared.device}:
                _native.synchronize(device)
        versioned = max_version is not None and max_version[0] >= 1
        return _native.share_capsule(shared._capsule, versioned, shared is not self)

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        # NumPy would otherwise wrap it in an array of one object.
        raise TypeError(f"the array is on {self.device}; fetch it with to_device(array, 'cpu')")

    def _copy_to(self, dl_device: tuple[int, int]) -> "DeviceArray":
        try:
            return _native.copy(self, out=empty(self.shape, self.dtype, *dl_device))
        except NotImplementedError as error:
            raise BufferError(*error.args) from None


def empty(shape: tuple[int, ...], dtype: str, device_type: int, device_id: int) -> DeviceArray:
    capsule, device = _native.allocate_capsule(shape, dtype, device_type, device_id)
    return DeviceArray(shape, dtype, device, (device_type, device_id), capsule)
