"""Compares results with what the catalogue's references expect."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from catalogue.arrays import pieces
from catalogue.bounds import Bounds

Expected = Sequence[Tensor | Bounds]


def _holds(right: Tensor | Bounds, result: Tensor) -> bool:
    if (result.shape, result.dtype) != (right.shape, right.dtype):
        return False
    if isinstance(right, Bounds):
        return not right.misses(result).any()
    return torch.equal(result, right)


def all_hold(expected: Expected, results: Sequence[Tensor]) -> bool:
    return len(results) == len(expected) and all(map(_holds, expected, results))


def _relative_miss(right: Tensor | Bounds, result: Tensor) -> float:
    if result.shape != right.shape:
        return math.inf
    ends = (right.low, right.high) if isinstance(right, Bounds) else (right, right)
    flat = [tensor.reshape(-1) for tensor in (result, *ends)]
    miss = norm = 0.0
    for piece in pieces(flat[0], 0):
        got, low, high = (tensor[piece].float() for tensor in flat)
        miss += float((got - got.clamp(low, high)).square().sum())
        norm += float(high.square().sum())
    return math.sqrt(miss / norm) if norm else miss


def relative_miss(expected: Expected, results: Sequence[Tensor]) -> float:
    """The norm of what lies outside the bounds, over the norm of the right result.

    A peer may leave out the last results.
    """
    pairs = zip(expected[: len(results) or 1], results, strict=True)
    return sum(_relative_miss(*pair) for pair in pairs if not _holds(*pair))
