import subprocess
import sys
from pathlib import Path

import pytest

SCORE_TEXT = Path(__file__).parents[2] / "examples" / "score_text.py"
MODEL = "distilbert/distilgpt2"


@pytest.fixture(scope="module")
def score_text():
    pytest.importorskip("transformers")
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(MODEL, "config.json")
    except OSError as error:
        pytest.skip(f"{MODEL} cannot be downloaded: {error}")

    def run(text):
        command = [sys.executable, SCORE_TEXT, "-", "--model", MODEL]
        return subprocess.run(command, input=text, capture_output=True, text=True)

    return run


def test_score_text_agrees_with_pytorch(score_text):
    result = score_text("The cat sat on the mat.")
    assert result.returncode == 0, result.stderr
    table, costs = result.stdout.split("\n\n")
    rows = [[float(value) for value in line.split()[-4:]] for line in table.splitlines()[1:]]
    assert len(rows) == 7
    for log_prob, their_log_prob, entropy, their_entropy in rows:
        assert log_prob < 0 < entropy
        assert (log_prob, entropy) == pytest.approx((their_log_prob, their_entropy), abs=1e-3)
    ours, theirs = (float(line.split()[3]) for line in costs.splitlines()[1:])
    assert ours < 0.01 * theirs


def test_score_text_refuses_a_text_too_long_for_the_model(score_text):
    result = score_text("word " * 2000)
    assert result.returncode == 1
    assert "this model scores 2 to 1024" in result.stderr
