"""Operators that can also write their result over their first argument."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._frameworks import torch_compat as compat
from .._ops import Operation
from ._dtensor import is_dtensor
from ._library import define, schema_of
from ._modes import is_transformed, is_watched, records
from ._operator import Arguments, Operator
from ._overlap import refuse_self_overlap
from ._rules import check_storage


class _Write(torch.autograd.Function):
    """Writes `x`, which takes over the history of `recorded`.

    An autograd function saves its tensors only after its forward pass, and saving may raise: a
    checkpoint ends its recomputation so. Hence one function records the call, and this one writes.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, recorded: Tensor, write: Callable[[], object]) -> Tensor:
        write()
        ctx.mark_dirty(x)
        ctx.is_view = compat.is_view(x)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, None]:
        # For a view, None would also drop the gradient of the rest of its base.
        needs_zeros = ctx.is_view and ctx.needs_input_grad[0]
        return torch.zeros_like(grad) if needs_zeros else None, grad, None


def _is_lazy(tensor: Tensor) -> bool:
    return tensor.is_conj() or tensor.is_neg()


class InPlaceOperator(Operator):
    def __init__(self, kind: type[Operation], **options: Any) -> None:
        super().__init__(kind, **options)
        schema = schema_of(kind, in_place=True)
        self._op_in_place = define(
            schema, self._kernel_in_place, lambda *_: None, autograd=self._autograd_in_place
        )

    def in_place(self, *arguments: Any) -> Tensor:
        x: Tensor = arguments[0]
        if is_watched(arguments):
            # A compiler can keep the mutating operator in place; transforms have no rule for it.
            is_unusual = is_transformed() or any(is_dtensor(each) for each in arguments)
            if is_unusual or (not is_dynamo_compiling() and _is_lazy(x)):
                self._copy_back(arguments)
            else:
                self._op_in_place(*arguments)
        elif not self._write_eagerly(arguments):
            self._copy_back(arguments)
        return x

    def check_overlap(self, x: Tensor, written: Tensor | None) -> None:
        refuse_self_overlap(x, f"{self._kind.name}_", "input")

    def _write_eagerly(self, arguments: Arguments) -> bool:
        """False, with nothing written, where PyTorch has to do the writing."""
        call, sources, x = self._kind(*arguments), arguments[: self._source_count], arguments[0]
        is_recorded = records(sources)
        if is_recorded and x.is_inference():
            raise RuntimeError(f"{self._kind.name}_: an inference tensor cannot record a write")
        if _is_lazy(x) or (is_recorded and not compat.may_record_overwrite(x)):
            return False
        try:
            if is_recorded:
                recorded = self._function.apply(*sources, call, lambda _: x.detach())
                _Write.apply(x, recorded, partial(self._run, call, x))
            else:
                self._run(call, x)
        except TypeError:  # A tensor may be more than memory.
            return False
        return True

    def _copy_back(self, arguments: Arguments) -> None:
        """Leaves the writing to PyTorch, which can record it, transform it or refuse it."""
        self.check_overlap(*arguments[:2])
        check_storage(f"{self._kind.name}_", arguments[0])
        arguments[0].copy_(self(*arguments))

    def _kernel_in_place(self, *arguments: Any) -> None:
        self._run(self._kind(*arguments), arguments[0])

    def _autograd_in_place(self, keys: Any, *arguments: Any) -> None:
        if records(arguments[: self._source_count]) or is_transformed() or _is_lazy(arguments[0]):
            self._copy_back(arguments)
        else:
            compat.redispatch_below_autograd(self._op_in_place, keys, arguments)
