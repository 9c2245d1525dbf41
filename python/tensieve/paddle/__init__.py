"""Differentiable forms of the operations, with Paddle's signatures, casts and AMP rules.

They run in dynamic mode only. Each takes Paddle's `name` and, as Paddle does there, ignores it.
"""

from .. import _requirements

_requirements.require("paddle", "paddlepaddle", "3.3")

from . import _hooks  # noqa: E402
from ._linear import expand, index_add, index_select, masked_fill, masked_select  # noqa: E402
from ._softmax import log_softmax, target_log_prob  # noqa: E402

_hooks.relay_hooks()

__all__ = [
    "expand",
    "index_add",
    "index_select",
    "log_softmax",
    "masked_fill",
    "masked_select",
    "target_log_prob",
]
