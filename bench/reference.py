"""What each result may be: exact where data only moves, else bounded from float64.

An error is allowed only before the one rounding to the output's type. Rounding is monotonic, so a
right result lies between the rounded ends of the allowed interval, and no tolerance is added.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .inputs import computing_type
from .workloads import Shape

# The promised errors, in units of the computing type's epsilon.
LOG_ERROR = 16
SUM_ERROR = 100


class Bounds(NamedTuple):
    low: Tensor
    high: Tensor

    def hold(self, result: Tensor) -> bool:
        if (result.shape, result.dtype) != (self.low.shape, self.low.dtype):
            return False
        if self.low is self.high:
            return torch.equal(result, self.low)
        return bool(((self.low <= result) & (result <= self.high)).all())

    def relative_miss(self, result: Tensor) -> float:
        """The norm of what lies outside the bounds, over the norm of the right result."""
        if result.shape != self.low.shape:
            return math.inf
        flat = [tensor.reshape(-1) for tensor in (result, self.low, self.high)]
        miss = norm = 0.0
        for part in _slices(flat[0], 0):
            got, low, high = (tensor[part].float() for tensor in flat)
            miss += float((got - got.clamp(low, high)).square().sum())
            norm += float(high.square().sum())
        return math.sqrt(miss / norm) if norm else miss


def exactly(result: Tensor) -> Bounds:
    return Bounds(result, result)


def _around(exact: Tensor, epsilons: Tensor, dtype: torch.dtype) -> Bounds:
    error = epsilons * torch.finfo(computing_type(dtype)).eps
    return Bounds((exact - error).to(dtype), (exact + error).to(dtype))


def _slices(tensor: Tensor, axis: int) -> Iterator[tuple[slice, ...]]:
    """Cuts along `axis`, so that float64 temporaries fit a GPU's memory or a CPU's cache."""
    elements = 1 << (26 if tensor.is_cuda else 19)
    step = max(elements * tensor.shape[axis] // max(tensor.numel(), 1), 1)
    for start in range(0, tensor.shape[axis], step):
        yield (slice(None),) * axis + (slice(start, start + step),)


def _by_rows(
    reference: Callable[..., list[Bounds]], axis: int, x: Tensor, *others: Tensor | None
) -> list[Bounds]:
    """Joins the references of pieces that each hold whole rows along `axis`."""
    cut = 1 if axis == 0 else 0
    pieces = [
        reference(x[part], *(None if other is None else other[part] for other in others))
        for part in _slices(x, cut)
    ]
    return [
        Bounds(*(torch.cat(ends, cut) for ends in zip(*output, strict=True)))
        for output in zip(*pieces, strict=True)
    ]


def summed(terms: Tensor, shape: Shape) -> Bounds:
    if terms.shape == shape:
        return exactly(terms)
    aligned = (1,) * (terms.ndim - len(shape)) + shape
    total, size = terms.new_zeros((2, *aligned), dtype=torch.float64)
    for part in _slices(terms, 0):
        piece = terms[part].double()
        into = part if aligned[0] > 1 else ()
        total[into] += piece.sum_to_size(total[into].shape)
        size[into] += piece.abs().sum_to_size(size[into].shape)
    return _around(total.view(shape), SUM_ERROR * size.view(shape), terms.dtype)


def index_add(x: Tensor, index: Tensor, source: Tensor, axis: int) -> list[Bounds]:
    total = x.to(torch.float64, copy=True)
    size = total.abs()
    for part in _slices(source, axis):
        piece = source[part].double()
        total.index_add_(axis, index[part[axis]], piece)
        size.index_add_(axis, index[part[axis]], piece.abs())
    return [_around(total, SUM_ERROR * size, x.dtype)]


def _log_probs(x: Tensor, axis: int, left_out: Tensor | None = None) -> Tensor:
    wide = x.double() if left_out is None else x.double().masked_fill(left_out, -math.inf)
    return wide - wide.logsumexp(axis, keepdim=True)


def _entropy(y: Tensor) -> Tensor:
    return -(y.exp() * y.nan_to_num(neginf=0)).sum(-1)


def log_softmax(x: Tensor, axis: int) -> list[Bounds]:
    def piece(x: Tensor) -> list[Bounds]:
        y = _log_probs(x, axis)
        return [_around(y, LOG_ERROR * (1 - y), x.dtype)]

    return _by_rows(piece, axis, x)


def log_softmax_grad(y: Tensor, grad: Tensor, axis: int) -> list[Bounds]:
    def piece(y: Tensor, grad: Tensor) -> list[Bounds]:
        p, g = y.double().exp(), grad.double()
        size = g.abs() + p * g.abs().sum(axis, keepdim=True)
        return [_around(g - p * g.sum(axis, keepdim=True), SUM_ERROR * size, y.dtype)]

    return _by_rows(piece, axis, y, grad)


def target_log_prob(
    x: Tensor, target: Tensor, left_out: Tensor | None, entropy: bool
) -> list[Bounds]:
    def piece(x: Tensor, target: Tensor, left_out: Tensor | None) -> list[Bounds]:
        y = _log_probs(x, -1, left_out)
        outputs = [(y.gather(-1, target[..., None])[..., 0], LOG_ERROR)]
        if entropy:
            outputs.append((_entropy(y), SUM_ERROR))
        dtype = computing_type(x.dtype)
        return [_around(exact, error * (1 + exact.abs()), dtype) for exact, error in outputs]

    return _by_rows(piece, -1, x, target, left_out)


def target_log_prob_grad(
    x: Tensor,
    target: Tensor,
    left_out: Tensor | None,
    row_grad: Tensor,
    entropy_grad: Tensor | None,
) -> list[Bounds]:
    def piece(
        x: Tensor, target: Tensor, left_out: Tensor | None, g: Tensor, h: Tensor | None
    ) -> list[Bounds]:
        y = _log_probs(x, -1, left_out)
        p, g = y.exp(), g.double()[..., None]
        terms = [torch.zeros_like(p).scatter_(-1, target[..., None], g), -g * p]
        if h is not None:
            weight = -h[..., None] * p
            terms += [weight * y.nan_to_num(neginf=0), weight * _entropy(y)[..., None]]
        stacked = torch.stack(terms)
        return [_around(stacked.sum(0), SUM_ERROR * stacked.abs().sum(0), x.dtype)]

    return _by_rows(piece, -1, x, target, left_out, row_grad, entropy_grad)


def all_hold(expected: Sequence[Bounds], results: Sequence[Tensor]) -> bool:
    return len(results) >= len(expected) and all(map(Bounds.hold, expected, results))
