"""PyTorch: eager, in its deterministic mode, and compiled."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.utils.deterministic

from catalogue.entry import Form

from ..contestant import Contestant, Forms, forms_of
from ..machine import Machine

MODULES = {"torch": torch}


class Eager(Contestant):
    package = "torch"
    forms = forms_of("eager")
    modules = MODULES


class Deterministic(Eager):
    """Timed only on the operations whose kernel the mode changes."""

    forms = forms_of("deterministic")

    @contextmanager
    def settings(self) -> Iterator[None]:
        # The mode would otherwise fill each new tensor with NaN, as a debugging aid.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        torch.use_deterministic_algorithms(True)
        try:
            yield
        finally:
            torch.use_deterministic_algorithms(False)


class Sparse(Eager):
    """Products with a CSR matrix, by cuSPARSE on a GPU. Only the mode `graphs` has any."""

    forms = forms_of("sparse")


COMPILED: Forms = {**{op: forms[:1] for op, forms in Eager.forms.items()}, **forms_of("compile")}


class Compiled(Eager):
    forms = COMPILED
    compiles = True

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        # A pool of compilers would start up on the cores being timed, and delay the exit.
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"

    def prepare(self, form: Form, arguments: list[Any]) -> Callable[[], Any]:
        # Past a few shapes for one function, Dynamo would silently run it eagerly.
        torch.compiler.reset()
        return partial(torch.compile(form, dynamic=False), *arguments)
