"""What PyTorch is doing around a call."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function

from .._frameworks import torch_compat as compat


def is_transformed() -> bool:
    """By jit.trace, torch.func or forward mode."""
    return compat.in_function_transform() or compat.in_forward_mode() or compat.is_jit_tracing()


def is_watched(arguments: Sequence[Any]) -> bool:
    """Whether a compiler, tracer, mode, transform or subclass must see the call."""
    return (
        is_dynamo_compiling()
        or has_torch_function(arguments)
        or compat.count_dispatch_modes() > 0
        or is_transformed()
    )


def records(sources: Sequence[torch.Tensor | None]) -> bool:
    """Whether autograd records a call on these. In inference mode even `enable_grad` does not."""
    for source in sources:
        if source is not None and source.requires_grad:
            is_enabled = torch.is_grad_enabled()
            return is_enabled and (is_dynamo_compiling() or not torch.is_inference_mode_enabled())
    return False
