"""Fine-tunes a language model on a text file without building its logits, beside the usual way.

python examples/fine_tune.py notes.txt --model distilbert/distilgpt2 --save tuned

There are three phases:

- supervised: predict the text;
- policy gradient: continue the text, with a reward for using its pairs of tokens;
- distillation: match a teacher, which by default is the model as it was loaded.

Each runs twice from the same weights, with stock PyTorch and with Tensieve, and prints the losses,
the time of a step and its peak memory. The next phase goes on from Tensieve's weights.

Needs PyTorch and Transformers. The models are downloaded from Hugging Face on first use.
"""

import argparse
import copy
import itertools
import json
import math
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.profiler import ProfilerActivity, profile
from transformers import AutoModelForCausalLM, AutoTokenizer

import tensieve.torch as tt

IGNORED = -100
# A policy gradient needs samples of the model's own distribution, whatever its settings prefer.
PLAIN_SAMPLING = {
    "do_sample": True,
    "temperature": 1.0,
    "top_k": 0,
    "top_p": 1.0,
    "repetition_penalty": 1.0,
}


class Batch(NamedTuple):
    ids: Tensor
    # The token that follows each of `ids`, or IGNORED. It stays on the host, so that Tensieve can
    # skip the ignored rows without waiting for a GPU.
    target: Tensor
    # For the policy gradient, how much better than the others each sequence is.
    advantage: Tensor | None = None


Loss = Callable[[Any, Batch], Tensor]


# ---- The losses, from the last hidden state ----


class Head(NamedTuple):
    hidden: Tensor
    weight: Tensor
    bias: Tensor | None
    softcap: float | None


def head_of(model: Any, ids: Tensor) -> Head:
    """Runs all of the model but its last layer."""
    hidden = model.base_model(ids, use_cache=False).last_hidden_state
    layer, config = model.get_output_embeddings(), model.config.get_text_config()
    return Head(hidden, layer.weight, layer.bias, getattr(config, "final_logit_softcapping", None))


def supervised(model: Any, batch: Batch) -> Tensor:
    hidden, weight, bias, softcap = head_of(model, batch.ids)
    return tt.linear_cross_entropy(hidden, weight, batch.target, linear_bias=bias, softcap=softcap)


def policy_gradient(model: Any, batch: Batch) -> Tensor:
    hidden, weight, bias, softcap = head_of(model, batch.ids)
    log_prob = tt.linear_log_prob(
        hidden, weight, batch.target, bias=bias, softcap=softcap, ignore_index=IGNORED
    ).log_prob
    return -(batch.advantage * log_prob.sum(1)).mean()


def distillation(model: Any, batch: Batch, teacher: Any) -> Tensor:
    ours, theirs = head_of(model, batch.ids), head_of(teacher, batch.ids)
    return tt.linear_divergence(
        *(ours.hidden, ours.weight, theirs.hidden, theirs.weight),
        bias=ours.bias,
        teacher_bias=theirs.bias,
        softcap=ours.softcap,
        teacher_softcap=theirs.softcap,
        reduction="mean",
    )


# ---- The same from the logits, in stock PyTorch ----


def logits_of(model: Any, ids: Tensor) -> Tensor:
    return model(ids, use_cache=False).logits.flatten(0, 1).float()


def stock_supervised(model: Any, batch: Batch, reduction: str = "mean") -> Tensor:
    target = batch.target.flatten().to(batch.ids.device)
    return functional.cross_entropy(logits_of(model, batch.ids), target, reduction=reduction)


def stock_policy_gradient(model: Any, batch: Batch) -> Tensor:
    log_prob = -stock_supervised(model, batch, "none").view(batch.ids.shape)
    return -(batch.advantage * log_prob.sum(1)).mean()


def stock_distillation(model: Any, batch: Batch, teacher: Any) -> Tensor:
    ours, theirs = (logits_of(each, batch.ids).log_softmax(-1) for each in (model, teacher))
    return functional.kl_div(ours, theirs, reduction="batchmean", log_target=True)


# ---- The batches ----


@dataclass
class Text:
    tokens: Tensor
    sequences: int
    length: int

    def passages(self, model: Any) -> Batch:
        starts = torch.randint(len(self.tokens) - self.length, (self.sequences, 1))
        windows = self.tokens[starts + torch.arange(self.length + 1)]
        return Batch(windows[:, :-1].to(model.device), windows[:, 1:])

    @torch.no_grad()
    def continuations(self, model: Any) -> Batch:
        """The model writes the last quarter of each passage, and only that part is scored."""
        prompt = self.length - self.length // 4
        ids, count = self.passages(model).ids[:, :prompt], self.length + 1 - prompt
        ids = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            min_new_tokens=count,
            max_new_tokens=count,
            pad_token_id=0,
            **PLAIN_SAMPLING,
        )
        target = ids[:, 1:].to("cpu", copy=True)
        target[:, : prompt - 1] = IGNORED

        known = set(itertools.pairwise(self.tokens.tolist()))
        written = ids[:, prompt - 1 :].tolist()
        shares = [statistics.fmean(p in known for p in itertools.pairwise(row)) for row in written]
        reward = torch.tensor(shares, device=model.device)
        return Batch(ids[:, :-1], target, reward - reward.mean())


# ---- Training ----


def with_peak_bytes(step: Callable[[], float], device: torch.device) -> tuple[float, int]:
    """The step's loss, and the most memory that it takes from PyTorch's allocator."""
    if device.type == "cuda":
        before = torch.cuda.memory_allocated(device)
        torch.cuda.reset_peak_memory_stats(device)
        return step(), torch.cuda.max_memory_allocated(device) - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as trace:
        loss = step()
    # Only the exported trace has each allocation at its own time, rather than at its operator's.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        trace.export_chrome_trace(str(path))
        events = json.loads(path.read_bytes())["traceEvents"]
    events = sorted((each for each in events if each["name"] == "[memory]"), key=itemgetter("ts"))
    return loss, max(itertools.accumulate(each["args"]["Bytes"] for each in events))


def train(model: Any, loss_of: Loss, draw: Callable[[Any], Batch], steps: int, rate: float) -> str:
    """Returns the columns of the report. On a GPU the products are in bfloat16."""
    device = model.device
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate, fused=True)

    def step(batch: Batch) -> float:
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
            loss = loss_of(model, batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()  # waits for the device

    torch.manual_seed(0)
    losses, seconds = [], []
    for _ in range(steps - 1):
        batch = draw(model)
        start = time.perf_counter()
        losses.append(step(batch))
        seconds.append(time.perf_counter() - start)
    # Watching the memory would slow a step that is timed.
    last_loss, peak = with_peak_bytes(partial(step, draw(model)), device)
    milliseconds = 1e3 * statistics.median(seconds[1:] or seconds)
    return f"{losses[0]:12.5f}{last_loss:12.5f}{milliseconds:12.1f}{peak / 1e6:12.0f}"


@torch.no_grad()
def load(name: str, device: str) -> tuple[Any, Any]:
    """A model and its tokenizer. Dropout is off, so that two runs can be compared."""
    try:
        tokenizer = AutoTokenizer.from_pretrained(name)
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device).eval()
    except (OSError, ValueError) as error:
        sys.exit(f"cannot load {name}: {error}")
    probe = Batch(torch.arange(8, device=device)[None], torch.arange(1, 9)[None])
    if not torch.isclose(supervised(model, probe), stock_supervised(model, probe), rtol=1e-4):
        sys.exit(f"{name} does more to its last hidden state than a linear layer and a soft cap")
    return model, tokenizer


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("text", type=Path, help="a text file in UTF-8")
    add("--model", default="distilbert/distilgpt2", help="a name or a folder")
    add("--teacher", help="a model with the same vocabulary; default: --model")
    add("--steps", type=int, default=5, help="of each phase")
    add("--batch", type=int, default=8, help="sequences in a step")
    add("--length", type=int, default=128, help="tokens in a sequence")
    add("--rate", type=float, default=2e-5, help="the learning rate")
    add("--save", type=Path, metavar="FOLDER", help="where to write the tuned model")
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    if min(arguments.steps, arguments.batch, arguments.length) < 2:
        parser.error("--steps, --batch and --length must be at least 2")
    try:
        arguments.text = arguments.text.read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {arguments.text}: {error}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    model, tokenizer = load(arguments.model, arguments.device)
    teacher, teacher_tokenizer = load(arguments.teacher or arguments.model, arguments.device)
    teacher.requires_grad_(False)
    sizes = {len(each.get_output_embeddings().weight) for each in (model, teacher)}
    if len(sizes) > 1 or tokenizer.get_vocab() != teacher_tokenizer.get_vocab():
        sys.exit(f"{arguments.teacher} and {arguments.model} have different vocabularies")
    length = arguments.length
    longest = min(getattr(x.config, "max_position_embeddings", math.inf) for x in (model, teacher))
    if length >= longest:  # The token after the last is generated too.
        sys.exit(f"--length is {length}; it must be less than {longest} for this model")
    tokens = tokenizer.encode(arguments.text, add_special_tokens=False, verbose=False)
    if len(tokens) <= length:
        sys.exit(f"the text makes {len(tokens)} tokens; it needs more than --length, {length}")
    text = Text(torch.tensor(tokens), arguments.batch, length)

    phases = {
        "supervised": (text.passages, stock_supervised, supervised),
        "policy gradient": (text.continuations, stock_policy_gradient, policy_gradient),
        "distillation": (
            text.passages,
            partial(stock_distillation, teacher=teacher),
            partial(distillation, teacher=teacher),
        ),
    }
    print(f"{'':26}{'first loss':>12}{'last loss':>12}{'ms a step':>12}{'peak MB':>12}")
    for phase, (draw, stock, ours) in phases.items():
        options = draw, arguments.steps, arguments.rate
        print(f"{phase:17}{'stock':9}{train(copy.deepcopy(model), stock, *options)}", flush=True)
        print(f"{phase:17}{'Tensieve':9}{train(model, ours, *options)}", flush=True)
    if arguments.save:
        model.save_pretrained(arguments.save)
        tokenizer.save_pretrained(arguments.save)


if __name__ == "__main__":
    main()
