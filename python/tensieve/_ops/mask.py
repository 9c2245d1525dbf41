"""Masked fill, selection and scatter. Each is linear in all but its mask."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from .. import _native
from . import Gradients, Namespace, Number, Operation, Shape, Size, Spec, Tensor


class _Masked(Operation):
    mask: Tensor

    saves, linear = ("mask",), True


def _shapes(wanted: Sequence[bool], *sources: Tensor) -> list[Shape | None]:
    return [each.shape if needs else None for each, needs in zip(sources, wanted, strict=True)]


def _specs(like: Tensor, *shapes: Shape | None) -> tuple[Spec | None, ...]:
    return tuple(None if shape is None else Spec(shape, like.dtype) for shape in shapes)


def _whole_or_zeros(xp: Namespace, part: Tensor | None, shape: Shape, other: Tensor) -> Tensor:
    return xp.broadcast_to(xp.zeros((), other) if part is None else part, shape)


@dataclass
class MaskedFill(_Masked):
    """With `value`, or else with `number`."""

    x: Tensor
    value: Tensor | None
    mask: Tensor
    number: Number

    name, sources = "masked_fill", ("x", "value")

    def run(self, out: Any = None) -> Any:
        value = self.number if self.value is None else self.value
        return _native.masked_fill(self.x, self.mask, value, out=out)

    def results(self, xp: Namespace) -> tuple[Spec]:
        parts = (self.x, self.mask) if self.value is None else (self.x, self.mask, self.value)
        return (Spec(xp.broadcast_shapes(*(part.shape for part in parts)), self.x.dtype),)

    def gradients(self, xp: Namespace, wanted: Sequence[bool], _: None, grad: Tensor) -> Gradients:
        return tuple(xp.call(MaskedFillGrad(grad, self.mask, *_shapes(wanted, self.x, self.value))))

    def on_tangents(self, *tangents: Tensor | None) -> Self:
        return replace(super().on_tangents(*tangents), number=0)


def _fill_or_zero(xp: Namespace, x: Tensor, value: Tensor | None, mask: Tensor) -> Tensor:
    value = xp.zeros((1,) * len(x.shape), x) if value is None else value
    return xp.call(MaskedFill(x, value, mask, 0))


@dataclass
class MaskedFillGrad(_Masked):
    out_grad: Tensor
    mask: Tensor
    x_shape: Shape | None
    value_shape: Shape | None

    name, sources, result_count = "masked_fill_grad", ("out_grad",), 2

    def run(self, out: Any = None) -> Any:
        return _native.masked_fill_grad(
            self.out_grad, self.mask, self.x_shape, self.value_shape, out=out
        )

    def results(self, xp: Namespace) -> tuple[Spec | None, ...]:
        return _specs(self.out_grad, self.x_shape, self.value_shape)

    def gradients(
        self, xp: Namespace, wanted: Sequence[bool], _: None, x: Tensor, value: Tensor
    ) -> Gradients:
        x = _whole_or_zeros(xp, x, self.out_grad.shape, value)
        return (_fill_or_zero(xp, x, value, self.mask),)


@dataclass
class MaskedSelect(_Masked):
    x: Tensor
    mask: Tensor

    name, sources = "masked_select", ("x",)

    def run(self, out: Any = None) -> Any:
        return _native.masked_select(self.x, self.mask, out=out)

    def results(self, xp: Namespace) -> tuple[Spec]:
        return (Spec((xp.count_selected(self.x.shape, self.mask),), self.x.dtype),)

    def gradients(self, xp: Namespace, wanted: Sequence[bool], _: None, grad: Tensor) -> Gradients:
        return (xp.call(MaskedSelectGrad(grad, self.mask, self.x.shape)),)


@dataclass
class MaskedSelectPadded(_Masked):
    x: Tensor
    mask: Tensor
    size: Size
    number: Number

    name, sources, result_count = "masked_select_padded", ("x",), 2

    def run(self, out: Any = None) -> Any:
        return _native.masked_select_padded(self.x, self.mask, self.size, self.number, out=out)

    def results(self, xp: Namespace) -> tuple[Spec, Spec]:
        return Spec((self.size,), self.x.dtype), Spec((), xp.integer)

    def gradients(
        self, xp: Namespace, wanted: Sequence[bool], _: None, grad: Tensor, count_grad: None
    ) -> Gradients:
        return (xp.call(MaskedSelectGrad(grad, self.mask, self.x.shape)),)

    def on_tangents(self, *tangents: Tensor | None) -> Self:
        return replace(super().on_tangents(*tangents), number=0)


@dataclass
class MaskedSelectGrad(_Masked):
    """The gradient of either selection."""

    out_grad: Tensor
    mask: Tensor
    x_shape: Shape

    name, sources = "masked_select_grad", ("out_grad",)

    def run(self, out: Any = None) -> Any:
        return _native.masked_select_grad(
            self.out_grad, self.mask, self.x_shape, padded=True, out=out
        )

    def results(self, xp: Namespace) -> tuple[Spec]:
        return (Spec(self.x_shape, self.out_grad.dtype),)

    def gradients(self, xp: Namespace, wanted: Sequence[bool], _: None, grad: Tensor) -> Gradients:
        return (xp.call(MaskedSelectPadded(grad, self.mask, self.out_grad.shape[0], 0))[0],)


@dataclass
class MaskedScatter(_Masked):
    x: Tensor
    source: Tensor
    mask: Tensor

    name, sources = "masked_scatter", ("x", "source")

    def run(self, out: Any = None) -> Any:
        return _native.masked_scatter(self.x, self.mask, self.source, out=out)

    def results(self, xp: Namespace) -> tuple[Spec]:
        return (Spec(xp.broadcast_shapes(self.x.shape, self.mask.shape), self.x.dtype),)

    def gradients(self, xp: Namespace, wanted: Sequence[bool], _: None, grad: Tensor) -> Gradients:
        shapes = _shapes(wanted, self.x, self.source)
        return tuple(xp.call(MaskedScatterGrad(grad, self.mask, *shapes)))


@dataclass
class MaskedScatterGrad(_Masked):
    out_grad: Tensor
    mask: Tensor
    x_shape: Shape | None
    source_shape: Shape | None

    name, sources, result_count = "masked_scatter_grad", ("out_grad",), 2

    def run(self, out: Any = None) -> Any:
        return _native.masked_scatter_grad(
            self.out_grad, self.mask, self.x_shape, self.source_shape, out=out
        )

    def results(self, xp: Namespace) -> tuple[Spec | None, ...]:
        return _specs(self.out_grad, self.x_shape, self.source_shape)

    def gradients(
        self, xp: Namespace, wanted: Sequence[bool], _: None, x: Tensor, source: Tensor
    ) -> Gradients:
        x = _whole_or_zeros(xp, x, self.out_grad.shape, source)
        if source is None:
            return (_fill_or_zero(xp, x, None, self.mask),)
        return (xp.call(MaskedScatter(x, source, self.mask)),)
