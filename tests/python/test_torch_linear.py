"""linear_log_prob, linear_cross_entropy and linear_divergence give what whole logits would."""

import math
from functools import partial

import pytest

import tensieve

torch = pytest.importorskip("torch")

from torch.testing import assert_close  # noqa: E402

import linear_cases as cases  # noqa: E402
import tensieve.torch as tt  # noqa: E402
from linear_cases import (  # noqa: E402
    ALL,
    BOTH_WAYS,
    CLASSES,
    EACH_FORM,
    FORMS,
    FROZEN,
    IGNORED,
    TRAINS,
    WITH_TEACHER,
    assert_same_bits,
    draw,
    problem,
    ramp,
    run,
)


@pytest.fixture(autouse=True)
def tiles(request):
    if "real_tiles" in request.fixturenames:
        yield
    else:
        with cases.small_tiles():
            yield


@pytest.fixture
def real_tiles():
    """Asks for the tiles that users get."""


# ---- Values and gradients ----


@TRAINS
@pytest.mark.parametrize("case", ["plain", "options", "temperatures", "several"])
def test_log_prob(device, case, trains):
    layer, target = draw(device)
    options = {
        "plain": {},
        "options": {"temperature": 0.7, "softcap": 3.0, "entropy": True},
        "temperatures": {"temperature": ramp(layer[0][0, :, 0])},
        "several": {"entropy": True, "softcap": 3.0},
    }[case]
    if case == "several":
        target = torch.stack([target, target.roll(1), target], -1)
    found = run(cases.log_prob, layer, target, trains=trains, **options)
    assert_close(found, run(cases.stock_log_prob, layer, target, trains=trains, **options))


@BOTH_WAYS
@pytest.mark.parametrize("used", ["entropy", "stats", "all"])
@pytest.mark.parametrize("has_target", [True, False])
def test_every_result_is_that_of_target_log_prob(device, has_target, used, trains):
    layer, target = draw(device)
    target = target if has_target else None
    options = {"entropy": True, "ignore_index": IGNORED, "softcap": 4.0, "temperature": 0.8}

    def chosen(found):
        stats = found.stats.masked_fill(found.stats.isinf(), 0)
        results = {"entropy": [found.entropy], "stats": [stats], "all": [*found[:2], stats]}[used]
        return [each for each in results if each is not None]

    def ours(hidden, weight, bias):
        return chosen(tt.linear_log_prob(hidden, weight, target, bias=bias, **options))

    def theirs(*layer):
        return chosen(tt.target_log_prob(torch.nn.functional.linear(*layer), target, **options))

    assert_close(run(ours, layer, trains=trains), run(theirs, layer, trains=trains))


@pytest.mark.parametrize("entropy", [True, False])
def test_the_stats_of_ignored_rows(device, entropy):
    (hidden, weight, _), target = draw(device)
    options = {"entropy": entropy, "ignore_index": IGNORED}
    found = tt.linear_log_prob(hidden, weight, target, **options)
    assert_close(found, tt.target_log_prob(hidden @ weight.T, target, **options), equal_nan=True)


@TRAINS
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("case", ["plain", "weights", "smoothing", "all"])
def test_cross_entropy(device, case, reduction, trains):
    layer, target = draw(device)
    weight = ramp(layer[2])
    options = {
        "plain": {},
        "weights": {"weight": weight},
        "smoothing": {"label_smoothing": 0.2},
        "all": {"weight": weight, "label_smoothing": 0.1, "softcap": 3.0, "z_loss": 0.05},
    }[case] | {"reduction": reduction, "trains": trains}
    found = run(cases.cross_entropy, layer, target, **options)
    assert_close(found, run(cases.stock_cross_entropy, layer, target, **options))


@BOTH_WAYS
@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("smoothing", [0, 0.2, 1])
def test_cross_entropy_with_soft_targets(device, smoothing, reduction, trains):
    layer, _ = draw(device)
    target = cases.soft_target_for(*layer[:2])
    for options in ({}, {"weight": ramp(layer[2]), "softcap": 3.0, "z_loss": 0.05}):
        options |= {"label_smoothing": smoothing, "reduction": reduction, "trains": trains}
        found = run(cases.cross_entropy, layer, target, **options)
        assert_close(found, run(cases.stock_cross_entropy, layer, target, **options))


@TRAINS
@pytest.mark.parametrize("beta", [0, 0.3, 1])
@pytest.mark.parametrize("case", ["plain", "options", "temperatures"])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_divergence(device, reduction, case, beta, trains):
    ours, theirs, layer, teacher = problem("divergence", device)
    options = {
        "plain": {},
        "options": {"temperature": 2.0, "softcap": 3.0, "teacher_softcap": 5.0},
        "temperatures": {"temperature": ramp(layer[0][:, :1, 0])},
    }[case] | {"beta": beta, "reduction": reduction, "trains": trains}
    assert_close(run(ours, layer, teacher, **options), run(theirs, layer, teacher, **options))


@EACH_FORM
@pytest.mark.parametrize(
    "shape", [{"rows": ()}, {"rows": (0,)}, {"rows": (2, 0)}, {"width": 0}, {"classes": 1}], ids=str
)
def test_small_and_empty_shapes(device, form, shape):
    ours, theirs, layer, other = problem(form, device, **shape)
    if form == "mean" and shape.get("rows") == ():
        other = other.clamp(min=0)
        theirs = lambda h, w, b, t: FORMS[form][1](h[None], w, b, t[None])  # noqa: E731
    assert_close(run(ours, layer, other), run(theirs, layer, other), equal_nan=True)


@EACH_FORM
def test_layouts(device, form):
    ours, _, (hidden, weight, bias), other = problem(form, device)
    hidden = hidden[:1].expand_as(hidden)
    clean = run(ours, [hidden.contiguous(), weight, bias], other)
    odd = [hidden, weight.T.contiguous().T, bias.repeat_interleave(2)[1::2]]
    other = other if form in WITH_TEACHER else other.T.contiguous().T.short()
    assert_close(run(ours, odd, other), clean)


@BOTH_WAYS
@pytest.mark.parametrize("form", ["log_prob", "mean"])
def test_an_ignored_row_may_hold_anything(device, form, trains):
    ours, _, layer, target = problem(form, device)
    expected = run(ours, layer, target, trains=trains)
    layer[0][target == IGNORED] = math.nan
    assert_same_bits(run(ours, layer, target, trains=trains), expected)


@pytest.mark.parametrize("form", ["log_prob", "mean"])
def test_a_weight_that_is_tied_to_the_embedding(device, form):
    ours, theirs, (_, weight, _), target = problem(form, device)

    def tied(function):
        return lambda weight: function(weight[target.roll(1) % CLASSES], weight, None, target)

    assert_close(*(run(tied(each), [weight], trains=[True]) for each in (ours, theirs)))


@BOTH_WAYS
def test_a_mean_of_no_rows_is_nan_with_no_gradient(device, trains):
    layer, target = draw(device)
    loss, *gradients = run(cases.cross_entropy, layer, target.fill_(IGNORED), trains=trains)
    assert loss.isnan()
    assert not any(each.any() for each in gradients)


def test_a_confident_row_keeps_its_loss_and_gradient(device):
    hidden, target = torch.ones(1, 1, device=device), torch.tensor([20], device=device)
    weight = torch.zeros(CLASSES, 1, device=device).index_fill(0, target, 30)
    rest = (CLASSES - 1) * math.exp(-30)
    found, _, weight_grad = run(cases.log_prob, [hidden, weight, None], target)
    assert (found.item(), weight_grad[20].item()) == pytest.approx((-rest, rest), rel=1e-4, abs=0)


# ---- Precision ----


def errors(found, right):
    return [float((a.double() - b).norm() / b.norm()) for a, b in zip(found, right, strict=True)]


@BOTH_WAYS
@EACH_FORM
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bits_are_as_accurate_as_eager_pytorch(device, dtype, form, trains):
    """Over a dozen tiles of rows and 8 of columns, where 16-bit sums would be twice as far off."""
    # We divide by the count after rounding and PyTorch before. Only for a power of two do both
    # round alike; otherwise the errors of so few numbers differ by a fifth either way, by chance.
    rows = 128 if form == "mean_divergence" else 96
    ours, theirs, layer, other = problem(form, device, dtype, rows=(rows,), width=32, classes=96)
    right = run(theirs, [each.double() for each in layer], other, trains=trains)
    found = run(ours, layer, other, trains=trains)
    assert [each.dtype for each in found] == [torch.float32] + [dtype] * sum(trains)
    eager = errors(run(theirs, layer, other, trains=trains), right)
    assert all(a <= 1.15 * b + 1e-6 for a, b in zip(errors(found, right), eager, strict=True))
    assert_same_bits(run(ours, layer, other, trains=trains), found)

    unrounded = errors(run(ours, layer, other, trains=trains, logits_dtype=torch.float32), right)
    assert unrounded[0] < 1e-6
    assert max(unrounded) < torch.finfo(dtype).eps / 2


@BOTH_WAYS
@EACH_FORM
def test_autocast(device, form, trains):
    ours, _, layer, other = problem(form, device, torch.float32)
    with torch.autocast(device, torch.bfloat16):
        found = run(ours, layer, other, trains=trains)
    other = [each.bfloat16() for each in other] if form in WITH_TEACHER else other
    expected = run(ours, [each.bfloat16() for each in layer], other, trains=trains)
    assert {each.dtype for each in found} == {torch.float32}
    assert_same_bits([a.to(b.dtype) for a, b in zip(found, expected, strict=True)], expected)


@BOTH_WAYS
@EACH_FORM
def test_a_loss_scale_saves_small_gradients_in_float16(device, form, trains):
    """Most probabilities are below float16's least number, and their gradients show it."""
    ours, theirs, (hidden, weight, bias), other = problem(form, device, torch.float16)
    for each in [bias, other[2]] if form in WITH_TEACHER else [bias]:
        each[4:] -= 20
    weight[:4] = 0  # So that the gradient of `hidden` comes from the improbable classes alone.
    other = other if form in WITH_TEACHER else other.clamp(max=3)

    def scaled(function):
        return lambda *arguments: [2.0**13 * function(*arguments)[0].sum()]

    layer = [hidden, weight, bias]
    right = run(scaled(theirs), [each.double() for each in layer], other, trains=trains)
    found = run(scaled(ours), layer, other, trains=trains)
    assert errors(found, right)[1] < 0.05


def test_models_of_two_types_need_float32_logits(device):
    ours, theirs, layer, teacher = problem("divergence", device, torch.float32)
    teacher = [each.bfloat16() for each in teacher]
    with pytest.raises(TypeError, match=r"pass logits_dtype=torch\.float32"):
        ours(*layer, teacher)
    found = run(ours, layer, teacher, logits_dtype=torch.float32)
    assert_close(found, run(theirs, layer, teacher), rtol=1e-4, atol=1e-4)


@EACH_FORM
def test_a_value_has_the_same_bits_with_any_gradient(device, form):
    ours, _, layer, other = problem(form, device, torch.bfloat16)
    for trains in (ALL, FROZEN):
        assert_same_bits(run(ours, layer, other, trains=trains)[0], ours(*layer, other)[0])


@pytest.mark.gpu
@BOTH_WAYS
@EACH_FORM
def test_a_real_size(real_tiles, form, trains):
    """An odd vocabulary, with several tiles along both axes."""
    shape = {"rows": (14_001,), "width": 64, "classes": 50_257}
    ours, _, layer, other = problem(form, "cuda", torch.bfloat16, **shape)
    found = run(ours, layer, other, trains=trains)
    assert_same_bits(run(ours, layer, other, trains=trains), found)
    by_kernel = partial(FROM_LOGITS[form], other=other)
    right = run(by_kernel, [each.float() for each in layer], trains=trains)
    eager = errors(run(by_kernel, layer, trains=trains), right)
    torch.cuda.empty_cache()  # Other processes run these tests at the same time.
    assert all(a <= 1.05 * b + 1e-5 for a, b in zip(errors(found, right), eager, strict=True))


# These take far less memory than PyTorch's own.
linear = torch.nn.functional.linear
FROM_LOGITS = {
    "log_prob": lambda *x, other: tt.target_log_prob(linear(*x), other, ignore_index=IGNORED)[:1],
    "mean": lambda *x, other: [tt.cross_entropy(linear(*x), other)],
    "divergence": lambda *x, other: [
        tt.divergence(linear(*x), linear(*(each.to(x[0].dtype) for each in other)))
    ],
    "mean_divergence": lambda *x, other: [FROM_LOGITS["divergence"](*x, other=other)[0].mean()],
}


# ---- Errors ----


@pytest.mark.parametrize("form", ["log_prob", "mean"])
@pytest.mark.parametrize("bad", [CLASSES, -1])
def test_a_bad_target(device, form, bad):
    ours, _, layer, target = problem(form, device)
    target[2, 3] = bad
    with pytest.raises(IndexError, match=rf"target of row 17 is {bad}; it must be in \[0, 29\)"):
        ours(*layer, target.cpu())
    if device == "cuda":
        with pytest.raises(IndexError, match=rf"is {bad}; it must be in \[0, 29\)"):  # noqa: PT012
            ours(*layer, target)
            tensieve.synchronize()


def bad_calls(h, w, b, t):
    lp, ce = partial(tt.linear_log_prob, ignore_index=IGNORED), tt.linear_cross_entropy
    kl = partial(tt.linear_divergence, h, w)
    learned = torch.ones((), dtype=h.dtype, device=h.device, requires_grad=True)
    return [
        (lambda: lp(h, w.T, t), ValueError, r"hidden has shape \(3, 7, 5\) and weight \(5, 29\)"),
        (lambda: ce(h, w[None], t), ValueError, "input has shape .* and linear_weight"),
        (lambda: lp(h, w, t, bias=b[1:]), ValueError, r"bias has shape \(28,\)"),
        (lambda: lp(h, w, t[1:]), ValueError, r"target has shape \(2, 7\); it must be \(3, 7\)"),
        (lambda: ce(h, w, t[..., None]), ValueError, r"target has shape \(3, 7, 1\)"),
        (lambda: lp(h, w, t.float()), TypeError, "target is torch.float32"),
        (lambda: ce(h, w, t.float()), ValueError, r"or probabilities of shape \(3, 7, 29\)"),
        (lambda: ce(h, w, h @ w.T * learned), RuntimeError, "target has no gradient"),
        (lambda: ce(h, w, None), TypeError, "target is a NoneType"),
        (lambda: lp(h, w.tolist(), t), TypeError, "weight is a list"),
        (lambda: lp(h, w.float(), t), TypeError, "weight is torch.float32 and hidden"),
        (lambda: lp(h.long(), w.long(), t), TypeError, "hidden is torch.int64"),
        (lambda: lp(h, w.to("meta"), t), ValueError, "weight is on meta"),
        (lambda: lp(h, w, t, logits_dtype=torch.half), TypeError, "logits_dtype is torch.float16"),
        (lambda: lp(h, w, t, softcap=0), ValueError, "softcap"),
        (lambda: lp(h, w, t, temperature=-1), ValueError, "temperature"),
        (lambda: lp(h, w, t, temperature=b), ValueError, r"temperature has shape \(29,\)"),
        (lambda: lp(h, w, t, temperature=learned), RuntimeError, "temperature has no gradient"),
        (lambda: lp(h, w, t, vocab_start=0), ValueError, "group and vocab_start"),
        (lambda: ce(h, w, t, softcap=math.nan), ValueError, "softcap"),
        (lambda: ce(h, w, t, reduction="max"), ValueError, "reduction is 'max'"),
        (lambda: ce(h, w, t, label_smoothing=2), ValueError, "label_smoothing is 2"),
        (lambda: ce(h, w, t, z_loss=-1), ValueError, "z_loss is -1"),
        (lambda: ce(h, w, t, weight=b[1:]), ValueError, r"weight has shape \(28,\)"),
        (lambda: ce(h, w, t, weight=b * learned), RuntimeError, "weight has no gradient"),
        (lambda: kl(h, w, reduction="batchmean"), ValueError, "reduction is 'batchmean'"),
        (lambda: kl(h, w, beta=1.5), ValueError, "beta"),
        (lambda: kl(h, w, teacher_softcap=-1), ValueError, "teacher_softcap"),
        (lambda: kl(h, w[1:]), ValueError, r"\(3, 7, 29\) and the teacher's \(3, 7, 28\)"),
        (lambda: kl(h[..., 1:], w), ValueError, "teacher_hidden has shape"),
        (lambda: kl(h, w * learned), RuntimeError, "teacher_weight has no gradient"),
    ]


def test_an_error_names_its_cause(device):
    layer, target = draw(device)
    for call, error, words in bad_calls(*layer, target):
        with pytest.raises(error, match=words):
            call()
