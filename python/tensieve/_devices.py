"""What there is to run on."""

import atexit
import warnings

from . import _native


def devices() -> list[str]:
    """The names of the devices that are present, such as `["cpu", "cuda:0"]`."""
    return [name for name, _ in _native.device_descriptions()]


def kernels(device: str) -> dict[str, list[str]]:
    """The kernels that operations are built from, each with the types that `device` has it for."""
    return dict(_native.kernel_types(device))


@atexit.register
def _warn_of_late_error() -> None:
    try:
        _native.synchronize()
    except (IndexError, ValueError, RuntimeError) as error:
        warnings.warn(f"an error was never raised: {error}", RuntimeWarning, stacklevel=1)
