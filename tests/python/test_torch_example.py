"""examples/mixture_of_experts.py"""

import runpy
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from torch_cases import DEVICES, with_gradients  # noqa: E402


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(Path(__file__).parents[2] / "examples" / "mixture_of_experts.py")


@pytest.mark.parametrize("device", DEVICES)
def test_the_layer_equals_asking_every_expert(example, device):
    layer = example["MixtureOfExperts"](width=6, experts=5, top_k=2).to(device).double()

    def dense(tokens):
        gates = layer.router(tokens).softmax(-1)
        gates = gates * (gates >= gates.topk(2).values[:, 1:])
        return tokens + sum(gates[:, [i]] * f(tokens) for i, f in enumerate(layer.experts))

    tokens = torch.randn(9, 6, device=device, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(*(with_gradients(f, [tokens], ()) for f in (layer, dense)))


def test_it_learns_and_repeats_itself(example, capsys):
    example["main"]()
    progress, verdict = capsys.readouterr().out.splitlines()
    before, _, after = progress.rstrip(".").split()[-3:]
    assert float(after) < float(before) / 2
    assert verdict == "Two runs gave identical weights."
