"""A mixture-of-experts layer whose training gives the same bits on every run.

    python examples/mixture_of_experts.py

Each token goes to several experts. Adding their answers back up (the combine), and the gradient of
handing the token out (the dispatch), are both sums by index, which PyTorch's CUDA kernels take in
whatever order threads arrive. One index plan serves both directions, forward and backward, and the
combine scales each answer by its gate without writing the products.
"""

import torch
from torch import Tensor, nn

import tensieve
import tensieve.torch as tt


class MixtureOfExperts(nn.Module):
    def __init__(self, width: int, experts: int, top_k: int) -> None:
        super().__init__()
        self.top_k = top_k
        self.router = nn.Linear(width, experts, bias=False)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
            for _ in range(experts)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        """`tokens` is (count, width). The result includes the residual connection."""
        gates, choices = self.router(tokens).softmax(-1).topk(self.top_k)

        # A slot is one token at one expert. Sorting gives each expert a run of slots.
        order = choices.flatten().argsort(stable=True)
        loads = choices.flatten().bincount(minlength=len(self.experts)).tolist()
        token_of_slot = tensieve.index_plan(order // self.top_k, len(tokens))

        questions = tt.index_select(tokens, 0, token_of_slot).split(loads)
        answers = torch.cat([f(x) for f, x in zip(self.experts, questions, strict=True)])
        gate_of_slot = tt.index_select(gates.flatten(), 0, order)
        return tokens + tt.aggregate(answers, token_of_slot, weight=gate_of_slot)


def train(device: str, steps: int = 20) -> tuple[list[float], Tensor]:
    """The loss at each step, and the final weights."""
    torch.manual_seed(0)
    layer = MixtureOfExperts(width=32, experts=8, top_k=4).to(device)
    tokens = torch.randn(512, 32, device=device)
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.01)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(layer(tokens), tokens.sin())
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, nn.utils.parameters_to_vector(layer.parameters())


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    (losses, first), (_, second) = train(device), train(device)
    print(f"On {device}, the loss fell from {losses[0]:.4f} to {losses[-1]:.4f}.")
    print(f"Two runs gave {'identical' if torch.equal(first, second) else 'different'} weights.")


if __name__ == "__main__":
    main()
