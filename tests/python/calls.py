"""One sound call of each operation, for the tests that hold for them all."""

from typing import Any, NamedTuple

import numpy as np

import tensieve
from catalogue import OPERATIONS
from catalogue.samples import Example


class Call(NamedTuple):
    name: str
    arguments: dict[str, Any]

    def on(self, kind):
        """The same call, with its arrays made tensors of that kind."""
        return Call(
            self.name,
            {
                name: kind.put(value) if isinstance(value, np.ndarray) else value
                for name, value in self.arguments.items()
            },
        )

    def __call__(self, **changes):
        return getattr(tensieve, self.name)(**self.arguments | changes)

    def tensor_names(self):
        return [name for name, value in self.arguments.items() if hasattr(value, "dtype")]


def tensors_of(result):
    return list(result) if isinstance(result, tuple) else [result]


def every_call(seed=0):
    """Other seeds give the same shapes and counts, with other values."""
    return {name: Call(name, entry.example(Example(seed))) for name, entry in OPERATIONS.items()}


CALLS = every_call()
