"""The linear forms beside PyTorch on whole logits, and tiles so small that a test crosses many."""

from contextlib import contextmanager
from functools import partial
from unittest import mock

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import tensieve.torch as tt
from tensieve.torch._linear import _layer, _tiling

BATCH, LENGTH, WIDTH, CLASSES, IGNORED = 3, 7, 5, 29, -100


@contextmanager
def small_tiles():
    """8 rows of all columns, or 8 rows of 12."""
    limits = _tiling.Limits(rows=0, rows_with_weight=0, columns=0, width=12, least_height=8)
    with (
        mock.patch.dict(_tiling.LIMITS, cpu=limits, cuda=limits),
        mock.patch.multiple(_layer, ALIGNMENT=4, _CONVERTED_EXTENT=8),
    ):
        yield


def draw(device="cpu", dtype=torch.float64, rows=(BATCH, LENGTH), width=WIDTH, classes=CLASSES):
    """`hidden`, `weight` and `bias`, and a target of which about a third is ignored."""
    generator = torch.Generator().manual_seed(0)
    shapes = (*rows, width), (classes, width), (classes,)
    layer = [torch.randn(shape, generator=generator, device="cpu") for shape in shapes]
    layer[1] *= 2 / max(width, 1) ** 0.5
    target = torch.randint(classes, rows, generator=generator, device="cpu")
    target[torch.rand(rows, generator=generator, device="cpu") < 0.3] = IGNORED
    return [each.to(device, dtype) for each in layer], target.to(device)


def ramp(like, low=0.5, high=2):
    """Numbers that differ from place to place."""
    shape = like.shape
    return torch.linspace(low, high, shape.numel(), device=like.device).view(shape).to(like.dtype)


def weighted(*results):
    """One number, through which each place of each result gets a gradient of its own."""
    return sum((each * ramp(each, k + 1, -1)).sum() for k, each in enumerate(results))


def logits_of(hidden, weight, bias, softcap=None, temperature=1):
    logits = functional.linear(hidden, weight, bias)
    logits = logits if logits.dtype == torch.float64 else logits.float()
    if softcap is not None:
        logits = softcap * torch.tanh(logits / softcap)
    return logits / (temperature[..., None] if torch.is_tensor(temperature) else temperature)


def stock_log_prob(hidden, weight, bias, target, entropy=False, **options):
    table = logits_of(hidden, weight, bias, **options).log_softmax(-1)
    index = target if target.ndim == table.ndim else target[..., None]
    is_ignored = index == IGNORED
    log_prob = table.gather(-1, index.clamp(min=0)).masked_fill(is_ignored, 0).view(target.shape)
    entropies = -(table.exp() * table).sum(-1).masked_fill(is_ignored.all(-1), 0)
    return (log_prob, entropies) if entropy else (log_prob,)


def log_prob(hidden, weight, bias, target, **options):
    found = tt.linear_log_prob(hidden, weight, target, bias=bias, ignore_index=IGNORED, **options)
    return tuple(each for each in found[:2] if each is not None)


def stock_cross_entropy(hidden, matrix, bias, target, softcap=None, z_loss=0, **options):
    logits = logits_of(hidden, matrix, bias, softcap).flatten(0, -2)
    reduction, weight = options.pop("reduction", "mean"), options.pop("weight", None)
    weight = None if weight is None else weight.to(logits.dtype)
    is_soft = target.is_floating_point()
    flat = target.flatten(0, -2 if is_soft else -1)
    is_counted = (flat[:, 0] if is_soft else flat) != IGNORED
    losses = functional.cross_entropy(logits, flat, weight, reduction="none", **options)
    losses = losses + z_loss * logits.logsumexp(-1).square() * is_counted
    if reduction == "none":
        return (losses.view(hidden.shape[:-1]),)
    divisor = is_counted.sum() if weight is None or is_soft else weight[flat[is_counted]].sum()
    return (losses.sum() if reduction == "sum" else losses.sum() / divisor,)


def cross_entropy(hidden, matrix, bias, target, **options):
    return (tt.linear_cross_entropy(hidden, matrix, target, linear_bias=bias, **options),)


def soft_target_for(hidden, weight):
    """Its rows do not add up to 1."""
    return ramp(hidden @ weight.T, 0, 200).sin().abs() / 10


def teacher_for(hidden, weight):
    """Wider than the student."""
    rows, classes = hidden.shape[:-1], weight.shape[0]
    return draw(hidden.device, hidden.dtype, rows, hidden.shape[-1] + 3, classes)[0]


def stock_divergence(hidden, weight, bias, teacher, beta=0, teacher_softcap=None, **options):
    reduction = options.pop("reduction", "none")
    s = logits_of(hidden, weight, bias, **options).log_softmax(-1)
    options["softcap"] = teacher_softcap
    t = logits_of(*(each.to(hidden.dtype) for each in teacher), **options).log_softmax(-1)

    def kl(p, q):
        return (p.exp() * (p - q)).sum(-1)

    if beta in (0, 1):
        rows = kl(s, t) if beta else kl(t, s)
    else:
        m = (beta * t.exp() + (1 - beta) * s.exp()).log()
        rows = beta * kl(t, m) + (1 - beta) * kl(s, m)
    return (rows if reduction == "none" else getattr(rows, reduction)(),)


def divergence(hidden, weight, bias, teacher, **options):
    biases = {"bias": bias, "teacher_bias": teacher[2]}
    return (tt.linear_divergence(hidden, weight, *teacher[:2], **biases, **options),)


def run(function, layer, *others, trains=(True, True, True), **options):
    """The results, and then the gradients of the tensors that train."""
    pairs = zip(layer, trains, strict=True)
    layer = [None if x is None else x.detach().requires_grad_(wanted) for x, wanted in pairs]
    results = function(*layer, *others, **options)
    leaves = [each for each in layer if each is not None and each.requires_grad]
    return [*(each.detach() for each in results), *torch.autograd.grad(weighted(*results), leaves)]


ALL, FROZEN = (True, True, True), (True, False, False)
TRAINS = pytest.mark.parametrize(
    "trains",
    [ALL, FROZEN, (False, True, False), (True, False, True)],
    ids=["all", "frozen", "weight", "bias"],
)
FORMS = {
    "log_prob": (log_prob, stock_log_prob),
    "mean": (cross_entropy, stock_cross_entropy),
    "divergence": (divergence, stock_divergence),
    "mean_divergence": tuple(partial(f, reduction="mean") for f in (divergence, stock_divergence)),
}
WITH_TEACHER = ("divergence", "mean_divergence")
EACH_FORM = pytest.mark.parametrize("form", FORMS)
BOTH_WAYS = pytest.mark.parametrize("trains", [ALL, FROZEN], ids=["all", "frozen"])


def problem(form, *arguments, **shape):
    """Our function and PyTorch's, the layer, and the target or the teacher."""
    layer, target = draw(*arguments, **shape)
    return *FORMS[form], layer, teacher_for(*layer[:2]) if form in WITH_TEACHER else target


def assert_same_bits(found, expected):
    assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
