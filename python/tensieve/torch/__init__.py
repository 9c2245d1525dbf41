"""Differentiable forms of the operations, for PyTorch."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError("tensieve.torch needs PyTorch: pip install 'tensieve[torch]'") from error

from ._log_prob import cross_entropy, target_log_prob

__all__ = ["cross_entropy", "target_log_prob"]
