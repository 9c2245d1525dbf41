"""The jobs of a language model's head, as Tensieve and each peer would do them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear

import tensieve.torch as tt

TOP = 20
# The columns of a tile, as TRL's trainers choose them.
TRL_CHUNK = 32_768


class Batch(NamedTuple):
    """In a job from logits, `hidden` and `teacher_hidden` are the logits, and have no weights."""

    hidden: Tensor
    weight: Tensor
    teacher_hidden: Tensor
    teacher_weight: Tensor
    target: Tensor
    advantage: Tensor


Form = Callable[[Batch], Tensor]
# From some rows' logits and the teacher's, and the batch of those rows, to a value for each.
Formula = Callable[[Tensor, Tensor, Batch], Tensor]


@dataclass(frozen=True)
class Job:
    """Each form gives the mean of `formula` over the rows, unless there is nothing to train."""

    formula: Formula
    ours: Form
    libraries: dict[str, Form]
    trains: tuple[str, ...] = ("hidden", "weight")
    has_teacher: bool = False
    from_logits: bool = False

    def logits(self, b: Batch) -> tuple[Tensor, Tensor]:
        if self.from_logits:
            return b.hidden, b.teacher_hidden
        logits = linear(b.hidden, b.weight)
        return logits, linear(b.teacher_hidden, b.teacher_weight) if self.has_teacher else logits

    def stock(self, b: Batch) -> Tensor:
        """In PyTorch's operators, with the softmax in float32."""
        values = self.formula(*self.logits(b), b)
        return values.mean() if self.trains else values


def _losses(logits: Tensor, _: Tensor, b: Batch) -> Tensor:
    return cross_entropy(logits.float(), b.target, reduction="none")


def _policy_terms(logits: Tensor, _: Tensor, b: Batch) -> Tensor:
    return -b.advantage * _losses(logits, _, b)


def _divergences(logits: Tensor, teacher_logits: Tensor, _: Batch, *, beta: float) -> Tensor:
    def kl(p: Tensor, q: Tensor) -> Tensor:
        return (p.exp() * (p - q)).sum(-1)

    student, teacher = logits.float().log_softmax(-1), teacher_logits.float().log_softmax(-1)
    if beta == 0:
        return kl(teacher, student)
    mixture = (beta * teacher.exp() + (1 - beta) * student.exp()).log()
    return beta * kl(teacher, mixture) + (1 - beta) * kl(student, mixture)


def _our_policy_loss(b: Batch) -> Tensor:
    log_prob = tt.linear_log_prob(b.hidden, b.weight, b.target).log_prob
    assert log_prob is not None
    return (b.advantage * log_prob).mean()


def _trl_log_prob(b: Batch) -> Tensor:
    from trl.kernels import ChunkedLogProbFunction

    options = 1.0, TRL_CHUNK, None, 1.0, ()  # No soft cap, scale or further outputs.
    log_prob: Tensor = ChunkedLogProbFunction.apply(b.hidden, b.weight, None, b.target, *options)[0]
    return log_prob


def _trl_divergence(b: Batch, *, beta: float) -> Tensor:
    from trl.kernels.chunked_divergence import ChunkedDivergenceFunction

    layers = b.hidden, b.weight, None, b.teacher_hidden, b.teacher_weight, None
    loss: Tensor = ChunkedDivergenceFunction.apply(*layers, beta)[0].mean()
    return loss


def _liger_loss(b: Batch) -> Tensor:
    from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss

    loss: Tensor = LigerFusedLinearCrossEntropyLoss()(b.weight, b.hidden, b.target)
    return loss


def _liger_divergence(b: Batch, *, beta: float) -> Tensor:
    from liger_kernel.transformers import LigerFusedLinearJSD

    loss: Tensor = LigerFusedLinearJSD(jsd_beta=beta)(*b[:4], None)
    return loss


def _policy(*trains: str) -> Job:
    trl = {"TRL": lambda b: (b.advantage * _trl_log_prob(b)).mean()}
    return Job(_policy_terms, _our_policy_loss, {**trl}, trains)


def _distillation(beta: float, **options: Any) -> Job:
    """The `options` are those of `linear_divergence`."""
    return Job(
        partial(_divergences, beta=beta),
        lambda b: tt.linear_divergence(*b[:4], beta=beta, **options).mean(),
        {
            "TRL": partial(_trl_divergence, beta=beta),
            "Liger": partial(_liger_divergence, beta=beta),
        },
        has_teacher=True,
    )


JOBS = {
    "loss": Job(
        _losses,
        lambda b: tt.linear_cross_entropy(b.hidden, b.weight, b.target),
        {"TRL": lambda b: -_trl_log_prob(b).mean(), "Liger": _liger_loss},
    ),
    "log_prob": _policy("hidden", "weight"),
    "frozen": _policy("hidden"),
    "kl": _distillation(0.0, reduction="mean"),
    "kl_unrounded": _distillation(0.0, reduction="mean", logits_dtype=torch.float32),
    "kl_by_row": _distillation(0.0),
    "jsd": _distillation(0.5, reduction="mean"),
    "kl_of_logits": Job(
        partial(_divergences, beta=0),
        lambda b: tt.divergence(b.hidden, b.teacher_hidden).mean(),
        {},
        trains=("hidden",),
        has_teacher=True,
        from_logits=True,
    ),
    "top_of_logits": Job(
        lambda logits, *_: logits.float().log_softmax(-1).topk(min(TOP, logits.shape[-1])).values,
        lambda b: tt.top_log_probs(b.hidden, min(TOP, b.hidden.shape[-1]))[0],
        {},
        trains=(),
        from_logits=True,
    ),
}


def draw(job: Job, shape: tuple[int, ...], dtype: torch.dtype, device: str) -> Batch:
    """For (tokens, width, vocabulary). The logits have a spread of 2, and the teacher is close."""
    tokens, width, vocabulary = shape
    generator = torch.Generator(device).manual_seed(0)

    def normal(*extents: int, spread: float = 1) -> Tensor:
        values = torch.empty(extents, dtype=dtype, device=device)
        return values.normal_(0, spread, generator=generator)

    def near(tensor: Tensor, spread: float) -> Tensor:
        return normal(*tensor.shape, spread=spread).add_(tensor) if job.has_teacher else tensor

    if job.from_logits:
        hidden, weight = normal(tokens, vocabulary, spread=2), normal(0)
    else:
        hidden, weight = normal(tokens, width), normal(vocabulary, width, spread=2 / width**0.5)
    teacher = near(hidden, 0.5), near(weight, 0.5 / width**0.5)
    target = torch.randint(vocabulary, (tokens,), device=device, generator=generator)
    return Batch(hidden, weight, *teacher, target, normal(tokens).float())
