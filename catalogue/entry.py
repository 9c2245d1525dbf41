"""The parts of an entry."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

# The arguments of a plain call, by name.
Arguments = dict[str, Any]
Form = Callable[..., Any]


class Benchmark(NamedTuple):
    """One way to time an operation, on PyTorch's tensors.

    `floor` and the peers' forms get what their parameters name: one of the arguments, or else an
    attribute of the workload's `Inputs` (bench/inputs.py). A form also gets its library so, as
    `torch`, `jax`, `jnp` or `paddle`.
    """

    # From a workload's `Inputs`.
    arguments: Callable[[Any], Arguments]
    # The fewest bytes that the call must move.
    floor: Callable[..., float]
    # For each peer, the ways to write the call; the fastest one counts. A form may leave out the
    # last results. Unless "compile" is given, it compiles the first form of "eager".
    peers: Mapping[str, Sequence[Form]]
    # The name of its rows, if that is not the operation's.
    name: str = ""
    # What a workload needs besides a shape, to run on a matrix of these rows and columns.
    on_matrix: Callable[[int, int], dict[str, Any]] = lambda rows, columns: {}


class Operation(NamedTuple):
    # Has the plain call's name and parameters, and takes NumPy's arrays or PyTorch's tensors. Each
    # result is an array to match bit for bit, a `Bounds`, or None.
    reference: Callable[..., Any]
    # One small valid call, from an `Example`. Every result must be asked for.
    example: Callable[[Any], Arguments]
    # A random valid call, from a `Draw`.
    sample: Callable[[Any], Arguments]
    benchmarks: Sequence[Benchmark]

    @property
    def name(self) -> str:
        return self.reference.__name__

    def expected(self, arguments: Arguments) -> list[Any]:
        """The reference's results. It sees `out` only where that decides the result's shape."""
        if "out" not in inspect.signature(self.reference).parameters:
            arguments = {name: value for name, value in arguments.items() if name != "out"}
        with np.errstate(all="ignore"):
            results = self.reference(**arguments)
        return list(results) if isinstance(results, tuple) else [results]


class Plan(NamedTuple):
    """Stands for the argument that `index_plan` makes from these, on the device under test."""

    indices: Any
    size: int
    negative: Any = "wrap"


class Staged:
    """A peer's form that sets up outside the timing, and returns the call to time."""

    def __init__(self, set_up: Callable[..., Callable[[], Any]]) -> None:
        self.__wrapped__ = set_up

    def __call__(self, *arguments: Any) -> Callable[[], Any]:
        return self.__wrapped__(*arguments)


def paddle_backward(paddle: Any, forward: Form, out_grad: Any, *inputs: Any) -> Callable[[], Any]:
    """Paddle's gradient kernels are reached through a graph, which this records once."""
    for tensor in inputs:
        tensor.stop_gradient = False
    out = forward(*inputs)
    return lambda: paddle.grad(out, inputs, out_grad, retain_graph=True)
