"""Copies, fills and broadcasts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from .. import _native
from . import Gradients, Namespace, Number, Operation, Shape, Spec, Tensor, spec_of


@dataclass
class Contiguous(Operation):
    x: Tensor

    name, sources, linear = "contiguous", ("x",), True

    def run(self, out: Any = None) -> Any:
        return _native.contiguous(self.x, out=out)

    def results(self, xp: Namespace) -> tuple[Spec]:
        return (spec_of(self.x),)

    def gradients(self, xp: Namespace, wanted: Sequence[bool], _: None, grad: Tensor) -> Gradients:
        return (grad,)


class _Overwrite(Operation):
    """Replaces all of `x`, which gives only its shape unless it is `out`."""

    x: Tensor

    linear = True

    def results(self, xp: Namespace) -> tuple[Spec]:
        return (spec_of(self.x),)

    def gradients(self, xp: Namespace, wanted: Sequence[bool], _: None, grad: Tensor) -> Gradients:
        return xp.zeros(grad.shape, grad) if wanted[0] else None, grad if wanted[1] else None


@dataclass
class Copy(_Overwrite):
    x: Tensor
    source: Tensor

    name, sources = "copy", ("x", "source")

    def run(self, out: Any = None) -> Any:
        if out is None:
            return _native.expand(self.source, self.x.shape)
        return _native.copy(self.source, out=out)


@dataclass
class Fill(_Overwrite):
    """With `value`, or else with `number`."""

    x: Tensor
    value: Tensor | None
    number: Number

    name, sources = "fill", ("x", "value")

    def run(self, out: Any = None) -> Any:
        out = self.x.new_empty(self.x.shape) if out is None else out
        return _native.fill(out, self.number if self.value is None else self.value)

    def on_tangents(self, *tangents: Tensor | None) -> Self:
        return replace(super().on_tangents(*tangents), number=0)


@dataclass
class Expand(Operation):
    x: Tensor
    shape: Shape

    name, sources, linear = "expand", ("x",), True

    def run(self, out: Any = None) -> Any:
        return _native.expand(self.x, self.shape, out=out)

    def results(self, xp: Namespace) -> tuple[Spec]:
        return (Spec(self.shape, self.x.dtype),)

    def gradients(self, xp: Namespace, wanted: Sequence[bool], _: None, grad: Tensor) -> Gradients:
        return (xp.call(ExpandGrad(grad, self.x.shape)),)


@dataclass
class ExpandGrad(Operation):
    out_grad: Tensor
    x_shape: Shape

    name, sources, linear = "expand_grad", ("out_grad",), True

    def run(self, out: Any = None) -> Any:
        return _native.expand_grad(self.out_grad, self.x_shape, out=out)

    def results(self, xp: Namespace) -> tuple[Spec]:
        return (Spec(self.x_shape, self.out_grad.dtype),)

    def gradients(self, xp: Namespace, wanted: Sequence[bool], _: None, grad: Tensor) -> Gradients:
        return (xp.call(Expand(grad, self.out_grad.shape)),)
