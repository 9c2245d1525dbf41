"""What a language model's head computes from each row of logits."""

from math import inf, log, nan

import numpy as np

from .arrays import adding_type, arange, beside, exact, full, library, row_max
from .bounds import LOG_ERROR, SUM_ERROR, by_rows, limits_of, log_prob_error, near
from .entry import Benchmark, Operation, Staged
from .samples import FLOATS
from .softmaxes import draw_mask, left_out_of


def _for_each_row(logits, values, dtype):
    """With a last axis of 1, so that it broadcasts along the row."""
    return full(logits, logits.shape[:-1], values, dtype)[..., None]


def _row_inputs(logits, target, mask, temperature, ignore_index):
    """`(left_out, temperature, target, ignored)`. An ignored row is left out whole."""
    temperature = exact(_for_each_row(logits, temperature, adding_type(logits.dtype)))
    target = _for_each_row(logits, -1 if target is None else target, "int64")
    ignored = (
        _for_each_row(logits, False, "bool") if ignore_index is None else target == ignore_index
    )
    return left_out_of(logits, mask) | ignored, temperature, target, ignored


def _draw_rows(draw):
    """The arguments that target_log_prob shares with its gradient."""
    *batch, width = draw.shape(least_rank=1)
    batch, width, dtype = tuple(batch), width or 1, draw.dtype(FLOATS)
    mask, logits = draw_mask(draw, draw.rows((*batch, width), dtype))
    target = np.asarray(draw.random.integers(0, width, batch))
    ignore_index = draw.pick(None, -100, 0)
    if ignore_index is not None:
        target[draw.random.random(batch) < 0.3] = ignore_index
    each = draw.random.uniform(0.2, 3, draw.part_of(batch))
    temperature = draw.pick(1, 0.7, np.asarray(each, adding_type(dtype)))
    options = {"mask": mask, "temperature": temperature, "ignore_index": ignore_index}
    return {"logits": logits, "target": draw.integers(target), **options}


def _mask_sparing_targets(w):
    if w.workload.mask is None:
        return None
    return w.placed(w.mask.scatter(-1, w.target[..., None], False))


def _timed_rows(w):
    return {"logits": w.x, "target": w.target, "mask": w.once(_mask_sparing_targets)}


def _floor(logits, target, mask, entropy):
    numbers_a_row = 5 if entropy else 4  # the log-probability, three statistics, the entropy
    rows = numbers_a_row * max(logits.itemsize, 4) * target.numel() + target.nbytes
    return logits.nbytes + rows + (0 if mask is None else mask.nbytes)


def _torch_log_softmax(torch, logits, mask):
    return (logits if mask is None else torch.where(mask, -inf, logits)).log_softmax(-1)


def _jax_masked(jnp, logits, mask):
    return (logits if mask is None else jnp.where(mask, -inf, logits)).astype("float32")


# target_log_prob


def target_log_prob(logits, target, *, mask=None, temperature=1, ignore_index=None, entropy=False):
    xp, (eps, tiny), dtype = library(logits), limits_of(logits.dtype), adding_type(logits.dtype)
    columns = arange(logits, logits.shape[-1])

    def rows(logits, left_out, temperature, target, ignored):
        x = xp.where(left_out, -inf, exact(logits))
        top, counts = row_max(x, -1), x > -inf
        z = xp.where(counts, (x - top) / temperature, 0)
        terms = xp.where(counts, xp.exp(z), 0)
        total, first, second = (t.sum(-1, keepdims=True) for t in (terms, terms * z, terms * z * z))

        y = xp.where(left_out, -inf, xp.where(counts, z, -inf) - xp.log(total))
        y = xp.where((columns == target) & ~ignored, y, 0).sum(-1, keepdims=True)
        log_prob = near(y, xp.where(ignored, 0, log_prob_error(y, dtype)), dtype)

        underflow = len(columns) * tiny * -log(tiny)
        first_error = eps * (SUM_ERROR * abs(first) + 4 * second) + underflow
        h, none_left = xp.log(total) - first / total, left_out.all(-1)[..., None]
        h_error = log_prob_error(h, dtype) + first_error / total
        entropies = near(xp.where(none_left, 0, h), xp.where(none_left, 0, h_error), dtype)

        stats = xp.concatenate([top, total, first if entropy else nan * total], -1)
        stats_error = xp.concatenate([0 * total, SUM_ERROR * eps * total, first_error], -1)
        return [log_prob, entropies, near(stats, stats_error, dtype)]

    inputs = _row_inputs(logits, target, mask, temperature, ignore_index)
    log_prob, entropies, stats = by_rows(rows, -1, logits, *inputs)
    return (
        None if target is None else log_prob.reshape(logits.shape[:-1]),
        entropies.reshape(logits.shape[:-1]) if entropy else None,
        stats,
    )


def _sample_target_log_prob(draw):
    arguments = _draw_rows(draw)
    if arguments["ignore_index"] is None and draw.one_in(3):
        arguments["target"] = None
    return arguments | {"entropy": draw.one_in(2)}


def _torch_log_prob(torch, logits, target, mask, entropy):
    y = _torch_log_softmax(torch, logits, mask)
    log_prob = y.gather(-1, target[..., None])[..., 0]
    return [log_prob, -(y.exp() * y).sum(-1)] if entropy else [log_prob]


def _fused_log_prob(torch, logits, target, mask, entropy):
    return _torch_log_prob(torch, logits.float(), target, mask, entropy)


def _jax_log_prob(jax, jnp, logits, target, mask, entropy):
    masked = _jax_masked(jnp, logits, mask)
    log_total = jax.nn.logsumexp(masked, -1, keepdims=True)
    log_prob = (jnp.take_along_axis(logits, target[..., None], -1) - log_total)[..., 0]
    y = masked - log_total
    return [log_prob, -(jnp.exp(y) * y).sum(-1)] if entropy else [log_prob]


TARGET_LOG_PROB = Operation(
    target_log_prob,
    example=lambda e: {"logits": e.x, "target": e.target, "mask": e.mask, "entropy": True},
    sample=_sample_target_log_prob,
    benchmarks=[
        Benchmark(
            arguments=lambda w: _timed_rows(w) | {"entropy": w.entropy},
            floor=_floor,
            peers={
                "eager": [_torch_log_prob],
                "compile": [_fused_log_prob],
                "jax": [_jax_log_prob],
            },
        )
    ],
)


# Its gradient


def target_log_prob_grad(
    log_prob_grad,
    logits,
    target,
    stats,
    *,
    entropy_grad=None,
    mask=None,
    temperature=1,
    ignore_index=None,
    vocab_start=None,
):
    """Rows of only -inf are not covered."""
    xp, (eps, tiny) = library(logits), limits_of(logits.dtype)
    columns = arange(logits, logits.shape[-1]) + (vocab_start or 0)

    def rows(logits, left_out, temperature, target, _, stats, by_target, by_entropy):
        top, total, first = (exact(stats[..., i : i + 1]) for i in range(3))
        z = (exact(logits) - top) / temperature
        p, z = xp.exp(z) / total, xp.where(z > -inf, z, 0)
        mean = 0 if entropy_grad is None else first / total
        hit = columns == target
        by_target = xp.where((hit & left_out).any(-1)[..., None], 0, by_target)
        value = hit * by_target - p * (by_target + by_entropy * (z - mean))

        # A probability inherits its logarithm's error, but one over exp(-19) no more than a sum's.
        surprise = 1 + xp.log(total) - z
        p_error = LOG_ERROR * surprise
        p_error = eps * p * xp.where(surprise < 20, p_error.clip(max=SUM_ERROR), p_error) + tiny
        weight = abs(by_target) + abs(by_entropy) * (surprise - mean)
        error = hit * (4 * eps * abs(by_target)) + p_error * weight + tiny
        value, error = (xp.where(left_out, 0, array / temperature) for array in (value, error))
        return [near(value, error, logits.dtype)]

    inputs = _row_inputs(logits, target, mask, temperature, ignore_index)
    grads = [0 if grad is None else grad for grad in (log_prob_grad, entropy_grad)]
    grads = [exact(_for_each_row(logits, grad, stats.dtype)) for grad in grads]
    return by_rows(rows, -1, logits, *inputs, stats, *grads)[0]


def _example_grad(e):
    stats = np.stack([e.x.max(-1), np.full(4, 2.5, "float32"), np.full(4, -1, "float32")], -1)
    inputs = {"log_prob_grad": e.other[:, 0], "logits": e.x, "target": e.target, "stats": stats}
    options = {"entropy_grad": e.other[:, 1], "mask": e.mask, "temperature": 1 + abs(e.other[:, 2])}
    return inputs | options


def _sample_grad(draw):
    arguments, entropy = _draw_rows(draw), draw.one_in(2)
    _, entropies, stats = target_log_prob(**arguments, entropy=True)
    if np.isnan(entropies.nearest).any():  # A mask has left a row with only -inf.
        return _sample_grad(draw)
    stats = stats.nearest if entropy else np.where([True, True, False], stats.nearest, nan)
    by_target, by_entropy = (draw.numbers(entropies.shape, stats.dtype) for _ in range(2))
    arguments |= {"log_prob_grad": by_target, "entropy_grad": by_entropy if entropy else None}
    arguments["stats"] = stats
    return arguments | _draw_last_shard(draw, **arguments) if draw.one_in(3) else arguments


def _draw_last_shard(draw, logits, target, mask, log_prob_grad, **_):
    """The arguments that change for the last columns alone, as one shard of a vocabulary."""
    start = draw.below(logits.shape[-1])
    shard = {"logits": logits[..., start:], "vocab_start": start}
    if mask is None:
        return shard
    mask = np.broadcast_to(mask, logits.shape)
    dropped = np.take_along_axis(mask, beside(logits, target, "int64").clip(0)[..., None], -1)
    by_target = np.where(dropped[..., 0], 0, log_prob_grad)
    return shard | {"mask": mask[..., start:], "log_prob_grad": by_target}


def _timed_grad(w):
    stats = target_log_prob(**_timed_rows(w), entropy=w.entropy)[2].nearest
    by_target = w.random("row_grad", w.shape[:-1], stats.dtype)
    by_entropy = w.random("entropy_grad", w.shape[:-1], stats.dtype) if w.entropy else None
    return _timed_rows(w) | {"log_prob_grad": by_target, "entropy_grad": by_entropy, "stats": stats}


@Staged
def _torch_grad(torch, log_prob_grad, logits, target, entropy_grad, mask):
    """What autograd runs, given the saved log-softmax."""
    y = _torch_log_softmax(torch, logits, mask)

    def backward():
        if entropy_grad is None:
            y_grad = torch.zeros_like(y)
        else:
            y_grad = y.exp().mul_(y).mul_(-entropy_grad.to(y.dtype)[..., None])
        y_grad.scatter_add_(-1, target[..., None], log_prob_grad.to(y.dtype)[..., None])
        return torch._log_softmax_backward_data(y_grad, y, -1, y.dtype)

    return backward


def _fused_grad(torch, log_prob_grad, logits, target, stats, entropy_grad, mask):
    maximum, total, moment = stats[..., None].unbind(-2)
    z = logits - maximum
    p = z.exp() / total
    is_target = torch.arange(logits.shape[-1], device=logits.device) == target[..., None]
    grad = log_prob_grad[..., None] * (is_target.to(p.dtype) - p)
    if entropy_grad is not None:
        grad -= entropy_grad[..., None] * p * (z - moment / total)
    return (grad if mask is None else torch.where(mask, 0, grad)).to(logits.dtype)


def _jax_grad(jax, jnp, log_prob_grad, logits, target, stats, entropy_grad, mask):
    maximum, total, moment = jnp.split(stats, 3, -1)
    z = _jax_masked(jnp, logits, mask) - maximum
    p = jnp.exp(z) / total
    grad = log_prob_grad[..., None] * (jax.nn.one_hot(target, logits.shape[-1]) - p)
    if entropy_grad is not None:
        grad -= entropy_grad[..., None] * p * (z - moment / total)
    return grad.astype(logits.dtype)


TARGET_LOG_PROB_GRAD = Operation(
    target_log_prob_grad,
    example=_example_grad,
    sample=_sample_grad,
    benchmarks=[
        Benchmark(
            arguments=lambda w: w.once(_timed_grad),
            floor=lambda logits, target, mask, entropy: (
                _floor(logits, target, mask, entropy) + logits.nbytes
            ),
            peers={"eager": [_torch_grad], "compile": [_fused_grad], "jax": [_jax_grad]},
        )
    ],
)
