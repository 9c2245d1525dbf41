"""The operations for JAX, as XLA custom calls on the CPU and on CUDA.

They work under `jit`, `vmap`, `shard_map` and derivatives of any order, forward and reverse.

A bad index, target or count is a `jax.errors.JaxRuntimeError`. On CUDA it is found late, and is
raised by a later operation or by `tensieve.synchronize()`.
"""

from .. import _requirements

_requirements.require("jax", "jax", "0.8.2")

from ._index import index_add, index_plan, index_select  # noqa: E402
from ._log_prob import target_log_prob  # noqa: E402
from ._mask import masked_fill, masked_scatter, masked_select_padded  # noqa: E402
from ._softmax import log_softmax, logsumexp, softmax  # noqa: E402

__all__ = [
    "index_add",
    "index_plan",
    "index_select",
    "log_softmax",
    "logsumexp",
    "masked_fill",
    "masked_scatter",
    "masked_select_padded",
    "softmax",
    "target_log_prob",
]
