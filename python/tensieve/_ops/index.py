"""Gathering and adding slices by index. Each is the other's transpose.

An index plan arrives as its bytes in `index`, with its `count`. Beside a 1-D index that is None.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .. import _native
from .._types import IndexPlan
from . import (
    Gradients,
    Namespace,
    Negative,
    Number,
    Operation,
    Size,
    Spec,
    Tensor,
    spec_of,
    with_extent,
)


def index_or_plan(index: Tensor | None, count: int | None, size: int) -> Any:
    """As a plain call takes it."""
    return index if count is None else IndexPlan(index, (count,), size)


class Indexed(Operation):
    index: Tensor
    count: Size | None
    axis: int
    negative: Negative

    saves, linear = ("index",), True

    @property
    def indexing(self) -> tuple[Tensor, Size | None, int, Negative]:
        """The arguments that the whole family has."""
        return self.index, self.count, self.axis, self.negative

    def index_for(self, size: int) -> Any:
        return index_or_plan(self.index, self.count, size)

    def slices_of(self, table: Tensor) -> Spec:
        count = self.index.shape[0] if self.count is None else self.count
        return Spec(with_extent(table.shape, self.axis, count), table.dtype)


@dataclass
class IndexSelect(Indexed):
    x: Tensor
    index: Tensor
    count: Size | None
    axis: int
    negative: Negative

    name, sources = "index_select", ("x",)

    def run(self, out: Any = None) -> Any:
        index = self.index_for(self.x.shape[self.axis])
        return _native.index_select(self.x, index, self.axis, negative=self.negative, out=out)

    def results(self, xp: Namespace) -> tuple[Spec]:
        return (self.slices_of(self.x),)

    def gradients(self, xp: Namespace, wanted: Sequence[bool], _: None, grad: Tensor) -> Gradients:
        return (xp.call(IndexSelectGrad(grad, *self.indexing, self.x.shape[self.axis])),)


@dataclass
class IndexSelectGrad(Indexed):
    out_grad: Tensor
    index: Tensor
    count: Size | None
    axis: int
    negative: Negative
    size: Size

    name, sources = "index_select_grad", ("out_grad",)

    def run(self, out: Any = None) -> Any:
        index = self.index_for(self.size)
        shape = with_extent(self.out_grad.shape, self.axis, self.size)
        return _native.index_select_grad(
            self.out_grad, index, shape, self.axis, negative=self.negative, out=out
        )

    def results(self, xp: Namespace) -> tuple[Spec]:
        return (Spec(with_extent(self.out_grad.shape, self.axis, self.size), self.out_grad.dtype),)

    def gradients(self, xp: Namespace, wanted: Sequence[bool], _: None, grad: Tensor) -> Gradients:
        return (xp.call(IndexSelect(grad, *self.indexing)),)


@dataclass
class IndexAdd(Indexed):
    x: Tensor
    source: Tensor
    index: Tensor
    count: Size | None
    axis: int
    negative: Negative
    alpha: Number

    name, sources = "index_add", ("x", "source")

    def run(self, out: Any = None) -> Any:
        index = self.index_for(self.x.shape[self.axis])
        return _native.index_add(
            self.x, index, self.source, self.axis, alpha=self.alpha, negative=self.negative, out=out
        )

    def results(self, xp: Namespace) -> tuple[Spec]:
        return (spec_of(self.x),)

    def gradients(self, xp: Namespace, wanted: Sequence[bool], _: None, grad: Tensor) -> Gradients:
        source_grad = xp.call(IndexAddGrad(grad, *self.indexing, self.alpha)) if wanted[1] else None
        return grad if wanted[0] else None, source_grad


@dataclass
class IndexAddGrad(Indexed):
    """The gradient of the source: `alpha` times the slices."""

    out_grad: Tensor
    index: Tensor
    count: Size | None
    axis: int
    negative: Negative
    alpha: Number

    name, sources = "index_add_grad", ("out_grad",)

    def run(self, out: Any = None) -> Any:
        index = self.index_for(self.out_grad.shape[self.axis])
        return _native.index_add_grad(
            self.out_grad, index, self.axis, alpha=self.alpha, negative=self.negative, out=out
        )

    def results(self, xp: Namespace) -> tuple[Spec]:
        return (self.slices_of(self.out_grad),)

    def gradients(self, xp: Namespace, wanted: Sequence[bool], _: None, grad: Tensor) -> Gradients:
        zeros = xp.zeros(self.out_grad.shape, grad)
        return (xp.call(IndexAdd(zeros, grad, *self.indexing, self.alpha)),)


@dataclass
class PlanOfIndex(Operation):
    """Gives the bytes of a plan."""

    index: Tensor
    size: Size
    negative: Negative

    name, sources = "index_plan", ()

    def run(self, out: Any = None) -> Any:
        return _native.index_plan(self.index, self.size, negative=self.negative).data

    def results(self, xp: Namespace) -> tuple[Spec]:
        return (xp.plan_spec(self.index.shape[0], self.size, self.index),)


@dataclass
class PlanOfOffsets(Operation):
    """Gives the bytes of a plan."""

    offsets: Tensor
    terms: Size

    name, sources = "index_plan_from_offsets", ()

    def run(self, out: Any = None) -> Any:
        return _native.index_plan_from_offsets(self.offsets, self.terms).data

    def results(self, xp: Namespace) -> tuple[Spec]:
        return (xp.plan_spec(self.terms, self.offsets.shape[0] - 1, self.offsets),)
