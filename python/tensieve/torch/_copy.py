"""Copies and fills."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import _native
from .._route import Role, Route
from ._operator import Arguments, Grads, InPlaceOperator, Kept, Operator, is_transformed, needs_grad
from ._rules import Number, join_value, refuse_self_overlap, split_value

# For each memory format, the dimensions from the outermost in memory to the innermost, and back.
_ORDERS = {
    torch.channels_last: ((0, 2, 3, 1), (0, 3, 1, 2)),
    torch.channels_last_3d: ((0, 2, 3, 4, 1), (0, 4, 1, 2, 3)),
}


class _Move(Operator[Tensor]):
    """A result of the shape of `x`, whose gradient needs nothing kept."""

    def fake(self, x: Tensor, *_: object) -> Tensor:
        return x.new_empty(x.shape)

    def keep(self, result: Tensor, arguments: Arguments) -> Kept:
        return (), ()


class _Contiguous(_Move):
    schema = "contiguous(Tensor x) -> Tensor"
    route = Route("contiguous", {"x": Role.SOURCE})

    def run(self, arguments: Arguments, out: None = None) -> Any:
        (x,) = arguments
        return _native.contiguous(x)

    def backward(self, ctx: Any, grad: Tensor) -> Grads:
        return (grad,)


class _Copy(_Move, InPlaceOperator):
    schema = "copy(Tensor x, Tensor source) -> Tensor"
    route = Route("copy", {"out": Role.SOURCE, "source": Role.SOURCE | Role.BESIDE_FIRST})

    def run(self, arguments: Arguments, out: Tensor | None = None) -> Any:
        x, source = arguments
        return _native.copy(source, out=self.fake(x) if out is None else out)

    def backward(self, ctx: Any, grad: Tensor) -> Grads:
        """Autograd sums a broadcast source's gradient.

        None for `x` would also drop the gradient of the rest of a tensor that `x` is a view of.
        """
        x_needs, source_needs = needs_grad(ctx, 0), needs_grad(ctx, 1)
        return torch.zeros_like(grad) if x_needs else None, grad if source_needs else None


class _Fill(_Copy):
    schema = "fill(Tensor x, Tensor? value, Scalar number) -> Tensor"
    route = Route("fill", {"out": Role.SOURCE, "value": Role.VALUE})

    def run(self, arguments: Arguments, out: Tensor | None = None) -> Any:
        x, value, number = arguments
        out = self.fake(x) if out is None else out
        return _native.fill(out, join_value("fill_", value, number, x))

    def check_overlap(self, x: Tensor, written: Tensor | Number | None) -> None:
        """Autograd would count a shared element once for each of its places.

        Under a transform, a tensor does not tell whether it will need a gradient.
        """
        if not (isinstance(written, Tensor) and torch.is_grad_enabled()):
            return
        if written.requires_grad or is_transformed():
            refuse_self_overlap("fill_", "input", x, ", so value cannot be given a gradient")


_CONTIGUOUS = _Contiguous()
_COPY = _Copy()
_FILL = _Fill()


def contiguous(
    input: Tensor, memory_format: torch.memory_format = torch.contiguous_format
) -> Tensor:
    """`Tensor.contiguous`: `input` itself if it is already in that format, else a copy."""
    if memory_format is torch.contiguous_format:
        if input.is_contiguous():
            return input
        if not is_dynamo_compiling() and (result := _CONTIGUOUS.quick(input)) is not None:
            return result
        return _CONTIGUOUS.call(input)
    if input.is_contiguous(memory_format=memory_format):
        return input
    if memory_format not in _ORDERS or len(_ORDERS[memory_format][0]) != input.ndim:
        raise RuntimeError(f"contiguous: a {input.ndim}-D tensor cannot take {memory_format}")
    there, back = _ORDERS[memory_format]
    return _CONTIGUOUS.call(input.permute(there)).permute(back)


def copy_(input: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    """`Tensor.copy_`: `src`, broadcast, into `input`.

    A copy that casts, or that crosses devices, is left to PyTorch.
    """
    if not is_dynamo_compiling() and _COPY.quick_in_place(input, src) is not None:
        return input
    if isinstance(src, Tensor) and src.dtype == input.dtype and src.device == input.device:
        return _COPY.call_in_place(input, src)
    return input.copy_(src, non_blocking)


def fill_(input: Tensor, value: Tensor | Number) -> Tensor:
    """`Tensor.fill_`: every element of `input` becomes `value`, a number or a 0-D tensor."""
    if not is_dynamo_compiling():
        if input._base is not None and isinstance(value, Tensor) and value.requires_grad:
            # The library's copy refuses shared elements, and sooner than Python finds them.
            if value.ndim == 0 and _COPY.quick_in_place(input, value) is not None:
                return input
            _FILL.check_overlap(input, value)
        if _FILL.quick_in_place(input, value) is not None:
            return input
    tensor, number = split_value("fill_", value, input)
    return _FILL.call_in_place(input, tensor, number)
