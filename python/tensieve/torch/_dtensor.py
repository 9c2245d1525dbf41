"""From DTensors to this process's plain tensors."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard, TypeVar, cast

from torch import Tensor

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup
    from torch.distributed.tensor import DTensor

_Value = TypeVar("_Value")


def is_dtensor(value: object) -> TypeGuard[DTensor]:
    # Importing the module takes a second, and without it there can be no DTensor.
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)


def call_replicated(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """Gathers each DTensor whole, and gives results that are replicated on the same mesh."""
    first = next(each for each in arguments if is_dtensor(each))
    results = function(*(each.full_tensor() if is_dtensor(each) else each for each in arguments))

    def replicated(result: Tensor | None) -> Tensor | None:
        return None if result is None else type(first).from_local(result, first.device_mesh)

    return tuple(map(replicated, results)) if isinstance(results, tuple) else replicated(results)


def local_shard(logits: DTensor) -> tuple[Tensor, ProcessGroup, int]:
    """The local columns, still differentiable, who has the others, and the first one's number."""
    split = [(axis, how) for axis, how in enumerate(logits.placements) if not how.is_replicate()]
    if len(split) != 1 or not (split[0][1].is_shard(logits.dim() - 1) or split[0][1].is_shard(-1)):
        raise ValueError(
            f"target_log_prob: logits has the placements {logits.placements}; one must shard its "
            "last axis, and any others must replicate"
        )
    mesh, axis = logits.device_mesh, split[0][0]
    vocabulary = logits.shape[-1]
    chunk = -(-vocabulary // mesh.size(axis))
    start = min(mesh.get_local_rank(axis) * chunk, vocabulary)
    local = logits.to_local()
    if local.shape[-1] != min(chunk, vocabulary - start):
        raise ValueError(
            f"target_log_prob: the local logits have {local.shape[-1]} columns, which is not how "
            f"a DTensor splits {vocabulary}; pass them with group and vocab_start"
        )
    return local, mesh.get_group(axis), start


def whole(value: _Value) -> _Value:
    """A replicated DTensor's plain tensor; any other kind of value itself."""
    if not is_dtensor(value):
        return value
    if not all(how.is_replicate() for how in value.placements):
        raise ValueError(
            f"target_log_prob: a DTensor has the placements {value.placements}; beside the logits "
            "and a mask split like them, it must be replicated"
        )
    return cast("_Value", value.to_local())


def local_mask(mask: Tensor, logits: DTensor, start: int, width: int) -> Tensor:
    """This process's columns of a mask over the whole vocabulary."""
    if is_dtensor(mask) and (mask.placements, mask.shape) == (logits.placements, logits.shape):
        return mask.to_local()
    mask = whole(mask)
    if mask.dim() == 0 or mask.shape[-1] == 1:
        return mask
    if mask.shape[-1] != logits.shape[-1]:
        raise ValueError(
            f"target_log_prob: mask has shape {tuple(mask.shape)}; "
            f"it must broadcast to {tuple(logits.shape)}"
        )
    return mask.narrow(-1, start, width)
