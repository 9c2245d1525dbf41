"""PyTorch's tensors."""

from collections import deque
from threading import Lock
from typing import Any

import torch
from torch.autograd import forward_ad

from . import Framework, Shape, Shortcut, Sign

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_AUTOGRAD = torch.DispatchKey.AutogradFunctionality

_unpack_dual: Any = forward_ad.unpack_dual


class OutOfMemoryError(MemoryError, torch.cuda.OutOfMemoryError):
    """Both what Tensieve promises, and what PyTorch programs catch to try a smaller batch."""


def _dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def _shortcut() -> Shortcut | None:
    """The allocators of compiled graphs skip the dispatcher, and so halve the cost of a result.

    They are private, so a version without them must work too.
    """
    guards: Any = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
    if not hasattr(guards, "_empty_strided_cuda"):
        return None
    current_gpu = getattr(torch._C, "_cuda_getDevice", None)
    return Shortcut(guards._empty_strided_cpu, guards._empty_strided_cuda, current_gpu, torch)


def _empty(
    like: torch.Tensor, shape: Shape, dtype: str | None, _device_type: int, _device: int
) -> Any:
    try:
        return like.new_empty(size=shape, dtype=getattr(torch, dtype) if dtype else like.dtype)
    except RuntimeError as error:
        if isinstance(error, torch.cuda.OutOfMemoryError) or "allocate memory" in str(error):
            raise OutOfMemoryError(*error.args) from None
        raise


def _stream(device: int) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream)


def _below_autograd() -> bool:
    """True in an operator's kernel, whose gradient is the operator's business."""
    return torch._C._dispatch_tls_is_dispatch_key_excluded(_AUTOGRAD)


def _refuse_recording(tensor: torch.Tensor) -> None:
    if tensor.requires_grad and torch.is_grad_enabled() and not _below_autograd():
        raise RuntimeError(
            "the tensor is recording a gradient, which would be lost; use tensieve.torch, "
            "torch.no_grad() or detach()"
        )
    forward_mode = forward_ad._current_level >= 0 and not _below_autograd()
    if forward_mode and _unpack_dual(tensor).tangent is not None:
        raise RuntimeError("the tensor is recording a forward gradient, which would be lost")


def _vet(tensor: torch.Tensor, written: bool) -> torch.Tensor:
    _refuse_recording(tensor)
    if tensor.numel() and tensor.data_ptr() == tensor.storage_offset() * tensor.itemsize:
        raise TypeError("the tensor is a view of one that has no memory")
    if not (tensor.is_conj() or tensor.is_neg()):
        return tensor
    if written:
        raise ValueError("a lazily conjugated or negated view cannot be written")
    return tensor.resolve_conj().resolve_neg()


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


def _refuse_tracers() -> None:
    """A plan is the one plain result that a traced `tensieve.torch` program cannot do without."""
    recording = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)
    if recording or torch._C._is_tracing():
        raise RuntimeError("index_plan: a tracer would keep it as a constant; make it beforehand")


def describe(kind: type[torch.Tensor]) -> Framework:
    # Such a tensor's address, if it has one, says nothing of its values.
    if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(f"a {kind.__name__} overrides __torch_dispatch__; pass a plain tensor")
    return Framework(
        export=torch._C._to_dlpack,
        exchange=getattr(kind, "__dlpack_c_exchange_api__", None),
        dtype_name=_dtype_name,
        empty=_empty,
        stream=_stream,
        signs=(
            Sign(None, "requires_grad", False, torch.is_grad_enabled),
            Sign(forward_ad, "_current_level", -1),
        ),
        is_lazy=torch.Tensor.is_neg,
        vet=_vet,
        mark_written=torch._C._increment_version,
        keep_alive=_keep_alive,
        shortcut=_shortcut() if kind in _PLAIN else None,
        before_plan=_refuse_tracers,
    )
