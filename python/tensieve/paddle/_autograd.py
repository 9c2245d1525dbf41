"""What `PyLayer` leaves to its user."""

import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

import paddle
from paddle import Tensor
from paddle.jit.marker import force_dynamic

# Importing it keeps Paddle's translator out of this package's frames.
from .._frameworks import paddle as _framework  # noqa: F401

_Function = TypeVar("_Function", bound=Callable[..., Any])


def dynamic(function: _Function) -> _Function:
    """Makes `paddle.jit.to_static` end its graph at a call, rather than trace into it."""
    return cast(_Function, force_dynamic(function))


def check_tensors(operation: str, **arguments: object) -> None:
    if not paddle.in_dynamic_mode():
        raise NotImplementedError(
            f"{operation}: tensieve.paddle runs in dynamic mode only, not in a static graph"
        )
    for name, argument in arguments.items():
        if not isinstance(argument, Tensor):
            found = type(argument).__name__
            raise TypeError(f"{operation}: {name} has type {found}; it must be a paddle.Tensor")


def is_recording(*tensors: Tensor) -> bool:
    return paddle.is_grad_enabled() and not all(tensor.stop_gradient for tensor in tensors)


def save(ctx: Any, *tensors: Tensor | None) -> None:
    """Unlike Paddle's operators, a `PyLayer` would not notice that a saved tensor has changed."""
    ctx.save_for_backward(*tensors)
    ctx.versions = [
        (weakref.ref(tensor), tensor.inplace_version) for tensor in tensors if tensor is not None
    ]


def restore(ctx: Any, operation: str) -> tuple[Any, ...]:
    saved: tuple[Any, ...] = ctx.saved_tensor()
    for reference, version in ctx.versions:
        # It is gone if a saved-tensor hook has put a copy in its place.
        if (tensor := reference()) is not None and tensor.inplace_version != version:
            raise RuntimeError(
                f"{operation}: a tensor that the gradient needs has been modified in place"
            )
    return saved
