"""Softmax among the slices that share an index, which is 1-D or a plan as in the index family."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .. import _native
from . import Gradients, Namespace, Negative, Operation, Size, Spec, Tensor, spec_of, with_extent
from .index import IndexSelect, IndexSelectGrad, index_or_plan
from .softmax import cleared


class _Groups(Operation):
    """What the softmaxes by index and their gradients share."""

    index: Tensor
    count: Size | None
    size: Size
    axis: int
    negative: Negative

    def plain_arguments(self) -> tuple[Any, int, int]:
        return index_or_plan(self.index, self.count, self.size), self.size, self.axis

    def results(self, xp: Namespace) -> tuple[Spec]:
        return (spec_of(self.arguments[0]),)

    def for_each_member(self, xp: Namespace, of_groups: Tensor) -> Tensor:
        return xp.call(IndexSelect(of_groups, self.index, self.count, self.axis, self.negative))

    def group_sums(self, xp: Namespace, x: Tensor) -> Tensor:
        """In each slice, the sum of those that share its index; 0 in padding."""
        indexing = (self.index, self.count, self.axis, self.negative)
        return self.for_each_member(xp, xp.call(IndexSelectGrad(x, *indexing, self.size)))


@dataclass
class _Normalise(_Groups):
    x: Tensor
    index: Tensor
    count: Size | None
    size: Size
    axis: int
    negative: Negative

    sources, saves, saves_result = ("x",), ("index",), True


@dataclass
class _NormaliseGrad(_Groups):
    y: Tensor
    y_grad: Tensor
    index: Tensor
    count: Size | None
    size: Size
    axis: int
    negative: Negative

    sources, saves = ("y", "y_grad"), ("y", "y_grad", "index")


class IndexSoftmax(_Normalise):
    name = "index_softmax"

    def run(self, out: Any = None) -> Any:
        return _native.index_softmax(self.x, *self.plain_arguments(), negative=self.negative)

    def gradients(
        self, xp: Namespace, wanted: Sequence[bool], y: Tensor, grad: Tensor
    ) -> Gradients:
        return (xp.call(IndexSoftmaxGrad(y, grad, *self.arguments[1:])),)


class IndexSoftmaxGrad(_NormaliseGrad):
    name = "index_softmax_grad"

    def run(self, out: Any = None) -> Any:
        arguments = (self.y, self.y_grad, *self.plain_arguments())
        return _native.index_softmax_grad(*arguments, negative=self.negative)

    def gradients(self, xp: Namespace, wanted: Sequence[bool], _: None, grad: Tensor) -> Gradients:
        for_y = for_y_grad = None
        if wanted[0]:
            y, y_grad, weight = (cleared(xp, each, None) for each in (self.y, self.y_grad, grad))
            for_y = weight * (y_grad - self.group_sums(xp, y * y_grad))
            for_y = xp.astype(for_y - y_grad * self.group_sums(xp, weight * y), self.y.dtype)
        if wanted[1]:  # The Jacobian of a softmax is symmetric.
            for_y_grad = xp.call(IndexSoftmaxGrad(self.y, grad, *self.arguments[2:]))
        return for_y, for_y_grad


class IndexLogSoftmax(_Normalise):
    name = "index_log_softmax"

    def run(self, out: Any = None) -> Any:
        return _native.index_log_softmax(self.x, *self.plain_arguments(), negative=self.negative)

    def gradients(
        self, xp: Namespace, wanted: Sequence[bool], y: Tensor, grad: Tensor
    ) -> Gradients:
        return (xp.call(IndexLogSoftmaxGrad(y, grad, *self.arguments[1:])),)


class IndexLogSoftmaxGrad(_NormaliseGrad):
    name = "index_log_softmax_grad"

    def run(self, out: Any = None) -> Any:
        arguments = (self.y, self.y_grad, *self.plain_arguments())
        return _native.index_log_softmax_grad(*arguments, negative=self.negative)

    def gradients(self, xp: Namespace, wanted: Sequence[bool], _: None, grad: Tensor) -> Gradients:
        p, dtype = xp.exp(cleared(xp, self.y, None)), self.y.dtype
        ones = xp.zeros(with_extent((1,) * len(p.shape), self.axis, self.size), p) + 1
        is_padding = self.for_each_member(xp, ones) == 0
        grad, for_y, for_y_grad = cleared(xp, grad, is_padding), None, None
        if wanted[0]:
            for_y = xp.astype(
                -grad * p * self.group_sums(xp, cleared(xp, self.y_grad, None)), dtype
            )
        if wanted[1]:
            for_y_grad = xp.astype(grad - self.group_sums(xp, p * grad), dtype)
        return for_y, for_y_grad
