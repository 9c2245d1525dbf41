"""The tensor kernels between the matrix products, for NumPy, PyTorch, Paddle and CuPy.

Each operation reads its tensors where they are, and returns the kind of its first one, on that
framework's current stream. It also takes `out=`, a tuple if there are several results. Nothing is
cast or moved silently, and no gradient is recorded.

On an accelerator a bad index, target or count is found late: it is raised by `synchronize`, or by
a later call. With TENSIEVE_SYNC=1 in the environment, each call waits and fails for itself.
"""

from . import _native
from ._array import DeviceArray
from ._devices import devices, kernels
from ._native import (
    aggregate,
    aggregate_grad,
    aggregate_weight_grad,
    contiguous,
    copy,
    expand,
    expand_grad,
    fill,
    get_num_threads,
    index_add,
    index_add_grad,
    index_dot,
    index_log_softmax,
    index_log_softmax_grad,
    index_plan,
    index_plan_from_offsets,
    index_select,
    index_select_grad,
    index_softmax,
    index_softmax_grad,
    load_plugin,
    log_softmax,
    log_softmax_grad,
    logsumexp,
    logsumexp_grad,
    masked_fill,
    masked_fill_grad,
    masked_scatter,
    masked_scatter_grad,
    masked_select,
    masked_select_grad,
    masked_select_padded,
    set_num_threads,
    softmax,
    softmax_grad,
    synchronize,
    target_log_prob,
    target_log_prob_grad,
    to_device,
)
from ._types import IndexPlan, LogProbs

__version__ = _native.version

__all__ = [
    "DeviceArray",
    "IndexPlan",
    "LogProbs",
    "aggregate",
    "aggregate_grad",
    "aggregate_weight_grad",
    "contiguous",
    "copy",
    "devices",
    "expand",
    "expand_grad",
    "fill",
    "get_num_threads",
    "index_add",
    "index_add_grad",
    "index_dot",
    "index_log_softmax",
    "index_log_softmax_grad",
    "index_plan",
    "index_plan_from_offsets",
    "index_select",
    "index_select_grad",
    "index_softmax",
    "index_softmax_grad",
    "kernels",
    "load_plugin",
    "log_softmax",
    "log_softmax_grad",
    "logsumexp",
    "logsumexp_grad",
    "masked_fill",
    "masked_fill_grad",
    "masked_scatter",
    "masked_scatter_grad",
    "masked_select",
    "masked_select_grad",
    "masked_select_padded",
    "set_num_threads",
    "softmax",
    "softmax_grad",
    "synchronize",
    "target_log_prob",
    "target_log_prob_grad",
    "to_device",
]
