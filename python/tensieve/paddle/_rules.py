"""What every public function needs."""

import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import paddle
from paddle import Tensor
from paddle.jit.marker import force_dynamic

# Importing it keeps Paddle's translator out of this package's frames.
from .._frameworks import paddle as _framework  # noqa: F401
from .._options import by_value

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


def check_optional_tensors(operation: str, **arguments: object) -> None:
    check_tensors(operation, **{name: each for name, each in arguments.items() if each is not None})


def check_axis(operation: str, axis: Any, rank: int) -> int:
    """The axis, counted from the front."""
    number = operator.index(by_value(operation, "axis", axis))
    if not -rank <= number < rank:
        raise ValueError(f"{operation}: axis is {number}; it must be in [{-rank}, {rank})")
    return number % rank


def refuse_gradient(operation: str, name: str, option: object) -> None:
    if isinstance(option, Tensor) and not option.stop_gradient and paddle.is_grad_enabled():
        raise RuntimeError(f"{operation}: {name} has no gradient; detach it")
