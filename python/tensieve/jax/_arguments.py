"""JAX's rules for arguments. What shapes and types can tell is refused while tracing."""

import operator
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from .._devices import kernels
from .._ops import Shape

_Function = TypeVar("_Function", bound=Callable[..., Any])


def check_integers_fit(operation: str, *arguments: object) -> None:
    """Without its 64-bit mode, JAX would silently drop the high bits of NumPy's integers."""
    for each in arguments:
        if isinstance(each, (np.ndarray, np.integer)) and each.dtype.kind in "iu" and each.size:
            limits = np.iinfo(jax.dtypes.canonicalize_dtype(each.dtype))
            if limits.dtype != each.dtype and (each.min() < limits.min or each.max() > limits.max):
                raise ValueError(
                    f"{operation}: an array's values do not fit {limits.dtype}; set jax_enable_x64"
                )


def compiled(*static: str) -> Callable[[_Function], _Function]:
    """`jax.jit`, so that the reshapes around an eager call copy nothing."""

    def decorate(function: _Function) -> _Function:
        jitted = jax.jit(function, static_argnames=static, inline=True)

        @wraps(function)
        def checked(*arguments: Any, **options: Any) -> Any:
            check_integers_fit(function.__name__.lstrip("_"), *arguments, *options.values())
            return jitted(*arguments, **options)

        return cast(_Function, checked)

    return decorate


@cache
def _types_of(kernel: str) -> list[str]:
    return kernels("cpu")[kernel]


def check_type(operation: str, name: str, dtype: Any, kernel: str) -> None:
    if str(dtype) not in _types_of(kernel):
        allowed = ", ".join(_types_of(kernel))
        raise TypeError(f"{operation}: {name} has type {dtype}; it must be one of {allowed}")


def as_floats(operation: str, name: str, array: ArrayLike) -> jax.Array:
    """Integers become the default float, as in `jax.nn`."""
    dtype = jnp.result_type(array, float)
    check_type(operation, name, dtype, "log_softmax")
    return jnp.asarray(array, dtype)


def as_mask(mask: ArrayLike) -> jax.Array:
    mask = jnp.asarray(mask)
    return mask if mask.dtype in (jnp.bool_, jnp.int8, jnp.uint8) else mask != 0


def as_indices(operation: str, name: str, indices: ArrayLike) -> jax.Array:
    """Any integers, as int32 or int64."""
    indices = jnp.asarray(indices)
    if not jnp.issubdtype(indices.dtype, jnp.integer):
        raise TypeError(f"{operation}: {name} has type {indices.dtype}; it must hold integers")
    if indices.dtype not in (jnp.uint32, jnp.uint64):
        return indices if indices.dtype == jnp.int64 else indices.astype(jnp.int32)
    # A huge index must stay out of range, and not wrap to one that counts from the end.
    signed = jnp.result_type(int)
    largest = min(jnp.iinfo(signed).max, jnp.iinfo(indices.dtype).max)
    return jnp.minimum(indices, indices.dtype.type(largest)).astype(signed)


def as_update(operation: str, x: jax.Array, source: ArrayLike) -> jax.Array:
    """`source` in the type of `x`, if promotion leads there, as `x.at[...]` asks."""
    if jnp.result_type(x.dtype, source) != x.dtype:
        raise TypeError(
            f"{operation}: source has type {jnp.result_type(source)}, which does not promote to "
            f"that of x, {x.dtype}; cast one of them"
        )
    return jnp.asarray(source).astype(x.dtype)


def as_axis(operation: str, axis: int, rank: int) -> int:
    if not hasattr(axis, "__index__"):
        raise TypeError(f"{operation}: axis is {axis!r}; it must be one integer")
    if not -rank <= operator.index(axis) < rank:
        raise ValueError(f"{operation}: axis is {axis}; it must be in [{-rank}, {rank})")
    return operator.index(axis) % rank


def aligned(operation: str, name: str, array: jax.Array, shape: Shape) -> jax.Array:
    """`array`, which must broadcast to `shape`, with that rank but still its own size."""
    extents = (1,) * (len(shape) - array.ndim) + array.shape
    if len(extents) > len(shape) or any(
        extent not in (1, whole) for extent, whole in zip(extents, shape, strict=True)
    ):
        raise ValueError(
            f"{operation}: {name} has shape {array.shape}, which does not broadcast to {shape}"
        )
    return array.reshape(extents)


def broadcast_together(operation: str, **arrays: jax.Array) -> tuple[Shape, list[jax.Array]]:
    """The common shape, and each array `aligned` to it."""
    try:
        shape = jnp.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"{operation}: the shapes do not broadcast: {shapes}") from None
    return shape, [aligned(operation, name, array, shape) for name, array in arrays.items()]
