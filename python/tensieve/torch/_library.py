"""Registers operators in `torch.ops.tensieve`."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cache
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from .._ops import Operation

_LIBRARY: Any = torch.library.Library("tensieve", "DEF")  # type: ignore[no-untyped-call]
# From the annotations of an operation's fields to the types of a schema.
_SCHEMA_TYPES = {
    "Tensor": "Tensor",
    "Number": "Scalar",
    "DType": "ScalarType",
    "Size": "SymInt",
    "Shape": "SymInt[]",
    "Negative": "str",
    "Reduce": "str",
    "Put": "str",
    "Flags": "bool[]",
    "str": "str",
    "int": "int",
    "bool": "bool",
}


def schema_of(kind: type[Operation], in_place: bool = False) -> str:
    """In place, the operator writes its first argument and returns nothing."""
    formals: list[str] = []
    for field in fields(kind):
        annotation, optional, _ = str(field.type).partition(" | None")
        written = "(a!)" if in_place and not formals else ""
        formals.append(f"{_SCHEMA_TYPES[annotation]}{written}{'?' * bool(optional)} {field.name}")
    if in_place:
        return f"{kind.name}_({', '.join(formals)}) -> ()"
    return f"{kind.name}({', '.join(formals)}) -> ({', '.join(['Tensor'] * kind.result_count)})"


def _hidden_from_compiler(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """After a graph break, Dynamo would try to compile a kernel's own Python code."""

    @cache
    def hidden() -> Any:
        return torch.compiler.disable(kernel)  # type: ignore[no-untyped-call]

    def run(*arguments: Any) -> Any:
        # Loading Dynamo takes seconds, and until then it compiles nothing.
        # It must not trace the look at sys.modules, which fails if another thread is importing.
        is_loaded = is_dynamo_compiling() or "torch._dynamo" in sys.modules
        return (hidden() if is_loaded else kernel)(*arguments)

    return run


def define(
    schema: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    *,
    autograd: Callable[..., Any] | None = None,
    vmap: Callable[..., Any] | None = None,
    tags: Sequence[torch.Tag] = (),
) -> Any:
    """The new operator. `autograd` is given the dispatch keys before the arguments."""
    name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag, *tags))
    _LIBRARY.impl(name, _hidden_from_compiler(kernel), "CompositeExplicitAutograd")
    if autograd is not None:
        _LIBRARY.impl(name, _hidden_from_compiler(autograd), "Autograd", with_keyset=True)
    torch.library.register_fake(f"tensieve::{name}", fake, lib=_LIBRARY)
    if vmap is not None:
        torch.library.register_vmap(f"tensieve::{name}", vmap, lib=_LIBRARY)
    return getattr(torch.ops.tensieve, name).default
