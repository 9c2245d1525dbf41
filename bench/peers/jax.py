"""JAX, with each form compiled by XLA. Its indices are 32-bit, as by default."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax import Array
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from ..contestant import Contestant, Forms, Staged
from ..inputs import Form
from ..machine import Machine
from ..workloads import Shape, summed_axes

UNCHECKED = "promise_in_bounds"


def _summed(terms: Array, shape: Shape) -> Array:
    return terms.sum(summed_axes(terms.shape, shape)).reshape(shape)


def _as_rows(x: Array, mask: Array) -> Array:
    """One row for each element of the mask."""
    return x.reshape(mask.size, -1)


@Staged
def _select(x: Array, mask: Array) -> Callable[[], Array]:
    def rows(x: Array, mask: Array, size: int) -> Array:
        return _as_rows(x, mask)[jnp.flatnonzero(mask, size=size)].ravel()

    take, count = jax.jit(rows, static_argnums=2), jax.jit(jnp.count_nonzero)
    return lambda: take(x, mask, int(count(mask)))


def _put(x: Array, mask: Array, packed: Array) -> Array:
    rows = _as_rows(x, mask)
    spread = packed.reshape(-1, rows.shape[1])[mask.ravel().cumsum() - 1]
    return jnp.where(mask.reshape(-1, 1), spread, rows).reshape(x.shape)


def _at(x: Array, index: Array, axis: int) -> Any:
    return x.at[(slice(None),) * axis + (index,)]


def _log_softmax_grad(y: Array, grad: Array, axis: int) -> Array:
    total = grad.sum(axis, keepdims=True, dtype=jnp.float32)
    return (grad - jnp.exp(y.astype(jnp.float32)) * total).astype(y.dtype)


def _logits(x: Array, left_out: Array | None) -> Array:
    return (x if left_out is None else jnp.where(left_out, -jnp.inf, x)).astype(jnp.float32)


def _log_prob(x: Array, target: Array, left_out: Array | None, entropy: bool) -> list[Array]:
    logits = _logits(x, left_out)
    log_total = jax.nn.logsumexp(logits, -1, keepdims=True)
    log_prob = (jnp.take_along_axis(x, target[..., None], -1) - log_total)[..., 0]
    y = logits - log_total
    return [log_prob, -(jnp.exp(y) * y).sum(-1)] if entropy else [log_prob]


def _log_prob_grad(
    x: Array,
    target: Array,
    stats: Array,
    left_out: Array | None,
    row_grad: Array,
    entropy_grad: Array | None,
) -> Array:
    maximum, total, moment = jnp.split(stats, 3, -1)
    z = _logits(x, left_out) - maximum
    p = jnp.exp(z) / total
    grad = row_grad[..., None] * (jax.nn.one_hot(target, x.shape[-1]) - p)
    if entropy_grad is not None:
        grad -= entropy_grad[..., None] * p * (z - moment / total)
    return grad.astype(x.dtype)


FORMS: Forms = {
    "contiguous": [lambda x, permute: x.transpose(permute)],
    "expand": [lambda x, shape: jnp.broadcast_to(x, shape)],
    "expand_grad": [lambda grad, x_shape: _summed(grad, x_shape)],
    "masked_fill": [lambda x, mask, value: jnp.where(mask, value, x)],
    "masked_fill_grad": [
        lambda grad, mask, x_shape, value_shape: (
            _summed(jnp.where(mask, 0, grad), x_shape),
            _summed(jnp.where(mask, grad, 0), value_shape),
        )
    ],
    "masked_select": [_select],
    "masked_select_grad": [
        lambda packed, mask, shape: _put(jnp.zeros(shape, packed.dtype), mask, packed)
    ],
    "masked_scatter": [_put],
    "index_select": [lambda x, index, axis: _at(x, index, axis).get(mode=UNCHECKED)],
    "index_add": [lambda x, index, source, axis: _at(x, index, axis).add(source, mode=UNCHECKED)],
    "log_softmax": [
        lambda x, axis: jax.nn.log_softmax(x.astype(jnp.float32), axis).astype(x.dtype)
    ],
    "log_softmax_grad": [_log_softmax_grad],
    "target_log_prob": [_log_prob],
    "target_log_prob_grad": [_log_prob_grad],
}


class Jax(Contestant):
    package = "jax"
    forms = FORMS
    compiles = True

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        # JAX would otherwise take most of the GPU's memory from the others.
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        # On the CPU queued calls would each hold an output, and could not reuse the heap.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        self.device = jax.devices(machine.device)[0]

    def adopt(self, tensor: Tensor) -> Array:
        aligned = tensor.to(torch.int32 if tensor.dtype == torch.int64 else tensor.dtype, copy=True)
        self.machine.wait()
        return jnp.from_dlpack(aligned, device=self.device)

    def to_torch(self, array: Array) -> Tensor:
        return from_dlpack(array)

    def prepare(self, form: Form, arguments: list[Any]) -> Callable[[], Any]:
        static = [i for i, argument in enumerate(arguments) if not isinstance(argument, Array)]
        return partial(jax.jit(form, static_argnums=static), *arguments)

    def wait(self, result: Any) -> None:
        jax.block_until_ready(result)
