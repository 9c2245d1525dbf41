"""What JAX's types say of devices. A custom call is never partitioned, except by `shard_map`."""

from collections.abc import Sequence
from typing import Any

import jax


def _varying_axes(array: jax.Array) -> frozenset[str]:
    kind: Any = jax.typeof(array)
    # JAX 0.10 replaced `vma`.
    manual = getattr(kind, "manual_axis_type", None)
    return frozenset(kind.vma if manual is None else manual.varying)


def vary_alike(arrays: Sequence[jax.Array]) -> list[jax.Array]:
    """Under `shard_map`, makes each array vary over every mesh axis that any of them does.

    The cotangent of an operand that the devices share is then summed over them.
    """
    varying = [_varying_axes(array) for array in arrays]
    union = frozenset[str]().union(*varying)
    pcast: Any = jax.lax.pcast
    return [
        array if axes == union else pcast(array, tuple(sorted(union - axes)), to="varying")
        for array, axes in zip(arrays, varying, strict=True)
    ]


def result_type(name: str, operands: Sequence[Any], shape: tuple[int, ...], dtype: Any) -> Any:
    """The abstract value of a result, on the mesh of the operands."""
    for operand in operands:
        if any(axis is not None for axis in operand.sharding.spec):
            raise NotImplementedError(
                f"{name}: an operand, {operand}, is sharded over an explicit mesh axis; "
                "make the call inside jax.shard_map"
            )
    model = next((each for each in operands if not each.sharding.mesh.empty), operands[0])
    replicated = model.sharding.update(spec=jax.P(*[None] * len(shape)))
    return model.update(shape=shape, dtype=dtype, weak_type=False, sharding=replicated)
