"""What the benchmark needs to know about a library in order to time it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib import import_module
from typing import Any, ClassVar

from torch import Tensor

from .inputs import Form, Inputs
from .machine import Machine
from .operations import OPERATIONS

Forms = Mapping[str, Sequence[Form]]


class Staged:
    """A form that sets up outside the timing, and returns the call to time."""

    def __init__(self, set_up: Callable[..., Callable[[], Any]]) -> None:
        self.__wrapped__ = set_up

    def __call__(self, *arguments: Any) -> Callable[[], Any]:
        return self.__wrapped__(*arguments)


class Contestant:
    """By default a library that takes PyTorch's tensors and runs on PyTorch's stream."""

    package: ClassVar[str]
    # For each operation that it has, the ways to write it. The fastest one counts.
    forms: Forms
    # Whether each new shape costs a compilation.
    compiles: ClassVar[bool] = False

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    def version(self) -> str:
        return str(import_module(self.package).__version__)

    def adopt(self, tensor: Tensor) -> Any:
        """An input as the library's own kind of array."""
        return tensor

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

    def bind(self, form: Form, inputs: Inputs) -> Callable[[], Any]:
        arguments = [self.adopt(a) if isinstance(a, Tensor) else a for a in inputs.arguments(form)]
        return form(*arguments) if isinstance(form, Staged) else self.prepare(form, arguments)

    def outputs(self, result: Any) -> list[Tensor]:
        self.wait(result)
        arrays = result if isinstance(result, tuple | list) else [result]
        return [self.to_torch(array) for array in arrays if array is not None]


OUR_FORMS: Forms = {name: [operation.call] for name, operation in OPERATIONS.items()}


class Tensieve(Contestant):
    package = "tensieve"
    forms = OUR_FORMS
