"""The manual's Python samples run."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SAMPLES = {
    f"{page.name}-{number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", SAMPLES)
def test_sample(name):
    for framework in re.findall(r"^import (torch|jax|paddle)\b", SAMPLES[name], re.MULTILINE):
        pytest.importorskip(framework)
    assert "assert " in SAMPLES[name], "a sample shows its result in an assertion"
    exec(SAMPLES[name], {})
