"""Copies and fills."""

from functools import partial

import torch
from torch import Tensor

from .._ops.copy import Contiguous, Copy, Fill
from ._dtensor import is_dtensor
from ._in_place import InPlaceOperator
from ._modes import is_transformed
from ._operator import Operator
from ._overlap import refuse_self_overlap
from ._rules import Number, check_storage, join_value, split_value

# For each memory format, the dimensions from the outermost in memory to the innermost, and back.
_ORDERS = {
    torch.channels_last: ((0, 2, 3, 1), (0, 3, 1, 2)),
    torch.channels_last_3d: ((0, 2, 3, 4, 1), (0, 4, 1, 2, 3)),
}


class _FillOperator(InPlaceOperator):
    def check_overlap(self, x: Tensor, written: Tensor | None) -> None:
        """Autograd would count a shared element once for each of its places.

        Under a transform, a tensor does not tell whether it will need a gradient.
        """
        may_record = written is not None and (written.requires_grad or is_transformed())
        if may_record and torch.is_grad_enabled():
            refuse_self_overlap(x, "fill_", "input", ", so value cannot be given a gradient")


_CONTIGUOUS = Operator(Contiguous, stock=Tensor.contiguous)
_COPY = InPlaceOperator(Copy)
_FILL = _FillOperator(Fill, convert=partial(join_value, "fill_"))


def contiguous(
    input: Tensor, memory_format: torch.memory_format = torch.contiguous_format
) -> Tensor:
    """`Tensor.contiguous`: `input` itself if it is already in that format, else a copy."""
    if input.is_contiguous(memory_format=memory_format):
        return input
    if memory_format is torch.contiguous_format:
        return _CONTIGUOUS.into(None, input)
    if memory_format not in _ORDERS or len(_ORDERS[memory_format][0]) != input.ndim:
        raise RuntimeError(f"contiguous: a {input.ndim}-D tensor cannot take {memory_format}")
    there, back = _ORDERS[memory_format]
    return _CONTIGUOUS.into(None, input.permute(there)).permute(back)


def copy_(input: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    """`Tensor.copy_`: `src`, broadcast, into `input`.

    A copy that casts, that crosses devices, or that writes a DTensor, is left to PyTorch.
    """
    is_alike = isinstance(src, Tensor) and src.dtype == input.dtype and src.device == input.device
    if is_alike and not is_dtensor(input):
        return _COPY.in_place(input, src)
    for each in (input, src):
        check_storage("copy_", each)
    return input.copy_(src, non_blocking)


def fill_(input: Tensor, value: Tensor | Number) -> Tensor:
    """`Tensor.fill_`: every element of `input` becomes `value`, a number or a 0-D tensor."""
    if is_dtensor(input):
        return input.fill_(value)
    tensor, number = split_value("fill_", value, input)
    _FILL.check_overlap(input, tensor)  # The library itself fills shared elements.
    return _FILL.in_place(input, tensor, number)
