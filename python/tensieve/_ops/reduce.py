"""Reductions by index, over 1-D indices. A plan arrives as in the index family.

With the winners of a maximum held fixed, `aggregate` and its two gradients are the three sides of
one form that is linear in the upstream gradient, in `x` and in the weight.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .. import _native
from . import (
    Gradients,
    Namespace,
    Negative,
    Operation,
    Reduce,
    Size,
    Spec,
    Tensor,
    spec_of,
    with_extent,
)
from .index import IndexSelect, IndexSelectGrad, index_or_plan
from .index_softmax import IndexSoftmaxGrad
from .softmax import cleared

LINEAR_REDUCTIONS = ("sum", "mean")


class _Terms(Operation):
    """What `Aggregate` and its gradients share. `weight` has the rank of the terms."""

    x: Tensor
    weight: Tensor | None
    index: Tensor
    source_index: Tensor | None
    count: Size | None
    source_count: Size | None
    size: Size
    source_size: Size  # The extent of `x` on the axis.
    reduce: Reduce
    axis: int
    negative: Negative

    @property
    def terms(self) -> int:
        # Under JAX's vmap, the batch's axes come first.
        return self.index.shape[-1] if self.count is None else self.count

    @property
    def indexing(self) -> tuple[Any, ...]:
        """The last fields of each of the three."""
        return self.arguments[-9:]

    def groups(self) -> Any:
        return index_or_plan(self.index, self.count, self.size)

    def options(self) -> dict[str, Any]:
        source_index = index_or_plan(self.source_index, self.source_count, self.source_size)
        return {"source_index": source_index, "negative": self.negative}


@dataclass
class Aggregate(_Terms):
    """Gives the values, and for a maximum or a minimum the positions."""

    x: Tensor
    weight: Tensor | None
    index: Tensor
    source_index: Tensor | None
    count: Size | None
    source_count: Size | None
    size: Size
    source_size: Size
    reduce: Reduce
    axis: int
    negative: Negative

    name, sources, result_count, saves_result = "aggregate", ("x", "weight"), 2, True

    def needs(self, wanted: Sequence[bool]) -> tuple[str, ...]:
        always = ("weight", "index", "source_index")
        return ("x", *always) if wanted[1] or self.reduce == "logsumexp" else always

    def run(self, out: Any = None) -> Any:
        has_positions = self.reduce in ("max", "min")
        found = _native.aggregate(
            *(self.x, self.groups(), self.size, self.reduce, self.axis),
            weight=self.weight,
            return_positions=has_positions,
            **self.options(),
        )
        return found if has_positions else (found, None)

    def results(self, xp: Namespace) -> tuple[Spec, Spec | None]:
        shape = with_extent(self.x.shape, self.axis, self.size)
        positions = Spec(shape, xp.integer) if self.reduce in ("max", "min") else None
        return Spec(shape, self.x.dtype), positions

    def gradients(
        self, xp: Namespace, wanted: Sequence[bool], positions: Tensor, grad: Tensor, _: None
    ) -> Gradients:
        for_x = for_weight = None
        if wanted[0]:
            x = self.x if self.reduce == "logsumexp" else None
            for_x = xp.call(AggregateGrad(grad, x, self.weight, positions, *self.indexing))
        if wanted[1]:
            if "complex" in str(grad.dtype):
                raise NotImplementedError("aggregate: weight has no gradient beside a complex x")
            call = AggregateWeightGrad(grad, self.x, self.weight, positions, *self.indexing)
            for_weight = xp.call(call)
        return for_x, for_weight


@dataclass
class _AggregateGradient(_Terms):
    out_grad: Tensor
    x: Tensor | None
    weight: Tensor | None
    positions: Tensor | None
    index: Tensor
    source_index: Tensor | None
    count: Size | None
    source_count: Size | None
    size: Size
    source_size: Size
    reduce: Reduce
    axis: int
    negative: Negative

    sources = ("out_grad", "x", "weight")
    saves = (*sources, "positions", "index", "source_index")

    def _through_terms(
        self,
        xp: Namespace,
        wanted: Sequence[bool],
        x_step: Tensor | None,
        weight_step: Tensor | None,
    ) -> Gradients:
        """The gradients for a reduction that is not linear, with the terms written out.

        The upstream gradient is a step in `x` or in the weight, whichever this is the gradient of.
        """
        by_group = (self.index, self.count, self.axis, self.negative)
        by_source = (self.source_index, self.source_count, self.axis, self.negative)
        ungathered = (self.index, None, self.count, None, self.size, self.terms)

        def gathered(table: Tensor) -> Tensor:
            table = cleared(xp, table, None)
            return table if self.source_index is None else xp.call(IndexSelect(table, *by_source))

        g = cleared(xp, self.out_grad, None)
        rows: Tensor = None if self.x is None else gathered(self.x)
        weight = 1 if self.weight is None else cleared(xp, self.weight, None)
        terms = None
        if self.reduce == "logsumexp":
            ones = xp.zeros(with_extent((1,) * len(g.shape), self.axis, self.source_size), g) + 1
            terms = xp.masked_fill(rows * weight, gathered(ones) == 0, -math.inf)
        # How much each term counts in its group: 1 for a winner, or its softmax.
        options = (self.reduce, self.axis, self.negative)
        ones = xp.zeros(g.shape, g) + 1
        share = xp.call(AggregateGrad(ones, terms, None, self.positions, *ungathered, *options))
        # A term that does not count may have an infinite factor, which must not meet a zero.
        weight = xp.masked_fill(weight + xp.zeros(share.shape, share), share == 0, 0)
        if rows is not None:
            rows = xp.masked_fill(rows, share == 0, 0)
        step = (
            gathered(x_step) * weight
            if weight_step is None
            else rows * cleared(xp, weight_step, None)
        )
        step = xp.masked_fill(step, share == 0, 0)

        found: list[Any] = [None, None, None]
        if wanted[0]:
            found[0] = xp.call(IndexSelectGrad(share * step, *by_group, self.size))
        if wanted[1] or wanted[2]:
            g = xp.call(IndexSelect(g, *by_group))
            curvature = 0 * share
            if terms is not None:
                softmax = (self.index, self.count, self.size, self.axis, self.negative)
                curvature = xp.call(IndexSoftmaxGrad(share, step * g, *softmax))
            if wanted[1]:
                found[1] = curvature * weight
                if weight_step is not None:
                    found[1] = found[1] + share * g * cleared(xp, weight_step, None)
                if self.source_index is not None:
                    found[1] = xp.call(IndexSelectGrad(found[1], *by_source, self.source_size))
            if wanted[2]:
                found[2] = curvature if terms is None else curvature * rows
                if x_step is not None:
                    found[2] = found[2] + share * g * gathered(x_step)
        pairs = zip(found, self.arguments, strict=False)
        return tuple(
            None if each is None else xp.astype(xp.sum_to(each, source.shape), source.dtype)
            for each, source in pairs
        )


class AggregateGrad(_AggregateGradient):
    """The gradient of `x`, which itself is given only for a logsumexp."""

    name = "aggregate_grad"

    def run(self, out: Any = None) -> Any:
        shape = with_extent(self.out_grad.shape, self.axis, self.source_size)
        return _native.aggregate_grad(
            *(self.out_grad, self.groups(), shape, self.reduce, self.axis),
            weight=self.weight,
            x=self.x,
            positions=self.positions,
            **self.options(),
        )

    def results(self, xp: Namespace) -> tuple[Spec]:
        shape = with_extent(self.out_grad.shape, self.axis, self.source_size)
        return (Spec(shape, self.out_grad.dtype),)

    def gradients(self, xp: Namespace, wanted: Sequence[bool], _: None, grad: Tensor) -> Gradients:
        if self.reduce not in LINEAR_REDUCTIONS:
            return self._through_terms(xp, wanted, grad, None)
        for_out_grad = for_weight = None
        if wanted[0]:
            for_out_grad = xp.call(Aggregate(grad, self.weight, *self.indexing))[0]
        if wanted[2]:
            call = AggregateWeightGrad(self.out_grad, grad, self.weight, None, *self.indexing)
            for_weight = xp.call(call)
        return for_out_grad, None, for_weight


class AggregateWeightGrad(_AggregateGradient):
    name = "aggregate_weight_grad"

    def run(self, out: Any = None) -> Any:
        return _native.aggregate_weight_grad(
            *(self.out_grad, self.x, self.groups(), self.weight, self.reduce, self.axis),
            positions=self.positions,
            **self.options(),
        )

    def results(self, xp: Namespace) -> tuple[Spec]:
        return (spec_of(self.weight),)

    def gradients(self, xp: Namespace, wanted: Sequence[bool], _: None, grad: Tensor) -> Gradients:
        if self.reduce not in LINEAR_REDUCTIONS:
            return self._through_terms(xp, wanted, None, grad)
        for_out_grad = for_x = None
        if wanted[0]:
            for_out_grad = xp.call(Aggregate(self.x, grad, *self.indexing))[0]
        if wanted[1]:
            for_x = xp.call(AggregateGrad(self.out_grad, None, grad, None, *self.indexing))
        return for_out_grad, for_x, xp.zeros(grad.shape, grad) if wanted[2] else None


@dataclass
class IndexDot(Operation):
    a: Tensor
    b: Tensor
    a_index: Tensor
    b_index: Tensor
    a_count: Size | None
    b_count: Size | None
    negative: Negative

    name, sources, saves = "index_dot", ("a", "b"), ("a", "b", "a_index", "b_index")

    def run(self, out: Any = None) -> Any:
        a_index = index_or_plan(self.a_index, self.a_count, self.a.shape[0])
        b_index = index_or_plan(self.b_index, self.b_count, self.b.shape[0])
        return _native.index_dot(self.a, a_index, self.b, b_index, negative=self.negative)

    def results(self, xp: Namespace) -> tuple[Spec]:
        count = self.a_index.shape[0] if self.a_count is None else self.a_count
        return (Spec((count, *self.a.shape[1:-1]), self.a.dtype),)

    def gradients(self, xp: Namespace, wanted: Sequence[bool], _: None, grad: Tensor) -> Gradients:
        a, b = (self.a, self.a_index, self.a_count), (self.b, self.b_index, self.b_count)

        def gradient(own: tuple[Any, ...], other: tuple[Any, ...]) -> Tensor:
            tables, indices, counts = zip(own, other, strict=True)
            indexing: Any = (
                *indices,
                *counts,
                *(table.shape[0] for table in tables),
                "sum",
                0,
                self.negative,
            )
            return xp.call(Aggregate(tables[1], grad[..., None], *indexing))[0]

        return gradient(a, b) if wanted[0] else None, gradient(b, a) if wanted[1] else None
