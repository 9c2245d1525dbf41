"""PyTorch's tensors."""

from collections import deque
from threading import Lock
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from . import Framework, Shape
from . import torch_compat as compat

_unpack_dual: Any = forward_ad.unpack_dual


class OutOfMemoryError(MemoryError, torch.cuda.OutOfMemoryError):
    """Both what Tensieve promises, and what PyTorch programs catch to try a smaller batch."""


def _dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def _empty(
    like: torch.Tensor, shape: Shape, dtype: str | None, _device_type: int, _device: int
) -> Any:
    try:
        return like.new_empty(size=shape, dtype=getattr(torch, dtype) if dtype else None)
    except RuntimeError as error:
        if isinstance(error, torch.cuda.OutOfMemoryError) or "allocate memory" in str(error):
            raise OutOfMemoryError(*error.args) from None
        raise


def _stream(device: int) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream)


def _refuse_recording(tensor: torch.Tensor) -> None:
    """An operator's kernel runs below autograd, which has recorded the operator already."""
    if tensor.requires_grad and torch.is_grad_enabled() and not compat.is_below_autograd():
        raise RuntimeError(
            "the tensor is recording a gradient, which would be lost; use tensieve.torch, "
            "torch.no_grad() or detach()"
        )
    forward_mode = compat.in_forward_mode() and not compat.is_below_autograd()
    if forward_mode and _unpack_dual(tensor).tangent is not None:
        raise RuntimeError("the tensor is recording a forward gradient, which would be lost")


def _vet(tensor: torch.Tensor, written: bool, span: int) -> torch.Tensor:
    offset = tensor.storage_offset() * tensor.itemsize
    if span and (held := tensor.untyped_storage().nbytes()) < offset + span:
        raise RuntimeError(
            f"the tensor needs {offset + span} bytes of storage, but that has been freed or "
            f"resized to {held}"
        )
    if span and offset and tensor.data_ptr() == offset:
        raise TypeError("the tensor is a view of one that has no memory")
    _refuse_recording(tensor)
    if not (tensor.is_conj() or tensor.is_neg()):
        return tensor
    if written:
        raise ValueError("a lazily conjugated or negated view cannot be written")
    return tensor.resolve_conj().resolve_neg()


def _before_call() -> int:
    if (compat.is_making_fx() or compat.is_jit_tracing()) and not compat.is_below_autograd():
        raise RuntimeError(
            "a tracer would keep the result of a plain Tensieve call as a constant; use "
            "tensieve.torch, or make the call beforehand"
        )
    return torch.get_num_threads()


def as_int64(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dtype != torch.uint64:
        return tensor.long()
    signed = tensor.view(torch.int64)
    return signed.masked_fill(signed < 0, 2**63 - 1)


_transfers: deque[tuple[Any, torch.Tensor]] = deque()
_transfers_lock = Lock()


def _keep_alive(host: object, other: torch.Tensor) -> None:
    """PyTorch does not know of our transfer, and would hand out the pinned block again."""
    if not isinstance(host, torch.Tensor) or not host.is_pinned():
        return
    if torch.cuda.is_current_stream_capturing():  # A graph's owner keeps its tensors alive.
        return
    with _transfers_lock:
        while _transfers and _transfers[0][0].query():
            _transfers.popleft()
        stream: Any = torch.cuda.current_stream(other.device)
        _transfers.append((stream.record_event(), host))


def describe(kind: type[torch.Tensor]) -> Framework:
    # Such a tensor's address, if it has one, says nothing of its values.
    if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(f"a {kind.__name__} overrides __torch_dispatch__; pass a plain tensor")
    return Framework(
        export=to_dlpack,
        exchange=getattr(kind, "__dlpack_c_exchange_api__", None),
        dtype_name=_dtype_name,
        empty=_empty,
        stream=_stream,
        vet=_vet,
        before_call=_before_call,
        mark_written=torch.autograd.graph.increment_version,
        keep_alive=_keep_alive,
        as_int64=as_int64,
    )
