"""What the benchmark needs to know about a library in order to time it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, ClassVar

from torch import Tensor

import tensieve
from catalogue import BENCHMARKS
from catalogue.entry import Form, Plan, Staged

from .inputs import Inputs
from .machine import Machine

Forms = Mapping[str, Sequence[Form]]


def forms_of(peer: str) -> Forms:
    """The catalogue's forms for a peer, by operation."""
    return {op: each.peers[peer] for op, (_, each) in BENCHMARKS.items() if peer in each.peers}


class Contestant:
    """By default a library that takes PyTorch's tensors and runs on PyTorch's stream."""

    package: ClassVar[str]
    # For each operation that it has, the ways to write it. The fastest one counts.
    forms: Forms
    # The modules that a form may name as parameters.
    modules: ClassVar[Mapping[str, ModuleType]] = {}
    # Whether each new shape costs a compilation.
    compiles: ClassVar[bool] = False

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    def version(self) -> str:
        return str(import_module(self.package).__version__)

    def adopt(self, tensor: Tensor) -> Any:
        """An input as the library's own kind of array."""
        return tensor

    def adopt_plan(self, plan: Plan) -> Any:
        """A library that has no index plans takes the indices."""
        return self.adopt(plan.indices)

    def argument(self, value: Any) -> Any:
        if isinstance(value, Plan):
            return self.adopt_plan(value)
        return self.adopt(value) if isinstance(value, Tensor) else value

    def to_torch(self, array: Any) -> Tensor:
        assert isinstance(array, Tensor)
        return array

    def prepare(self, form: Form, arguments: list[Any]) -> Callable[[], Any]:
        return partial(form, *arguments)

    def wait(self, result: Any) -> None:
        self.machine.wait(result)

    def settings(self) -> AbstractContextManager[Any]:
        """Global state that holds only while this contestant runs."""
        return nullcontext()

    def bind(self, form: Form, op: str, inputs: Inputs) -> Callable[[], Any]:
        arguments = [self.argument(each) for each in inputs.named_by(form, op, **self.modules)]
        return form(*arguments) if isinstance(form, Staged) else self.prepare(form, arguments)

    def outputs(self, result: Any) -> list[Tensor]:
        self.wait(result)
        arrays = result if isinstance(result, tuple | list) else [result]
        return [self.to_torch(array) for array in arrays if array is not None]


class Tensieve(Contestant):
    package = "tensieve"

    def adopt_plan(self, plan: Plan) -> Any:
        return tensieve.index_plan(self.adopt(plan.indices), plan.size, negative=plan.negative)

    def plain_call(self, op: str, inputs: Inputs) -> Callable[[], Any]:
        """As one would write it: by position where it can be, and in a function like the peers'."""
        function = getattr(tensieve, BENCHMARKS[op][0].name)
        arguments = {name: self.argument(value) for name, value in inputs.arguments(op).items()}
        bound = inspect.signature(function).bind(**arguments)
        by_position, by_name = bound.args, bound.kwargs
        return lambda: function(*by_position, **by_name)
