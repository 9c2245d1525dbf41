"""What the operators' kernels share: how one declines a call, and ATen's rules for axes."""

from collections.abc import Iterable

import torch
from torch import Tensor

# PyTorch has kernels for the other types only here and there, and its errors must stay.
_DTYPES = frozenset(
    [
        *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
        *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
        *(torch.complex64, torch.complex128),
    ]
)


class Declined(Exception):
    """The call is for PyTorch's kernel, for the reason given. Nothing was written."""


def require(condition: bool, reason: str) -> None:
    """Declines the call, with `reason`, unless `condition` holds."""
    if not condition:
        raise Declined(reason)


def require_dtype(x: Tensor) -> None:
    """Declines a type for which not every operator has a kernel in PyTorch."""
    if x.dtype not in _DTYPES:
        raise Declined(f"the type is {x.dtype}")


def require_unnamed(x: Tensor) -> None:
    """Declines a named tensor, in the versions of PyTorch that have them."""
    require(not any(getattr(x, "names", ())), "the tensor has named axes")


def require_apart(out: Tensor, arguments: Iterable[object]) -> None:
    """Declines an overlap, which the library would allow and PyTorch refuses."""
    for other in arguments:
        if isinstance(other, Tensor) and other.device == out.device:
            require(not _seen_to_overlap(out, other), "the output overlaps an input")


def _seen_to_overlap(a: Tensor, b: Tensor) -> bool:
    """Like PyTorch, this judges only dense tensors: two columns of one matrix may interleave."""
    is_dense = torch.ops.aten.is_non_overlapping_and_dense.default
    start = b.data_ptr() - a.data_ptr()
    return a is b or (-b.nbytes < start < a.nbytes and is_dense(a) and is_dense(b))


def at_least_1d(x: Tensor) -> Tensor:
    """ATen indexes a 0-D tensor as one of a single element."""
    return x if x.ndim else x.unsqueeze(0)


def index_vector(index: Tensor) -> Tensor:
    """The library takes more: it would read a mask of bytes as numbers, for one."""
    require(index.dtype in (torch.int32, torch.int64), "the index is neither int32 nor int64")
    require(index.ndim <= 1, "the index is not a vector")
    return at_least_1d(index)


def broadcast_index(x: Tensor, dim: int, index: Tensor) -> tuple[int, Tensor]:
    """The axis and the 1-D index of a gather or scatter whose index varies only along `dim`."""
    rank = x.ndim
    require(index.ndim == rank and -rank <= dim < rank, "the ranks or the axis do not agree")
    require(index.numel() > 0, "the index is empty")
    axis, shape, strides = dim % rank, index.shape, index.stride()
    for other in range(rank):
        if other != axis and shape[other] > 1 and strides[other] != 0:
            raise Declined("the index is not one vector that was expanded along the other axes")
    return axis, index_vector(index.as_strided((shape[axis],), (strides[axis],)))


def corner(x: Tensor, shape: torch.Size, whole_axis: int | None = None) -> Tensor:
    """The first `shape` of `x`, which is all that a gather or scatter with such an index uses."""
    require(x.ndim == len(shape), "the ranks do not agree")
    for axis, (extent, wanted) in enumerate(zip(x.shape, shape, strict=True)):
        if axis != whole_axis and extent != wanted:
            require(extent > wanted, "the index is larger than the tensor")
            x = x.narrow(axis, 0, wanted)
    return x
