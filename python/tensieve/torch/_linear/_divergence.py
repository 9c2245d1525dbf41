"""`linear_divergence`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from ... import _native
from ..._ops import DType, Number, Spec
from ..._options import as_real, as_softcap
from .._dtensor import is_dtensor
from .._errors import BadTypeError, BadValueError
from .._row_loss import check_reduction, mean_of
from ._arguments import Linear, check_constants, check_device, logits_type, row_temperatures
from ._head import Flags, Head, Restore, Results, operator_of
from ._layer import Layer
from ._placement import gathered

_NAME = "linear_divergence"
_TEACHER = ("teacher_hidden", "teacher_weight", "teacher_bias")


@dataclass
class LinearDivergence(Head):
    """Gives the rows' divergences or their sum."""

    hidden: Tensor
    weight: Tensor
    bias: Tensor | None
    teacher_hidden: Tensor
    teacher_weight: Tensor
    teacher_bias: Tensor | None
    temperatures: Tensor | None
    product_dtype: DType
    teacher_product_dtype: DType
    logits_dtype: DType
    keeps: Flags
    beta: Number
    temperature: Number
    softcap: Number | None
    teacher_softcap: Number | None
    is_summed: bool

    name, result_count = _NAME, 2
    row_fields = ("hidden", "teacher_hidden", "temperatures")

    def layers(self) -> list[Layer]:
        tensors = self.teacher_hidden, self.teacher_weight, self.teacher_bias
        teacher = Layer(self.name, tensors, self.teacher_product_dtype, self.logits_dtype)
        return [*super().layers(), teacher]

    def row_shapes(self) -> Sequence[tuple[int, ...]]:
        return (), (5,)

    def public_specs(self) -> Sequence[Spec]:
        return (Spec(() if self.is_summed else self.hidden.shape[:1], self.computing_type),)

    def public_results(self, values: Results, stats: Tensor, restore: Restore) -> Results:
        assert values[0] is not None
        return (values[0].sum(),) if self.is_summed else values

    def whole_row_tables(self, grads: Results) -> int:
        return 1

    def score(self, rows: slice, *logits: Tensor) -> Results:
        return _native.divergence(*logits, return_stats=True, **self._options(rows))

    def logits_gradient(
        self, rows: slice, columns: slice, stats: Tensor, grads: Results, *logits: Tensor
    ) -> Tensor:
        assert grads[0] is not None
        student, teacher = logits
        return _native.divergence_grad(
            grads[0][rows], student, teacher, stats[rows], out=student, **self._options(rows)
        )

    def _options(self, rows: slice) -> dict[str, Any]:
        temperature = self.temperature if self.temperatures is None else self.temperatures[rows]
        caps = {"softcap": self.softcap, "teacher_softcap": self.teacher_softcap}
        return {"beta": self.beta, "temperature": temperature, **caps}


_OPERATOR = operator_of(LinearDivergence)


def linear_divergence(
    hidden: Tensor,
    weight: Tensor,
    teacher_hidden: Tensor,
    teacher_weight: Tensor,
    *,
    bias: Tensor | None = None,
    teacher_bias: Tensor | None = None,
    reduction: Literal["mean", "sum", "none"] = "none",
    beta: float = 0,
    temperature: float | Tensor = 1,
    softcap: float | None = None,
    teacher_softcap: float | None = None,
    logits_dtype: torch.dtype | None = None,
) -> Tensor:
    """`divergence` of `F.linear(hidden, weight, bias)` from the teacher's, a tile at a time.

    The two models share their rows and vocabulary, and may differ in width. The teacher has no
    gradient, so its tensors must need none. When the weight trains, and except in float16, a
    `reduction` over the rows saves a third of the matrix products. `logits_dtype=torch.float32`
    keeps the products of 16-bit inputs unrounded.
    """
    student = Linear(hidden, weight, bias)
    teacher = Linear(teacher_hidden, teacher_weight, teacher_bias)
    student.check_shapes(_NAME)
    teacher.check_shapes(_NAME, _TEACHER)
    check_reduction(_NAME, reduction)
    check_constants(_NAME, **dict(zip(_TEACHER, teacher, strict=True)))
    shape, teacher_shape = ((*x.hidden.shape[:-1], x.weight.shape[0]) for x in (student, teacher))
    if shape != teacher_shape:
        raise BadValueError(
            f"{_NAME}: the logits would have shape {shape} and the teacher's {teacher_shape}; "
            "they must have the same"
        )
    if is_dtensor(hidden) or is_dtensor(teacher_hidden):
        raise BadTypeError(f"{_NAME}: hidden and teacher_hidden must be plain tensors")
    student = Linear(hidden, gathered(weight), gathered(bias))
    teacher = Linear(teacher_hidden, gathered(teacher_weight), gathered(teacher_bias))

    check_device(_NAME, "teacher_hidden", teacher_hidden, hidden)
    dtypes = student.product_dtype(_NAME), teacher.product_dtype(_NAME, _TEACHER)
    tile_dtype, teacher_tile_dtype = (logits_type(_NAME, logits_dtype, each) for each in dtypes)
    if tile_dtype != teacher_tile_dtype:
        raise BadTypeError(
            f"{_NAME}: the logits would be {tile_dtype} and the teacher's {teacher_tile_dtype}; "
            "give the models one type, or pass logits_dtype=torch.float32"
        )
    temperatures, number = row_temperatures(_NAME, temperature, hidden)
    temperatures = None if temperatures is None else temperatures.flatten()

    student, is_summed = student.flat(), reduction != "none"
    divergence: Tensor = _OPERATOR(
        *(*student, *teacher.flat(), temperatures, *dtypes, tile_dtype),
        student.keeps(dtypes[0], is_summed=is_summed),
        as_real(_NAME, "beta", beta),
        number,
        as_softcap(_NAME, "softcap", softcap),
        as_softcap(_NAME, "teacher_softcap", teacher_softcap),
        is_summed,
    )[0]
    if reduction == "mean":
        return mean_of(divergence, divergence.new_full((), student.hidden.shape[0]))
    return divergence if is_summed else divergence.view(hidden.shape[:-1])
