import numpy as np
import pytest

import tensieve
from catalogue import log_probs
from kinds import FLOATS, normal

INF, NAN = np.inf, np.nan
TARGET = np.array([[0, 6, 3], [2, 2, 5]])
MASK = np.isin(np.arange(7), [1, 4])
CLOSE = 1e-5


def exactly(logits, **options):
    """(log_prob, entropy)"""
    results = log_probs.target_log_prob(logits.astype("float64"), TARGET, entropy=True, **options)
    return [result.nearest for result in results[:2]]


def finite_differences(function, x, step=1e-5):
    """The gradient of a scalar function."""
    x = x.astype(np.float64)
    nudges = step * np.eye(x.size).reshape(x.size, *x.shape)
    slopes = [(function(x + nudge) - function(x - nudge)) / (2 * step) for nudge in nudges]
    return np.reshape(slopes, x.shape)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("form", ["plain", "masked", "number", "tensor"])
def test_log_probabilities_and_their_gradient(kind, dtype, form):
    computing = "float64" if dtype == "float64" else "float32"
    logits = normal((2, 4, 7), dtype)[:, :-1]
    weights = normal((2, 2, 3), computing, seed=1)
    plain = {
        "plain": {},
        "masked": {"mask": MASK},
        "number": {"temperature": 0.7},
        "tensor": {"temperature": np.array([0.5, 1, 2], computing)},
    }[form]
    options = {name: kind.put(v) if np.ndim(v) else v for name, v in plain.items()}
    inputs = kind.put(logits), kind.put(TARGET)

    result = tensieve.target_log_prob(*inputs, entropy=True, **options)
    log_prob, entropy = exactly(logits, **plain)
    assert {part.dtype for part in result} == {kind.dtype(computing)}
    kind.check(result.log_prob, log_prob, CLOSE)
    kind.check(result.entropy, entropy, CLOSE)

    grad = tensieve.target_log_prob_grad(
        kind.put(weights[0]), *inputs, result.stats, entropy_grad=kind.put(weights[1]), **options
    )
    expected = finite_differences(lambda x: (weights * exactly(x, **plain)).sum(), logits)
    assert grad.dtype == kind.dtype(dtype)
    kind.check(grad, expected, {"float16": 2**-10, "bfloat16": 2**-7}.get(dtype, CLOSE))


def test_stats(kind):
    logits = kind.put([[1, 3], [-INF, -INF]], "float32")
    result = tensieve.target_log_prob(logits, None, temperature=2)
    assert isinstance(result, tensieve.LogProbs)
    assert result[:2] == (None, None)
    kind.check(result.stats, [[3, 1 + np.exp(-1), NAN], [-INF, 0, NAN]], CLOSE)
    stats = tensieve.target_log_prob(logits, None, temperature=2, entropy=True).stats
    kind.check(stats, [[3, 1 + np.exp(-1), -np.exp(-1)], [-INF, 0, 0]], CLOSE)


def test_the_gradient_of_the_entropy_alone_in_place(kind):
    values = normal((2, 3, 7))
    logits = kind.put(values)
    stats = tensieve.target_log_prob(logits, None, entropy=True).stats
    upstream = kind.put(np.broadcast_to(np.float32(1), (2, 3)))
    tensieve.target_log_prob_grad(None, logits, None, stats, entropy_grad=upstream, out=logits)
    expected = finite_differences(lambda x: exactly(x)[1].sum(), values)
    kind.check(logits, expected, CLOSE)


@pytest.mark.parametrize("ignored", [-100, 0])
def test_an_ignored_row_is_not_read(kind, ignored):
    inputs = kind.put([[NAN, NAN], [0, 0]], "float32"), kind.put([ignored, 1], "int32")
    log_prob, entropy, stats = tensieve.target_log_prob(*inputs, ignore_index=ignored, entropy=True)
    kind.check(log_prob, [0, -np.log(2)], CLOSE)
    kind.check(entropy, [0, np.log(2)], CLOSE)
    grad = tensieve.target_log_prob_grad(kind.full(2, 1), *inputs, stats, ignore_index=ignored)
    kind.check(grad, [[0, 0], [-0.5, 0.5]], CLOSE)


def test_a_target_that_is_left_out(kind):
    inputs, mask = (kind.full(3, 1), kind.put(0)), kind.put([True, False, False])
    log_prob, _, stats = tensieve.target_log_prob(*inputs, mask=mask)
    kind.check(log_prob, -INF)
    kind.check(tensieve.target_log_prob_grad(kind.full((), 1), *inputs, stats, mask=mask), [0] * 3)


def test_shards_of_a_vocabulary(kind):
    logits, target = kind.put(normal((2, 3, 7))), kind.put(TARGET)
    upstream = kind.put(normal((2, 3), seed=1))
    stats = tensieve.target_log_prob(logits, target).stats
    whole = kind.get(tensieve.target_log_prob_grad(upstream, logits, target, stats))
    for start, end in [(0, 3), (3, 3), (3, 7)]:
        shard = logits[..., start:end]
        grad = tensieve.target_log_prob_grad(upstream, shard, target, stats, vocab_start=start)
        kind.check(grad, whole[..., start:end], CLOSE)


@pytest.mark.parametrize("target", [-1, 7])
def test_a_target_out_of_range(kind, target):
    with kind.raises_late(IndexError, match=str(target)):
        tensieve.target_log_prob(kind.full((2, 7), 0), kind.put([0, target]))


@pytest.mark.parametrize("temperature", [0, -1.0, INF, NAN])
def test_a_bad_temperature(kind, temperature):
    with pytest.raises(ValueError, match="temperature"):
        tensieve.target_log_prob(kind.full(7, 0), None, temperature=temperature)


def test_bad_tensors(kind):
    logits, target, upstream = kind.full((2, 7), 0), kind.put([0, 1]), kind.full(2, 1)
    with pytest.raises(ValueError, match="target"):
        tensieve.target_log_prob(logits, target[:1])
    with pytest.raises(TypeError, match="target"):
        tensieve.target_log_prob(logits, upstream)
    for shape in [(), (2,)]:
        with pytest.raises(TypeError, match="temperature"):
            tensieve.target_log_prob(logits, target, temperature=kind.full(shape, 1, "float64"))
    with pytest.raises(ValueError, match="stats"):
        tensieve.target_log_prob_grad(upstream, logits, target, kind.full((2, 2), 1))
    with pytest.raises(ValueError, match="target"):
        tensieve.target_log_prob_grad(upstream, logits, None, kind.full((2, 3), 1))
