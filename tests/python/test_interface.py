"""All that tests/interface/released.toml records still holds: only additions pass."""

import inspect
import pkgutil
import re
import sys
import tomllib
from inspect import Parameter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RELEASED = tomllib.loads((ROOT / "tests/interface/released.toml").read_text())
FUNCTIONS = [
    (module, line) for module, names in RELEASED["python"].items() for line in names["functions"]
]
CLASSES = [
    (module, name, attributes)
    for module, names in RELEASED["python"].items()
    for name, attributes in names.get("classes", {}).items()
]


def load(module, name):
    if module != "tensieve":
        pytest.importorskip(module.removeprefix("tensieve."))
    return pkgutil.resolve_name(f"{module}:{name}")


def parse(line):
    """The function that a recorded line spells. A default may name a module that is imported."""
    scope = dict(sys.modules)
    exec(f"def {line}: ...", scope)
    return scope[line.partition("(")[0]]


def accepts_every_call_of(new, old):
    def split(function):
        parameters = inspect.signature(function).parameters.values()
        bare = [parameter.replace(annotation=Parameter.empty) for parameter in parameters]
        by_name = [parameter for parameter in bare if parameter.kind is Parameter.KEYWORD_ONLY]
        return [parameter for parameter in bare if parameter not in by_name], by_name

    (old_ordered, old_named), (new_ordered, new_named) = split(old), split(new)
    added = new_ordered[len(old_ordered) :] + [it for it in new_named if it not in old_named]
    return (
        new_ordered[: len(old_ordered)] == old_ordered
        and all(parameter in new_named for parameter in old_named)
        and all(parameter.default is not Parameter.empty for parameter in added)
    )


@pytest.mark.parametrize(
    ("new", "passes"),
    [
        ("f(x, axis=0, *, out=None)", True),
        ("f(x, axis=0, more=1, *, other=2, out=None)", True),
        ("f(x, dim=0, *, out=None)", False),
        ("f(x, axis=1, *, out=None)", False),
        ("f(x, more=1, axis=0, *, out=None)", False),
        ("f(x, axis=0, *, more, out=None)", False),
        ("f(x, axis=0)", False),
    ],
)
def test_only_an_addition_passes(new, passes):
    assert accepts_every_call_of(parse(new), parse("f(x, axis=0, *, out=None)")) is passes


@pytest.mark.parametrize(("module", "line"), FUNCTIONS)
def test_a_function(module, line):
    new = load(module, line.partition("(")[0])
    assert accepts_every_call_of(new, parse(line)), f"it is now {inspect.signature(new)}"
    assert new.__doc__


@pytest.mark.parametrize(("module", "name", "attributes"), CLASSES)
def test_a_class(module, name, attributes):
    new = load(module, name)
    assert set(attributes) <= {*dir(new), *inspect.get_annotations(new)}
    if issubclass(new, tuple):  # Callers unpack it, so it cannot grow.
        assert list(new._fields) == attributes


def text_of(*patterns):
    return "".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))


def test_the_make_targets():
    phony = " ".join(re.findall(r"^\.PHONY:((?:.*\\\n)*.*)", text_of("Makefile"), re.MULTILINE))
    assert set(RELEASED["make_targets"]) <= set(phony.split())


def test_the_cmake_options():
    declared = re.findall(
        r"^(?:set|option)\((\w+)", text_of("CMakeLists.txt", "cmake/*.cmake"), re.MULTILINE
    )
    assert set(RELEASED["cmake_options"]) <= set(declared)


def test_the_environment_variables():
    read = re.findall(r'getenv\("(\w+)"\)', text_of("src/**/*.c", "backends/**/*.c"))
    assert set(RELEASED["environment"]) <= set(read)
