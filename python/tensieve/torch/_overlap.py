"""The library's conservative test of self-overlap, for the writes that are left to PyTorch.

PyTorch itself notices only a stride of 0.
"""

from typing import Any

from torch import Tensor

from ._dtensor import is_dtensor
from ._errors import BadValueError
from ._library import define


def _holds(condition: Any) -> bool:
    """False also if it concerns a size that depends on the data, which a compiler cannot know."""
    if isinstance(condition, bool):
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # Takes seconds to import.

    return guard_or_false(condition)


def _may_overlap_itself(x: Tensor) -> bool:
    """Does not sort the strides, since they may be symbolic."""
    axes = [(x.stride(dim), extent - 1) for dim, extent in enumerate(x.shape) if _holds(extent > 1)]
    for at, (stride, _) in enumerate(axes):
        others = axes[:at] + axes[at + 1 :]
        if _holds(stride <= sum(step * last for step, last in others if _holds(step <= stride))):
            return not _holds(x.numel() == 0)
    return False


def _check(x: Tensor, message: str) -> None:
    if _may_overlap_itself(x):
        raise BadValueError(message)


def _check_batch(info: object, in_dims: object, x: Tensor, message: str) -> tuple[None, None]:
    """The samples of a vmap can overlap each other."""
    return _CHECK(x, message), None


# An operator, since only a kernel sees the strides behind a tracer or a transform.
_CHECK = define("refuse_overlap(Tensor x, str message) -> ()", _check, _check, vmap=_check_batch)


def refuse_self_overlap(x: Tensor, name: str, argument: str, reason: str = "") -> None:
    local = x.to_local() if is_dtensor(x) else x
    _CHECK(local, f"{name}: unsupported operation: {argument} may overlap itself{reason}")
