"""The manual's samples run, and its links lead somewhere."""

import re
import subprocess
from pathlib import Path

import pytest

import tensieve

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def samples(language):
    return [
        pytest.param(code, id=f"{page.name}-{number}")
        for page in PAGES
        for number, code in enumerate(
            re.findall(f"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    ]


@pytest.mark.parametrize("code", samples("python"))
def test_a_python_sample(code):
    for framework in re.findall(r"^import (torch|jax|paddle)\b", code, re.MULTILINE):
        pytest.importorskip(framework)
    assert "assert " in code, "a sample shows its result in an assertion"
    exec(code, {})


def output_of(program, folder):
    build = Path(tensieve.__file__).parents[2]
    if not (build / "lib/libtensieve.a").exists():
        pytest.skip("the package is not the one in a build folder, so there is no C library")
    includes = [f"-I{ROOT}/include", f"-I{build}/include"]
    libraries = [f"{build}/lib/libtensieve.a", "-pthread", "-ldl", "-lm"]
    (folder / "sample.c").write_text(program)
    subprocess.run(["cc", "-Wall", "-Werror", *includes, "sample.c", *libraries], cwd=folder)
    return subprocess.check_output([folder / "a.out"], text=True)


@pytest.mark.parametrize("code", samples("c"))
def test_a_c_sample(code, tmp_path):
    """A whole program says what it prints. Anything else is from an example that ctest runs."""
    if "int main(" in code:
        assert output_of(code, tmp_path).split() == re.findall(r"/\* prints (\S+) \*/", code)
    else:
        assert any(code in example.read_text() for example in ROOT.glob("examples/**/*.[ch]"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
