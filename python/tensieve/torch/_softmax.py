"""Log-softmax."""

from typing import Any

import torch
from torch import Tensor

from .. import _native
from ._operator import Arguments, Grads, Operator
from ._rules import check_dim, check_out

_SHORT_FLOATS = (torch.float16, torch.bfloat16)


def computing_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in _SHORT_FLOATS else dtype


def centred(x: Tensor, p: Tensor, dim: int) -> Tensor:
    """`x` less its mean under the probabilities `p`."""
    return x - (p * x).sum(dim, keepdim=True)


class _LogSoftmax(Operator[Tensor]):
    schema = "log_softmax(Tensor x, int dim, ScalarType dtype) -> Tensor"

    def run(self, arguments: Arguments, out: Tensor | None = None) -> Any:
        x, dim, dtype = arguments
        return _native.log_softmax(x, dim, dtype=dtype, out=out)

    def fake(self, x: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
        return x.new_empty(x.shape, dtype=dtype)

    def save(self, ctx: Any, y: Tensor, arguments: Arguments) -> None:
        x, dim, _ = arguments
        ctx.save_for_backward(y)
        ctx.options = dim, x.dtype

    def backward(self, ctx: Any, grad: Tensor) -> Grads:
        return (_GRAD.call(*ctx.saved_tensors, grad, *ctx.options),)

    def with_tangents(self, arguments: Arguments) -> Tensor:
        """PyTorch's own, since what its backward pass keeps must have tangents too."""
        return torch.log_softmax(*arguments)


class _LogSoftmaxGrad(Operator[Tensor]):
    """`grad - exp(y) * sum(grad)`."""

    schema = "log_softmax_grad(Tensor y, Tensor grad, int dim, ScalarType dtype) -> Tensor"
    differentiable = 2

    def run(self, arguments: Arguments, out: None = None) -> Any:
        y, grad, dim, dtype = arguments
        return _native.log_softmax_grad(y, grad, dim, dtype=dtype)

    def fake(self, y: Tensor, grad: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
        return y.new_empty(y.shape, dtype=dtype)

    def save(self, ctx: Any, result: Tensor, arguments: Arguments) -> None:
        y, grad, ctx.dim, _ = arguments
        ctx.save_for_backward(y, grad)

    def backward(self, ctx: Any, upstream: Tensor) -> Grads:
        y, grad = ctx.saved_tensors
        p = y.to(computing_type(y.dtype)).exp()
        y_grad = -upstream * p * grad.sum(ctx.dim, keepdim=True, dtype=p.dtype)
        return y_grad, centred(upstream, p, ctx.dim)

    def with_tangents(self, arguments: Arguments) -> Any:
        y, grad, dim, dtype = arguments
        return torch._log_softmax_backward_data(grad, y, dim, y.dtype).to(dtype)


_LOG_SOFTMAX = _LogSoftmax()
_GRAD = _LogSoftmaxGrad()


def log_softmax(
    input: Tensor, dim: int, dtype: torch.dtype | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`torch.log_softmax`, of `input` cast to `dtype` if that is given.

    From 16 bits to float32, which CUDA's autocast also asks for, the cast takes no pass of its own.
    """
    check_dim("log_softmax", dim, input.ndim)
    if dtype is None:
        widens = input.is_cuda and out is None and torch.is_autocast_enabled("cuda")
        dtype = computing_type(input.dtype) if widens else input.dtype
    elif dtype != computing_type(input.dtype):
        input = input.to(dtype)
    if out is not None:
        check_out("log_softmax", out, input)
        return _LOG_SOFTMAX.call_into(out, input.shape, input, dim, dtype)
    return _LOG_SOFTMAX.call(input, dim, dtype)
