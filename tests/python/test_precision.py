"""The promises about bits and error, on the rows and lengths that strain them."""

import numpy as np
import pytest

import tensieve
from catalogue import copies, log_probs, softmaxes
from catalogue.arrays import adding_type
from catalogue.samples import FLOATS, ROW_FORMS, Draw

each_row = pytest.mark.parametrize("form", ROW_FORMS)
each_type = pytest.mark.parametrize("dtype", FLOATS)


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@each_row
@each_type
def test_the_error_of_a_long_row(kind, form, dtype):
    draw = Draw([ROW_FORMS.index(form), FLOATS.index(dtype)])
    x = draw.rows((1, 50_000 + draw.below(1000)), dtype, form=form)
    target, logits = x.astype(np.float64).argmax(-1), kind.put(x)
    wide = adding_type(dtype)
    y = tensieve.log_softmax(logits, dtype=kind.dtype(wide))
    kind.check(y, softmaxes.log_softmax(x, dtype=wide))
    kind.check(tensieve.softmax(logits, dtype=kind.dtype(wide)), softmaxes.softmax(x, dtype=wide))
    kind.check(tensieve.logsumexp(logits), softmaxes.logsumexp(x))

    options = {"temperature": 0.7, "entropy": True}
    found = tensieve.target_log_prob(logits, kind.put(target), **options)
    for pair in zip(found, log_probs.target_log_prob(x, target, **options), strict=True):
        kind.check(*pair)


@pytest.mark.parametrize("shape", [(1 << 20,), (1 << 18, 3), (3, 1 << 18)])
def test_the_error_of_a_long_sum(kind, shape):
    """A plain loop's roundings of a tenth all go one way."""
    terms = np.full(shape, 0.1, "float32")
    kept = tuple(extent if extent == 3 else 1 for extent in shape)
    kind.check(tensieve.expand_grad(kind.put(terms), kept), copies.expand_grad(terms, kept))


def row_results(kind, x, grad, target, offset):
    """All that the softmax family gives for dense rows that start `offset` elements in."""

    def put(rows):
        flat = kind.put(np.concatenate([np.zeros(offset, rows.dtype), rows.ravel()]))
        return kind.view(flat, rows.shape, (rows.shape[1], 1), offset)

    logits, target = put(x), kind.put(target)
    y, p, total = tensieve.log_softmax(logits), tensieve.softmax(logits), tensieve.logsumexp(logits)
    scores = tensieve.target_log_prob(logits, target, entropy=True)
    by_rows = tensieve.target_log_prob_grad(
        scores.log_prob, logits, target, scores.stats, entropy_grad=scores.entropy
    )
    tensors = y, tensieve.log_softmax_grad(y, put(grad)), *scores, by_rows
    tensors += p, tensieve.softmax_grad(p, put(grad)), total, tensieve.logsumexp_grad(logits, total)
    return [kind.get(tensor) for tensor in tensors]


@each_row
@each_type
def test_a_row_has_the_same_bits_in_any_batch_and_with_any_threads(kind, set_threads, form, dtype):
    draw = Draw([ROW_FORMS.index(form), FLOATS.index(dtype)])
    for widest in (8, 64, 1000, 40_000):
        width = 1 + draw.below(widest)
        batch = 2 + draw.below(60_000 // widest)
        x = draw.rows((batch, width), dtype, form=form)
        grad, target = draw.numbers(x.shape, x.dtype), x.astype(np.float64).argmax(-1)
        row = draw.below(batch)
        set_threads(1)
        together = row_results(kind, x, grad, target, 0)
        set_threads(draw.pick(2, 3))
        alone = row_results(kind, *(a[row : row + 1] for a in (x, grad, target)), draw.below(8))
        for whole, lone in zip(together, alone, strict=True):
            assert whole[row].tobytes() == lone[0].tobytes(), f"row {row} of {x.shape}"
