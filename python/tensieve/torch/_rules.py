"""Where PyTorch's rules for arguments differ from the library's.

A message holds the phrase by which PyTorch's tests, and programs, know that error.
"""

import math
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .._options import by_value
from ._errors import BadScalarError, BadTypeError, BadValueError
from ._modes import records
from ._overlap import refuse_self_overlap

Number: TypeAlias = bool | int | float | complex
_NUMBERS = (int, float, complex, torch.SymInt, torch.SymFloat, torch.SymBool)


def check_dim(name: str, dim: int, rank: int) -> None:
    """A 0-D tensor counts as having one dimension."""
    limit = rank or 1
    if not -limit <= dim < limit:
        raise IndexError(f"{name}: dim is {dim}, but must be in [{-limit}, {limit - 1}]")


def check_tensors(name: str, **arguments: object) -> None:
    """Each is a tensor or None."""
    for argument, each in arguments.items():
        if each is not None and not isinstance(each, Tensor):
            raise BadTypeError(f"{name}: {argument} is a {type(each).__name__}, not a tensor")


def check_storage(name: str, tensor: Tensor) -> None:
    """For a tensor that goes to one of PyTorch's own kernels, some of which would crash."""
    if torch.compiler.is_compiling() or type(tensor) not in (Tensor, torch.nn.Parameter):
        return
    try:
        is_freed = tensor.numel() > 0 and tensor.untyped_storage().nbytes() == 0
    except NotImplementedError:  # It is sparse, or inside a transform.
        return
    if is_freed:
        raise RuntimeError(f"{name}: the storage of a tensor has been freed")


def check_mask(name: str, mask: Tensor) -> None:
    if not isinstance(mask, Tensor) or mask.dtype is not torch.bool:
        found = mask.dtype if isinstance(mask, Tensor) else type(mask).__name__
        raise BadTypeError(f"{name} only supports boolean masks, but mask is {found}")


def _overflow(name: str, found: object, dtype: torch.dtype) -> BadScalarError:
    return BadScalarError(
        f"{name}: value cannot be converted to type {dtype} without overflow; it is {found}"
    )


def cast_number(name: str, number: Any, dtype: torch.dtype) -> Any:
    """PyTorch's conversions that the library would refuse. It still checks the range."""
    if type(number) in (int, float) and dtype.is_floating_point:
        return number
    if hasattr(number, "item"):  # A NumPy scalar, or a tensor on the host.
        number = number.item()
    if not isinstance(number, Number):
        raise BadTypeError(f"{name}: expected a number, but got {type(number).__name__}")
    if dtype is torch.bool:
        return bool(number)
    if dtype.is_complex:
        return number
    if number.imag != 0:
        raise _overflow(name, number, dtype)
    real = number.real
    if dtype.is_floating_point:
        return real
    if isinstance(real, float):
        return math.trunc(real) if math.isfinite(real) else real
    modulus = 1 << 8 * dtype.itemsize
    return real + modulus if not dtype.is_signed and -modulus < real < 0 else real


def split_value(name: str, value: Tensor | Number, input: Tensor) -> tuple[Tensor | None, Number]:
    """A value to fill with, as the two arguments of an operator: a tensor, or else a number."""
    if not isinstance(value, Tensor):
        if not (isinstance(value, _NUMBERS) or hasattr(value, "item")):
            raise BadTypeError(f"{name}: expected a number, but got {type(value).__name__}")
        return None, by_value(name, "value", value)
    if value.ndim != 0:
        raise BadValueError(
            f"{name} only supports a 0-dimensional value tensor, but got tensor with "
            f"{value.dim()} dimension(s)"
        )
    check_storage(name, value)
    if not value.is_cpu and value.device != input.device:
        raise BadValueError(
            f"{name}: value is on {value.device} and input on {input.device}; unless value is on "
            "the CPU, they have to be on same device"
        )
    if value.dtype == input.dtype or (value.is_cpu and not value.requires_grad):
        return value, 0
    if value.is_complex() and not input.is_complex():
        raise _overflow(name, value.dtype, input.dtype)
    return value.to(input.dtype), 0


def join_value(name: str, call: Any) -> None:
    """Gives a call's `value` and `number` the form that the library takes, with no wait."""
    x, value = call.x, call.value
    if value is None:
        call.number = cast_number(name, call.number, x.dtype)
    elif value.is_cpu and not (x.is_cpu and value.dtype == x.dtype):
        call.value, call.number = None, cast_number(name, value, x.dtype)


def check_out(name: str, out: Tensor, *inputs: object, apart: bool = False) -> None:
    """With `apart`, `out` may not be one of the inputs."""
    tensors = [each for each in (out, *inputs) if isinstance(each, Tensor)]
    if records(tensors):
        raise RuntimeError(f"{name}: out= records no gradient, but an argument requires one")
    refuse_self_overlap(out, name, "out")
    if apart and any(out is each for each in inputs):
        raise BadValueError(f"{name}: unsupported operation: out is also an input")


def deliver(name: str, result: Tensor, out: Tensor | None) -> Tensor:
    """`result`, or `out` resized and set to it."""
    if out is None:
        return result
    if out.dtype != result.dtype:
        raise BadTypeError(f"{name}: out is {out.dtype}, but must be {result.dtype}")
    if out.device != result.device:
        raise BadValueError(f"{name}: out is on {out.device}, but must be on {result.device}")
    check_storage(name, out)
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)
