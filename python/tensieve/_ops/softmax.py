"""Softmax, log-softmax and logsumexp.

The library gives the values and the gradients. Second derivatives are formulas, in the computing
type, in which a place that is left out counts for nothing, whatever it holds.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .. import _native
from . import DType, Gradients, Namespace, Operation, Shape, Spec, Tensor, spec_of, with_extent


def cleared(xp: Namespace, x: Tensor, mask: Tensor | None) -> Tensor:
    """`x` in the computing type, with 0 where `mask`."""
    x = xp.astype(x, xp.computing_type(x.dtype))
    return x if mask is None else xp.masked_fill(x, mask, 0)


def minus_mean(xp: Namespace, x: Tensor, p: Tensor, axis: int) -> Tensor:
    """`x` less its mean under the probabilities `p`."""
    return x - xp.sum(p * x, axis)


def mask_union(mask: Tensor | None, other: Tensor) -> Tensor:
    """A mask of any type, or None, joined with a bool one."""
    return other if mask is None else (mask != 0) | other


@dataclass
class _Normalise(Operation):
    x: Tensor
    mask: Tensor | None
    axis: int
    dtype: DType

    sources, saves, saves_result = ("x",), ("mask",), True

    def results(self, xp: Namespace) -> tuple[Spec]:
        return (Spec(self.x.shape, self.dtype),)


@dataclass
class _NormaliseGrad(Operation):
    y: Tensor
    y_grad: Tensor
    mask: Tensor | None
    axis: int
    dtype: DType

    sources, saves = ("y", "y_grad"), ("y", "y_grad", "mask")

    def results(self, xp: Namespace) -> tuple[Spec]:
        return (Spec(self.y.shape, self.dtype),)


class LogSoftmax(_Normalise):
    name = "log_softmax"

    def run(self, out: Any = None) -> Any:
        return _native.log_softmax(self.x, self.axis, mask=self.mask, dtype=self.dtype, out=out)

    def gradients(
        self, xp: Namespace, wanted: Sequence[bool], y: Tensor, grad: Tensor
    ) -> Gradients:
        return (xp.call(LogSoftmaxGrad(y, grad, self.mask, self.axis, self.x.dtype)),)


class LogSoftmaxGrad(_NormaliseGrad):
    """`y_grad - exp(y) * sum(y_grad)`."""

    name = "log_softmax_grad"

    def run(self, out: Any = None) -> Any:
        return _native.log_softmax_grad(
            self.y, self.y_grad, self.axis, mask=self.mask, dtype=self.dtype, out=out
        )

    def gradients(self, xp: Namespace, wanted: Sequence[bool], _: None, grad: Tensor) -> Gradients:
        grad, p = cleared(xp, grad, self.mask), xp.exp(cleared(xp, self.y, None))
        for_y = for_y_grad = None
        if wanted[0]:
            total = xp.sum(cleared(xp, self.y_grad, self.mask), self.axis)
            for_y = xp.astype(-grad * p * total, self.y.dtype)
        if wanted[1]:
            for_y_grad = cleared(xp, minus_mean(xp, grad, p, self.axis), self.mask)
            for_y_grad = xp.astype(for_y_grad, self.y.dtype)
        return for_y, for_y_grad


class Softmax(_Normalise):
    name = "softmax"

    def run(self, out: Any = None) -> Any:
        return _native.softmax(self.x, self.axis, mask=self.mask, dtype=self.dtype, out=out)

    def gradients(
        self, xp: Namespace, wanted: Sequence[bool], y: Tensor, grad: Tensor
    ) -> Gradients:
        return (xp.call(SoftmaxGrad(y, grad, self.mask, self.axis, self.x.dtype)),)


class SoftmaxGrad(_NormaliseGrad):
    """`y * (y_grad - sum(y * y_grad))`."""

    name = "softmax_grad"

    def run(self, out: Any = None) -> Any:
        return _native.softmax_grad(
            self.y, self.y_grad, self.axis, mask=self.mask, dtype=self.dtype, out=out
        )

    def gradients(self, xp: Namespace, wanted: Sequence[bool], _: None, grad: Tensor) -> Gradients:
        dtype, for_y, for_y_grad = self.y.dtype, None, None
        if wanted[0]:
            y, y_grad, weight = (
                cleared(xp, each, self.mask) for each in (self.y, self.y_grad, grad)
            )
            for_y = weight * minus_mean(xp, y_grad, y, self.axis)
            for_y = xp.astype(for_y - y_grad * xp.sum(weight * y, self.axis), dtype)
        if wanted[1]:  # The Jacobian of a softmax is symmetric.
            grad = xp.astype(grad, dtype)
            for_y_grad = xp.call(SoftmaxGrad(self.y, grad, self.mask, self.axis, dtype))
        return for_y, for_y_grad


@dataclass
class Logsumexp(Operation):
    """`x` has at least one axis, and the result keeps `axis`, with extent 1."""

    x: Tensor
    mask: Tensor | None
    axis: int

    name, sources, saves = "logsumexp", ("x",), ("x", "mask")

    def run(self, out: Any = None) -> Any:
        return _native.logsumexp(self.x, self.axis, mask=self.mask, keepdims=True, out=out)

    def results(self, xp: Namespace) -> tuple[Spec]:
        return (Spec(with_extent(self.x.shape, self.axis, 1), xp.computing_type(self.x.dtype)),)

    def gradients(self, xp: Namespace, wanted: Sequence[bool], _: None, grad: Tensor) -> Gradients:
        return (xp.call(LogsumexpGrad(self.x, grad, self.mask, self.axis)),)


@dataclass
class LogsumexpGrad(Operation):
    """`y_grad * softmax(x)`, but 0 in a row of only -inf."""

    x: Tensor
    y_grad: Tensor
    mask: Tensor | None
    axis: int

    name, sources, saves = "logsumexp_grad", ("x", "y_grad"), ("x", "y_grad", "mask")

    def run(self, out: Any = None) -> Any:
        return _native.logsumexp_grad(self.x, self.y_grad, self.axis, mask=self.mask, out=out)

    def results(self, xp: Namespace) -> tuple[Spec]:
        return (spec_of(self.x),)

    def gradients(self, xp: Namespace, wanted: Sequence[bool], _: None, grad: Tensor) -> Gradients:
        x = cleared(xp, self.x, None)
        absent = mask_union(self.mask, x == -math.inf)
        p, grad = xp.call(Softmax(x, absent, self.axis, x.dtype)), cleared(xp, grad, absent)
        for_x = None
        if wanted[0]:
            for_x = xp.call(SoftmaxGrad(p, grad * self.y_grad, absent, self.axis, self.x.dtype))
        return for_x, xp.sum(p * grad, self.axis) if wanted[1] else None


def merge_axes(
    xp: Namespace, x: Tensor, mask: Tensor | None, axes: Sequence[int]
) -> tuple[Tensor, Tensor | None, int]:
    """The arguments of a `Logsumexp` over these rising axes, which become one at the first.

    Reducing them in turn would round between them, and so share out a large maximum unevenly.
    """
    first, rank = axes[0], len(x.shape)
    if len(axes) == 1:
        return x, mask, first
    order = [*range(first), *axes, *(k for k in range(first, rank) if k not in axes)]

    def merged(tensor: Tensor) -> Tensor:
        own = (*[1] * (rank - len(tensor.shape)), *tensor.shape)
        if len(own) > rank or any(a != 1 and a != b for a, b in zip(own, x.shape, strict=True)):
            raise ValueError(
                f"logsumexp: mask has shape {tuple(tensor.shape)}; "
                f"it must broadcast to {tuple(x.shape)}"
            )
        shape = [x.shape[k] if k in axes else own[k] for k in range(rank)]
        extents = [shape[k] for k in order]
        extents[first : first + len(axes)] = [math.prod([shape[k] for k in axes])]
        return xp.permute(xp.broadcast_to(tensor.reshape(own), shape), order).reshape(extents)

    return merged(x), None if mask is None else merged(mask), first


def reduced_shape(shape: Shape, axes: Sequence[int], keepdims: bool) -> list[int]:
    return [
        1 if k in axes else extent for k, extent in enumerate(shape) if keepdims or k not in axes
    ]
