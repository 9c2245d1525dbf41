"""Token log-probabilities, over logits that have at least one axis.

`temperatures`, if given, replaces `temperature`. With `inplace_backward`, an adapter may write the
gradient over the logits.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .. import _native
from . import Gradients, Namespace, Number, Operation, Size, Spec, Tensor, spec_of
from .softmax import LogSoftmax, cleared, mask_union, minus_mean

NO_TEMPERATURE_GRADIENT = "target_log_prob: temperature has no gradient; detach it"


class _Rows(Operation):
    """What the operation and its gradient share."""

    logits: Tensor
    temperatures: Tensor | None
    target: Tensor | None
    mask: Tensor | None
    temperature: Number
    ignore_index: int | None

    def options(self) -> dict[str, Any]:
        temperature = self.temperature if self.temperatures is None else self.temperatures
        return {"mask": self.mask, "temperature": temperature, "ignore_index": self.ignore_index}

    def divisor(self) -> Any:
        return self.temperature if self.temperatures is None else self.temperatures[..., None]

    def ignored(self, xp: Namespace) -> Tensor | None:
        """The rows that are ignored, with a last axis of extent 1."""
        if self.target is None or self.ignore_index is None:
            return None
        return (xp.astype(self.target, xp.integer) == self.ignore_index)[..., None]

    def dropped(self, xp: Namespace) -> Tensor | None:
        """The places that are left out, or in an ignored row."""
        ignored = self.ignored(xp)
        return self.mask if ignored is None else mask_union(self.mask, ignored)


@dataclass
class TargetLogProb(_Rows):
    """Gives `log_prob`, `entropy` and `stats`."""

    logits: Tensor
    temperatures: Tensor | None
    target: Tensor | None
    mask: Tensor | None
    temperature: Number
    ignore_index: int | None
    entropy: bool
    inplace_backward: bool

    name, result_count = "target_log_prob", 3
    sources = ("logits", "temperatures")  # So that a gradient of the latter is refused, not lost.
    saves, saves_result = ("logits", "temperatures", "target", "mask"), True

    def run(self, out: Any = None) -> Any:
        return _native.target_log_prob(
            self.logits, self.target, entropy=self.entropy, out=out, **self.options()
        )

    def results(self, xp: Namespace) -> tuple[Spec | None, ...]:
        rows = Spec(self.logits.shape[:-1], xp.computing_type(self.logits.dtype))
        stats = Spec((*rows.shape, 3), rows.dtype)
        return None if self.target is None else rows, rows if self.entropy else None, stats

    def gradients(
        self, xp: Namespace, wanted: Sequence[bool], stats: Tensor, *grads: Tensor | None
    ) -> Gradients:
        if wanted[1]:
            raise NotImplementedError(NO_TEMPERATURE_GRADIENT)
        log_prob_grad, entropy_grad, stats_grad = grads
        # First, since the other part may overwrite the logits.
        total = None if stats_grad is None else self.stats_gradient(xp, stats, stats_grad)
        if log_prob_grad is not None or entropy_grad is not None:
            arguments = self.gradient_arguments(xp, stats, log_prob_grad, entropy_grad)
            part = xp.call(TargetLogProbGrad(*arguments))
            if total is None:
                return part, None
            total = total + xp.astype(part, total.dtype)
        return xp.astype(total, self.logits.dtype), None

    def gradient_arguments(
        self,
        xp: Namespace,
        stats: Tensor,
        log_prob_grad: Tensor | None,
        entropy_grad: Tensor | None,
        vocab_start: int | None = None,
    ) -> tuple[Any, ...]:
        """Those of `TargetLogProbGrad`."""
        if log_prob_grad is None and self.target is not None:
            # The target is still passed, to say which rows are ignored.
            log_prob_grad = xp.zeros(self.target.shape, stats)
        return (
            *(self.logits, log_prob_grad, entropy_grad),
            *(self.temperatures, self.target, self.mask, xp.detach(stats)),
            *(self.temperature, self.ignore_index, vocab_start, self.inplace_backward),
        )

    def stats_gradient(
        self,
        xp: Namespace,
        stats: Tensor,
        grad: Tensor,
        sum_over_shards: Callable[[Tensor], Tensor] = lambda count: count,
    ) -> Tensor:
        """The logits' gradient through `stats`. Equal maxima share the maximum's evenly."""
        peak, total, moment = (stats[..., k : k + 1] for k in range(3))
        peak_grad, total_grad, moment_grad = (grad[..., k : k + 1] for k in range(3))
        x, divisor = cleared(xp, self.logits, None), self.divisor()
        absent = mask_union(self.dropped(xp), x == -math.inf)
        is_peak = cleared(xp, xp.astype(x == peak, x.dtype), absent)
        z = (cleared(xp, x, absent) - cleared(xp, peak, peak == -math.inf)) / divisor
        absent = absent | (z == -math.inf)
        z = cleared(xp, z, absent)

        # The slopes along each z, and along all of them together, which is how the maximum acts.
        slope, joint_slope = xp.exp(z) * total_grad, total * total_grad
        if self.entropy:
            slope = slope + xp.exp(z) * (1 + z) * moment_grad
            joint_slope = joint_slope + (total + moment) * moment_grad
        ties = sum_over_shards(xp.sum(is_peak, -1))
        share = is_peak / xp.masked_fill(ties, ties == 0, 1)
        return cleared(xp, slope / divisor + share * (peak_grad - joint_slope / divisor), absent)


@dataclass
class TargetLogProbGrad(_Rows):
    """`(log_prob_grad * (onehot - p) - entropy_grad * p * (log(p) + entropy)) / temperature`."""

    logits: Tensor
    log_prob_grad: Tensor | None
    entropy_grad: Tensor | None
    temperatures: Tensor | None
    target: Tensor | None
    mask: Tensor | None
    stats: Tensor
    temperature: Number
    ignore_index: int | None
    vocab_start: Size | None
    inplace_backward: bool

    name = "target_log_prob_grad"
    sources = ("logits", "log_prob_grad", "entropy_grad", "temperatures")
    saves = (*sources, "target", "mask", "stats")

    def run(self, out: Any = None) -> Any:
        return _native.target_log_prob_grad(
            *(self.log_prob_grad, self.logits, self.target, self.stats),
            entropy_grad=self.entropy_grad,
            vocab_start=self.vocab_start,
            out=out,
            **self.options(),
        )

    def results(self, xp: Namespace) -> tuple[Spec]:
        return (spec_of(self.logits),)

    def gradients(self, xp: Namespace, wanted: Sequence[bool], _: None, grad: Tensor) -> Gradients:
        """Starts again from the logits, so that `stats` can count as a constant."""
        if wanted[3]:
            raise NotImplementedError(NO_TEMPERATURE_GRADIENT)
        if self.vocab_start is not None:
            raise NotImplementedError("target_log_prob has no second derivative for a shard")
        dropped, divisor = self.dropped(xp), self.divisor()
        z = (cleared(xp, self.logits, None) - self.stats[..., :1]) / divisor
        log_p = xp.call(LogSoftmax(z, dropped, len(z.shape) - 1, z.dtype))
        p = xp.exp(log_p)
        # How each log-probability moves along `grad`.
        direction = minus_mean(xp, cleared(xp, grad, dropped) / divisor, p, -1)

        parts, for_log_prob, for_entropy = [], None, None
        if self.log_prob_grad is not None:
            chosen = self._chosen(xp, dropped)
            for_log_prob = xp.sum(cleared(xp, direction, chosen == 0) * chosen, -1)[..., 0]
            if wanted[0]:
                scored = xp.sum(chosen, -1)
                parts.append(
                    cleared(xp, self.log_prob_grad[..., None], scored == 0) * scored * direction
                )
        if self.entropy_grad is not None:
            spread = minus_mean(xp, cleared(xp, log_p, p == 0), p, -1) * direction
            for_entropy = -xp.sum(p * spread, -1)[..., 0]
            if wanted[0]:
                parts.append(
                    self.entropy_grad[..., None] * (minus_mean(xp, spread, p, -1) + direction)
                )
        for_logits = None
        if parts:
            for_logits = cleared(xp, -p * sum(parts[1:], parts[0]) / divisor, dropped)
            for_logits = xp.astype(for_logits, self.logits.dtype)
        return (
            for_logits,
            for_log_prob if wanted[1] else None,
            for_entropy if wanted[2] else None,
            None,
        )

    def _chosen(self, xp: Namespace, dropped: Tensor | None) -> Tensor:
        """1 at each target that counts and 0 elsewhere, but NaN in a row whose target is bad."""
        *rows, width = self.logits.shape
        target = xp.astype(self.target, xp.integer)[..., None]
        columns = xp.arange(width, target).reshape((*[1] * len(rows), width))
        chosen = cleared(xp, xp.astype(columns == target, self.stats.dtype), dropped)
        bad, ignored = (target < 0) | (target >= width), self.ignored(xp)
        return xp.masked_fill(chosen, bad if ignored is None else bad & ~ignored, math.nan)
