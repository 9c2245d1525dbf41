"""Token log-probabilities. The value and the gradient are the library's, as in log-softmax."""

import math
import numbers
import operator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .._types import LogProbs
from ._arguments import aligned, as_floats, as_indices, as_mask, compiled
from ._kernel import Arrays, Call, Kernel, Options, Spec, broadcast_zero, jvp_of
from ._softmax import Derivative, Tangent, as_result, computing_type

_NAME = "target_log_prob"


def _scores(
    options: Options, logits: jax.Array, target: Any, mask: Any, temperature: Any
) -> list[jax.Array]:
    """Has the derivatives of (log_prob, entropy, stats), though not their values at the edges."""
    left_out = jnp.zeros((), bool) if mask is None else mask.astype(bool)
    if target is not None and options.ignore_index is not None:
        left_out |= (target == options.ignore_index)[..., None]
    x = jnp.where(left_out, -jnp.inf, logits.astype(computing_type(logits.dtype)))
    absent = x == -jnp.inf
    peak = x.max(-1, initial=-jnp.inf)
    scale = 1 if temperature is None else temperature[..., None]
    z = (x - jnp.where(peak == -jnp.inf, 0, peak)[..., None]) / scale

    finite_z = jnp.where(absent, 0, z)
    weight = jnp.where(absent, 0, jnp.exp(finite_z))
    total, moment = weight.sum(-1), (finite_z * weight).sum(-1)
    divisor = jnp.where(total == 0, 1, total)
    log_prob = -jnp.log(divisor)
    if target is not None:
        columns = jax.lax.broadcasted_iota(target.dtype, x.shape, x.ndim - 1)
        chosen = (columns == target[..., None]) & ~left_out
        log_prob = jnp.where(chosen, z + log_prob[..., None], 0).sum(-1)
    stats = jnp.stack(jnp.broadcast_arrays(peak, total, moment), -1)
    return [log_prob, jnp.log(divisor) - moment / divisor, stats]


def _pull_back(call: Call, inputs: Arrays, cotangents: Arrays, out: Spec) -> jax.Array:
    """The gradient of the logits, by the formula."""
    logits, *rest = inputs

    def weighed(logits: jax.Array) -> Any:
        pairs = zip(_scores(call.options, logits, *rest), cotangents, strict=True)
        return sum((score * weight).sum() for score, weight in pairs if weight is not None)

    gradient: jax.Array = jax.grad(weighed)(jnp.broadcast_to(logits, out.shape))
    return gradient


class _LogProb(Kernel):
    """(logits, target, mask, temperature) -> (log_prob, entropy, stats)."""

    def run(self, operands: Arrays, call: Call) -> Arrays:
        # `in_place` is only passing through, on its way to the gradient.
        return super().run(operands, replace(call, options=replace(call.options, in_place=False)))

    def jvp(self, operands: Arrays, tangents: Arrays, results: Arrays, call: Call) -> Arrays:
        if tangents[3] is not None:
            raise NotImplementedError(
                f"{_NAME}: temperature has no gradient; wrap it in jax.lax.stop_gradient"
            )
        return _tangent([*operands, results[2], tangents[0]], call.results, call.options)


class _LogProbTangent(Tangent):
    """(logits, target, mask, temperature, stats, logits_tangent) -> the results' tangents."""

    def formula(self, call: Call, *operands: Any) -> Arrays:
        *inputs, _, tangent = operands
        inputs[0], tangent = jnp.broadcast_arrays(inputs[0], tangent)
        found = jvp_of(partial(_scores, call.options), inputs, [tangent, None, None, None])
        return list(map(as_result, found, call.results))

    def transpose(self, operands: Arrays, cotangents: Arrays, call: Call) -> Arrays:
        *inputs, stats, logits = operands
        log_prob_grad, entropy_grad, stats_grad = cotangents
        assert call.results[2] is not None
        out = Spec((*call.results[2].shape[:-1], logits.shape[-1]), logits.dtype)
        if stats_grad is not None:
            return *[None] * 5, _pull_back(call, inputs, cotangents, out)
        if log_prob_grad is None and inputs[1] is not None:
            # The target still says which rows are ignored.
            log_prob_grad = broadcast_zero(stats.ndim - 1, stats.dtype)
        return *[None] * 5, *_grad(
            [*inputs, stats, log_prob_grad, entropy_grad], [out], call.options
        )


class _LogProbGrad(Derivative):
    """(logits, target, mask, temperature, stats, log_prob_grad, entropy_grad) -> logits_grad."""

    def formula(self, call: Call, *operands: Any) -> Arrays:
        *inputs, _, log_prob_grad, entropy_grad = operands
        assert call.results[0] is not None
        return [_pull_back(call, inputs, [log_prob_grad, entropy_grad, None], call.results[0])]


_log_prob = _LogProb(_NAME)
_tangent = _LogProbTangent(f"{_NAME}_tangent")
_grad = _LogProbGrad(f"{_NAME}_grad")


def target_log_prob(
    logits: ArrayLike,
    target: ArrayLike | None,
    *,
    mask: ArrayLike | None = None,
    temperature: ArrayLike = 1,
    ignore_index: int | None = None,
    entropy: bool = False,
    inplace_backward: bool = False,
) -> LogProbs[jax.Array]:
    """`tensieve.target_log_prob`, differentiable in `logits`. The last three options are static.

    `inplace_backward` lets the gradient take the buffer of the logits, which halves the memory.
    It is always safe, but costs a copy if the logits are needed later or are an argument of the
    compiled function that is not donated.
    """
    is_number = isinstance(temperature, numbers.Real)
    if isinstance(temperature, numbers.Real) and not 0 < float(temperature) < math.inf:
        raise ValueError(f"{_NAME}: temperature is {temperature}; it must be positive and finite")
    ignored = None if ignore_index is None else operator.index(ignore_index)
    options = Options(ignore_index=ignored, in_place=bool(inplace_backward))
    scale = None if is_number and temperature == 1 else temperature
    return _target_log_prob(logits, target, mask, scale, bool(entropy), options)


def _as_target(given: jax.Array, options: Options) -> tuple[jax.Array, Options]:
    """The target as the kernel takes it, and an `ignore_index` that JAX compares as exactly."""
    target, ignored = as_indices(_NAME, "target", given), options.ignore_index
    limits = jnp.iinfo(given.dtype)
    if ignored is None or not limits.min <= ignored <= limits.max:
        return target, replace(options, ignore_index=None)
    if given.dtype not in (jnp.uint32, jnp.uint64):
        return target, options
    # A huge unsigned target has been clamped, so the ignored ones are marked with -1.
    marked = jnp.where(given == given.dtype.type(ignored), -1, target)
    return marked, replace(options, ignore_index=-1)


@compiled("entropy", "options")
def _target_log_prob(
    logits: ArrayLike,
    target: ArrayLike | None,
    mask: ArrayLike | None,
    temperature: ArrayLike | None,
    entropy: bool,
    options: Options,
) -> LogProbs[jax.Array]:
    logits = jnp.atleast_1d(as_floats(_NAME, "logits", logits))
    rows = Spec(logits.shape[:-1], computing_type(logits.dtype))
    if target is not None:
        target, options = _as_target(jnp.asarray(target), options)
        if target.shape != rows.shape:
            raise ValueError(f"{_NAME}: target has shape {target.shape}; it must be {rows.shape}")
    if mask is not None:
        mask = aligned(_NAME, "mask", as_mask(mask), logits.shape)
    if temperature is not None:
        temperature = aligned(
            _NAME, "temperature", jnp.asarray(temperature, rows.dtype), rows.shape
        )
    stats = Spec((*rows.shape, 3), rows.dtype)
    results = [None if target is None else rows, rows if entropy else None, stats]
    return LogProbs(*_log_prob([logits, target, mask, temperature], results, options))
