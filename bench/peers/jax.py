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

from catalogue.entry import Form

from ..contestant import Contestant, forms_of
from ..inputs import Inputs
from ..machine import Machine

MODULES = {"jax": jax, "jnp": jnp}


class Jax(Contestant):
    package = "jax"
    forms = forms_of("jax")
    modules = MODULES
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

    def bind(self, form: Form, op: str, inputs: Inputs) -> Callable[[], Any]:
        if inputs.dtype != torch.float64:
            return super().bind(form, op, inputs)
        in_float64 = jax.enable_x64(True)  # or JAX would work on float32 copies, half as large
        call: Callable[[], Any] = in_float64(in_float64(super().bind)(form, op, inputs))
        return call

    def prepare(self, form: Form, arguments: list[Any]) -> Callable[[], Any]:
        static = [i for i, argument in enumerate(arguments) if not isinstance(argument, Array)]
        return partial(jax.jit(form, static_argnums=static), *arguments)

    def wait(self, result: Any) -> None:
        jax.block_until_ready(result)
