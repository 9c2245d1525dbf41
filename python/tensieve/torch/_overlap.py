"""The library's conservative test of self-overlap, for the writes that are left to PyTorch.

PyTorch itself notices only a stride of 0.
"""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.func import debug_unwrap

_C: Any = torch._C


def _holds(condition: Any) -> bool:
    """False also if it concerns a size that depends on the data, which a compiler cannot know."""
    if not is_dynamo_compiling() and isinstance(condition, bool):
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # Takes seconds to import.

    return guard_or_false(condition)


def _untraced(x: Tensor) -> bool:
    """To jit.trace, sizes are tensors."""
    trace = _C._get_tracing_state()
    _C._set_tracing_state(None)
    try:
        return may_overlap_itself(x)
    finally:
        _C._set_tracing_state(trace)


def may_overlap_itself(x: Tensor) -> bool:
    """Does not sort the strides, since they may be symbolic."""
    if not is_dynamo_compiling():
        if _C._is_tracing():
            return _untraced(x)
        x = debug_unwrap(x)  # The samples of a vmap can overlap each other.
    axes = [(x.stride(dim), extent - 1) for dim, extent in enumerate(x.shape) if _holds(extent > 1)]
    for at, (stride, _) in enumerate(axes):
        others = axes[:at] + axes[at + 1 :]
        if _holds(stride <= sum(step * last for step, last in others if _holds(step <= stride))):
            return not _holds(x.numel() == 0)
    return False
