"""What `PyLayer` leaves to its user."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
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


def constant(key: Tensor | None) -> Tensor | None:
    """A mask or index that was cast from a recording tensor claims to want a gradient too."""
    return key.detach() if isinstance(key, Tensor) and not key.stop_gradient else key


@dataclass
class Ticket:
    """Held by a layer's `ctx` alone, so it lives for as long as the layer can run."""

    operation: str


def record(layer: Any, operation: str, *arguments: Any) -> Any:
    """`layer.apply(ticket, *arguments)`, whose `forward` passes the ticket to `save`.

    `Tensor.backward` frees a layer's `ctx` even with `retain_graph`, and the next pass would crash
    the process. A hook on any result runs before that.
    """
    ticket = Ticket(operation)
    results = layer.apply(ticket, *arguments)
    first = results if isinstance(results, Tensor) else results[0]
    first._register_grad_hook(partial(_refuse_if_freed, operation, weakref.ref(ticket)))
    return results


def _refuse_if_freed(operation: str, ticket: Callable[[], Ticket | None], _: Tensor) -> None:
    if ticket() is None:
        raise RuntimeError(
            f"{operation}: backward() has freed this call, as it does any PyLayer even with "
            "retain_graph=True; add up the losses first, or use paddle.grad"
        )


def save(ctx: Any, ticket: Ticket, *tensors: Tensor | None) -> None:
    """Unlike Paddle's operators, a `PyLayer` would not notice that a saved tensor has changed."""
    ctx.ticket = ticket
    ctx.save_for_backward(*tensors)
    ctx.versions = [
        (weakref.ref(tensor), tensor.inplace_version) for tensor in tensors if tensor is not None
    ]


def restore(ctx: Any) -> tuple[Any, ...]:
    saved: tuple[Any, ...] = ctx.saved_tensor()
    for reference, version in ctx.versions:
        # It is gone if a saved-tensor hook has put a copy in its place.
        if (tensor := reference()) is not None and tensor.inplace_version != version:
            raise RuntimeError(
                f"{ctx.ticket.operation}: a tensor that the gradient needs was modified in place"
            )
    return saved
