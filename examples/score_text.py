"""Scores each token of a text with a language model, beside PyTorch's own way.

python examples/score_text.py "The cat sat on the mat." --model distilbert/distilgpt2

Needs PyTorch and Transformers. The model is downloaded from Hugging Face on first use.
"""

import argparse
import itertools
import statistics
import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile
from transformers import AutoModelForCausalLM, AutoTokenizer

import tensieve.torch

Scorer = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def with_tensieve(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    log_prob, entropy, _ = tensieve.torch.target_log_prob(logits, target, entropy=True)
    assert log_prob is not None
    assert entropy is not None
    return log_prob, entropy


def with_pytorch(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    table = logits.log_softmax(-1, dtype=torch.float32)
    return table.gather(-1, target[..., None])[..., 0], -(table.exp() * table).sum(-1)


def median_seconds(score: Scorer, logits: Tensor, target: Tensor) -> float:
    times = []
    for _ in range(7):
        start = time.perf_counter()
        score(logits, target)[1].cpu()  # waits for the device
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def peak_bytes(score: Scorer, logits: Tensor, target: Tensor) -> int:
    """The most memory that one call holds from PyTorch's allocator."""
    if logits.is_cuda:
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        score(logits, target)
        return torch.cuda.max_memory_allocated() - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as trace:
        score(logits, target)
    events = sorted(trace.events() or [], key=lambda event: event.time_range.start)
    return int(max(itertools.accumulate(event.self_cpu_memory_usage for event in events)))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", help="the text to score, or - for standard input")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    return parser.parse_args()


@torch.no_grad()
def main() -> None:
    arguments = parse_arguments()
    text = sys.stdin.read() if arguments.text == "-" else arguments.text
    try:
        tokenizer = AutoTokenizer.from_pretrained(arguments.model)
        model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype="auto")
    except (OSError, ValueError) as error:
        sys.exit(f"cannot load {arguments.model}: {error}")

    # The first token is only context, so a start token goes first where the model has one.
    start = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]
    tokens = start + tokenizer.encode(text, add_special_tokens=False)
    longest = getattr(model.config, "max_position_embeddings", len(tokens))
    if not 2 <= len(tokens) <= longest:
        sys.exit(f"the text makes {len(tokens)} tokens; this model scores 2 to {longest}")

    ids = torch.tensor([tokens], device=arguments.device)
    logits, target = model.to(ids.device)(ids).logits[:, :-1], ids[:, 1:]
    ours, theirs = with_tensieve(logits, target), with_pytorch(logits, target)

    print(f"{'token':20}{'log-prob':>12}{'PyTorch':>12}{'entropy':>12}{'PyTorch':>12}")
    rows = torch.stack([ours[0], theirs[0], ours[1], theirs[1]], -1)[0].tolist()
    for token, row in zip(tokens[1:], rows, strict=True):
        print(f"{tokenizer.decode([token])!r:20}" + "".join(f"{value:12.5f}" for value in row))

    print(f"\nlogits {tuple(logits.shape)}, {logits.nbytes / 1e6:.1f} MB on {logits.device}")
    for name, score in (("Tensieve", with_tensieve), ("PyTorch", with_pytorch)):
        milliseconds = 1e3 * median_seconds(score, logits, target)
        megabytes = peak_bytes(score, logits, target) / 1e6
        print(f"{name:10}{milliseconds:9.3f} ms{megabytes:10.3f} MB of extra memory at the peak")


if __name__ == "__main__":
    main()
