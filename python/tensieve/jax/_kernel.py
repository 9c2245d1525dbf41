"""A JAX primitive for each operation of the XLA handler.

Gradients are primitives too, and a linear one transposes into its partner, so that derivatives of
any order come back to the library. Any operand or result may be None, which a primitive cannot
express: this module takes the gaps out on the way to JAX, and puts them back for each rule.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .. import _native
from ._sharding import result_type, vary_alike

Shape: TypeAlias = tuple[int, ...]
# Arrays or None. In `Kernel.transpose`, the operands that want a cotangent are `Spec`s.
Arrays: TypeAlias = Sequence[Any]
BatchAxes: TypeAlias = Sequence[int | None]

_HANDLERS = dict(zip(("cpu", "CUDA"), _native.xla_handlers(), strict=True))
_MAX_RANK = 32


class Spec(NamedTuple):
    shape: Shape
    dtype: Any


@dataclass(frozen=True)
class Options:
    """All but `in_place` are the attributes that python/xla/call.h describes."""

    batch_rank: int = 0
    axis: int = 0
    negative: int = 0
    alpha: float | None = None
    ignore_index: int | None = None
    in_place: bool = False  # The first result takes the first operand's buffer.


@dataclass(frozen=True)
class Call:
    """What is static in a call."""

    has_operand: tuple[bool, ...]
    results: tuple[Spec | None, ...]
    options: Options

    @property
    def has_result(self) -> tuple[bool, ...]:
        return _presence(self.results)


def _presence(items: Iterable[object]) -> tuple[bool, ...]:
    return tuple(item is not None for item in items)


def _without_gaps(items: Iterable[Any], present: Iterable[bool]) -> list[Any]:
    return [item for item, keep in zip(items, present, strict=True) if keep]


def _with_gaps(items: Iterable[Any], present: Iterable[bool]) -> list[Any]:
    remaining = iter(items)
    return [next(remaining) if keep else None for keep in present]


def _zeros_as_none(tangents: Iterable[Any]) -> list[Any]:
    return [None if isinstance(tangent, ad.Zero) else tangent for tangent in tangents]


def _attributes(call: Call) -> dict[str, np.generic]:
    def gaps(present: Sequence[bool]) -> int:
        return sum(1 << slot for slot, there in enumerate(present) if not there)

    numbers = vars(call.options) | {
        "absent_operands": gaps(call.has_operand),
        "absent_results": gaps(call.has_result),
    }
    return {
        name: np.float64(number) if isinstance(number, float) else np.int64(number)
        for name, number in numbers.items()
        if number is not None and name != "in_place"
    }


class Kernel:
    """A subclass gives the rules `jvp` and, if it is linear in some operands, `transpose`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._primitive = primitive = Primitive(f"tensieve_{name}")
        primitive.multiple_results = True
        primitive.def_impl(jax.jit(self._run, static_argnames="call"))
        primitive.def_abstract_eval(self._result_types)
        ad.primitive_jvps[primitive] = self._jvp
        ad.primitive_transposes[primitive] = self._transpose
        batching.primitive_batchers[primitive] = self._batch
        for platform, handler in _HANDLERS.items():
            jax.ffi.register_ffi_target(primitive.name, handler, platform)
            mlir.register_lowering(primitive, mlir.lower_fun(self._run), platform.lower())

    def __call__(
        self, operands: Arrays, results: Sequence[Spec | None], options: Options
    ) -> list[Any]:
        call = Call(_presence(operands), tuple(results), options)
        arrays = vary_alike(_without_gaps(operands, call.has_operand))
        return _with_gaps(self._primitive.bind(*arrays, call=call), call.has_result)

    def run(self, operands: Arrays, call: Call) -> Arrays:
        """The custom call."""
        arrays = _without_gaps(operands, call.has_operand)
        specs = _without_gaps(call.results, call.has_result)
        first = operands[0]
        in_place = call.options.in_place and first is not None and spec_of(first) == specs[0]
        results = jax.ffi.ffi_call(
            self._primitive.name, specs, input_output_aliases={0: 0} if in_place else None
        )(*arrays, operation=self.name, **_attributes(call))
        return _with_gaps(results, call.has_result)

    def jvp(self, operands: Arrays, tangents: Arrays, results: Arrays, call: Call) -> Arrays:
        """The results' tangents. None stands for zero, here and in `transpose`."""
        raise NotImplementedError(f"{self.name} has no derivative")

    def transpose(self, operands: Arrays, cotangents: Arrays, call: Call) -> Arrays:
        """The operands' cotangents, which may still have the axes that they were broadcast on."""
        raise NotImplementedError(f"{self.name} cannot be transposed")

    def batch(self, operands: Arrays, axes: BatchAxes, size: int, call: Call) -> tuple[Arrays, int]:
        """The results, and their batch axis. By default that is one more axis of each tensor."""
        options = replace(call.options, axis=call.options.axis + 1)
        return self(batch_first(operands, axes), batched_specs(call, size), options), 0

    def _run(self, *arrays: Any, call: Call) -> list[Any]:
        return _without_gaps(self.run(_with_gaps(arrays, call.has_operand), call), call.has_result)

    def _result_types(self, *types: Any, call: Call) -> list[Any]:
        specs = _without_gaps(call.results, call.has_result)
        rank = max(len(array.shape) for array in (*types, *specs)) - call.options.batch_rank
        if rank > _MAX_RANK:
            raise ValueError(f"{self.name}: the rank is {rank}, but at most {_MAX_RANK} is allowed")
        return [result_type(self.name, types, *spec) for spec in specs]

    def _jvp(self, arrays: Arrays, tangents: Arrays, *, call: Call) -> tuple[Arrays, Arrays]:
        results = self._primitive.bind(*arrays, call=call)
        found = self.jvp(
            _with_gaps(arrays, call.has_operand),
            _with_gaps(_zeros_as_none(tangents), call.has_operand),
            _with_gaps(results, call.has_result),
            call,
        )
        return results, [
            ad.Zero(jax.typeof(result).to_tangent_aval()) if tangent is None else tangent
            for result, tangent in zip(results, _without_gaps(found, call.has_result), strict=True)
        ]

    def _transpose(self, cotangents: Arrays, *arrays: Any, call: Call) -> list[Any]:
        cotangents = _zeros_as_none(cotangents)
        if not any(_presence(cotangents)):
            return [None] * len(arrays)
        operands = [spec_of(each.aval) if ad.is_undefined_primal(each) else each for each in arrays]
        found = self.transpose(
            _with_gaps(operands, call.has_operand), _with_gaps(cotangents, call.has_result), call
        )
        return [
            _sum_to(cotangent, operand.shape) if isinstance(operand, Spec) else None
            for operand, cotangent in zip(
                operands, _without_gaps(found, call.has_operand), strict=True
            )
        ]

    def _batch(self, arrays: Arrays, axes: BatchAxes, *, call: Call) -> tuple[Arrays, list[int]]:
        size = next(a.shape[axis] for a, axis in zip(arrays, axes, strict=True) if axis is not None)
        results, axis = self.batch(
            _with_gaps(arrays, call.has_operand), _with_gaps(axes, call.has_operand), size, call
        )
        results = _without_gaps(results, call.has_result)
        return results, [axis] * len(results)


def _sum_to(cotangent: Any, shape: Shape) -> Any:
    if cotangent is None or cotangent.shape == shape:
        return cotangent
    shared = tuple(axis for axis, extent in enumerate(shape) if extent == 1)
    return cotangent.sum(shared, keepdims=True)


def spec_of(array: Any) -> Spec:
    return Spec(array.shape, array.dtype)


def broadcast_zero(rank: int, dtype: Any) -> jax.Array:
    """Stands for zeros of any shape, where the handler stretches an operand."""
    return jnp.zeros((1,) * rank, dtype)


def batch_at(position: int, array: Any, axis: int | None) -> Any:
    """`array` with its batch axis at `position`; a new axis of extent 1 if it has none."""
    if array is None:
        return None
    return jnp.expand_dims(array, position) if axis is None else jnp.moveaxis(array, axis, position)


def batch_first(operands: Arrays, axes: BatchAxes) -> list[Any]:
    return list(map(partial(batch_at, 0), operands, axes))


def batched_specs(call: Call, size: int) -> list[Spec | None]:
    return [spec and Spec((size, *spec.shape), spec.dtype) for spec in call.results]


def jvp_of(formula: Callable[..., Arrays], operands: Arrays, tangents: Arrays) -> Arrays:
    """The tangents of `formula(*operands)`, as JAX derives them."""
    varied = _presence(tangents)

    def of_varied(*arrays: jax.Array) -> Arrays:
        pairs = zip(_with_gaps(arrays, varied), operands, strict=True)
        return formula(*(fixed if array is None else array for array, fixed in pairs))

    found: Arrays = jax.jvp(
        of_varied, _without_gaps(operands, varied), _without_gaps(tangents, varied)
    )[1]
    return found
