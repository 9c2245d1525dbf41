"""Softmax, log-softmax and logsumexp."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._ops import softmax as ops
from .._options import by_value
from ._errors import BadValueError
from ._namespace import TORCH
from ._operator import Operator
from ._rules import check_dim, check_mask, check_out, check_storage, deliver

# ---- The same in PyTorch's operators ----


def _filled(x: Tensor, mask: Tensor | None, number: float) -> Tensor:
    return x if mask is None else x.masked_fill(mask, number)


def _stock_log_softmax(x: Tensor, mask: Tensor | None, dim: int, dtype: torch.dtype) -> Tensor:
    return _filled(torch.log_softmax(_filled(x, mask, -math.inf), dim, dtype), mask, -math.inf)


def _stock_softmax(x: Tensor, mask: Tensor | None, dim: int, dtype: torch.dtype) -> Tensor:
    return _filled(torch.softmax(_filled(x, mask, -math.inf), dim, dtype), mask, 0)


def _stock_logsumexp(x: Tensor, mask: Tensor | None, dim: int) -> Tensor:
    x = _filled(ops.cleared(TORCH, x, None), mask, -math.inf)
    is_empty = (x == -math.inf).all(dim, keepdim=True)  # PyTorch's derivative would be NaN.
    return x.masked_fill(is_empty, 0).logsumexp(dim, True).masked_fill(is_empty, -math.inf)


def _stock_log_softmax_grad(
    y: Tensor, grad: Tensor, mask: Tensor | None, dim: int, dtype: torch.dtype
) -> Tensor:
    grad = ops.cleared(TORCH, grad, mask)
    return _filled(grad - y.to(grad.dtype).exp() * grad.sum(dim, True), mask, 0).to(dtype)


def _stock_softmax_grad(
    y: Tensor, grad: Tensor, mask: Tensor | None, dim: int, dtype: torch.dtype
) -> Tensor:
    y, grad = ops.cleared(TORCH, y, mask), ops.cleared(TORCH, grad, mask)
    return _filled(y * ops.minus_mean(TORCH, grad, y, dim), mask, 0).to(dtype)


def _stock_logsumexp_grad(x: Tensor, grad: Tensor, mask: Tensor | None, dim: int) -> Tensor:
    absent = ops.mask_union(mask, x == -math.inf)
    return _filled(_stock_softmax(x, absent, dim, grad.dtype) * grad, absent, 0).to(x.dtype)


_LOG_SOFTMAX = Operator(ops.LogSoftmax, stock=_stock_log_softmax)
_SOFTMAX = Operator(ops.Softmax, stock=_stock_softmax)
_LOGSUMEXP = Operator(ops.Logsumexp, stock=_stock_logsumexp)
Operator(ops.LogSoftmaxGrad, stock=_stock_log_softmax_grad)
Operator(ops.SoftmaxGrad, stock=_stock_softmax_grad)
Operator(ops.LogsumexpGrad, stock=_stock_logsumexp_grad)


# ---- The functions ----


def _normalise(
    name: str,
    operator: Operator,
    input: Tensor,
    dim: int,
    dtype: torch.dtype | None,
    mask: Tensor | None,
    out: Tensor | None,
) -> Tensor:
    dim = by_value(name, "dim", dim)
    check_dim(name, dim, input.ndim)
    if mask is not None:
        check_mask(name, mask)
    if dtype is None:
        is_widened = out is None and input.is_cuda and torch.is_autocast_enabled("cuda")
        dtype = TORCH.computing_type(input.dtype) if is_widened else input.dtype
    elif dtype != TORCH.computing_type(input.dtype):
        check_storage(name, input)
        input = input.to(dtype)
    if out is not None:
        check_out(name, out, input)
    return operator.into(out, input, mask, dim, dtype)


def log_softmax(
    input: Tensor,
    dim: int,
    dtype: torch.dtype | None = None,
    *,
    mask: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`torch.log_softmax`, of `input` cast to `dtype` if that is given.

    From 16 bits to float32, which CUDA's autocast also asks for, the cast takes no pass of its own.
    Places where `mask` is true are left out: they give -inf, and have gradient 0.
    """
    return _normalise("log_softmax", _LOG_SOFTMAX, input, dim, dtype, mask, out)


def softmax(
    input: Tensor,
    dim: int,
    dtype: torch.dtype | None = None,
    *,
    mask: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`torch.softmax`, with the options of `log_softmax`. A place that is left out gives 0."""
    return _normalise("softmax", _SOFTMAX, input, dim, dtype, mask, out)


def logsumexp(
    input: Tensor,
    dim: int | Sequence[int],
    keepdim: bool = False,
    *,
    mask: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`torch.logsumexp`, leaving out the places where `mask`. It is float32 for a 16-bit `input`.

    A row with nothing in it, or only -inf, gives -inf and has gradient 0.
    """
    name = "logsumexp"
    dims = [by_value(name, "dim", each) for each in (dim if isinstance(dim, Sequence) else [dim])]
    for each in dims:
        check_dim(name, each, input.ndim)
    axes = sorted({each % max(input.ndim, 1) for each in dims})
    if len(axes) != len(dims) or (input.ndim and not dims):
        raise BadValueError(f"{name}: dim is {dim}, but must name some dimensions, once each")
    if mask is not None:
        check_mask(name, mask)
    if out is not None:
        check_out(name, out, input)
    if not (input.is_floating_point() or input.is_complex()):
        check_storage(name, input)
        input = input.to(torch.get_default_dtype())
    result = _LOGSUMEXP(
        *ops.merge_axes(TORCH, input if input.ndim else input[None], mask, axes or [0])
    )
    return deliver(name, result.reshape(ops.reduced_shape(input.shape, axes, keepdim)), out)
