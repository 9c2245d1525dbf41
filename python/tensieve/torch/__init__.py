"""Differentiable forms of the operations, for PyTorch."""

from .._requirements import require

require("torch", "PyTorch", "2.11")

from ._accelerate import accelerate  # noqa: E402
from ._log_prob import cross_entropy, target_log_prob  # noqa: E402

__all__ = ["accelerate", "cross_entropy", "target_log_prob"]
