"""An operation with its `PyLayer`, whose forward pass is a route of the extension.

Checking a call's arguments in Python costs more than a small kernel does. So a public function
first offers them, unchecked, to its operator's `quick`. That gives None in a static graph, for an
argument that is unusual or that AMP may cast, or if the library refuses; the function then applies
Paddle's rules and goes on to `call`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import paddle
from paddle import Tensor

from .. import _native
from .._frameworks.paddle import place_of
from .._route import Route
from ._hooks import expect_hooks, hooked

Result = TypeVar("Result")
Grads = Sequence[Tensor | None]

_base: Any = paddle.base
_LayerType = _native.route_metaclass()


class _Paddle(NamedTuple):
    """The extension reads these fields by position."""

    tensor_type: type = Tensor
    parameter_type: type = _base.framework.EagerParamBase
    # Any thread reads its own settings through this one object.
    amp_state: object = _base.core._get_amp_attrs()
    is_grad_enabled: Callable[[], bool] = _base.core._has_grad
    refusals: tuple[type, ...] = (TypeError, ValueError, OverflowError)
    # Reading any of its autograd attributes would give it a place in the graph.
    blank: Tensor = Tensor.__new__(Tensor)


class Kept(NamedTuple):
    """What the roles of a route's arguments ask for, in their order."""

    saved: list[Any]
    options: tuple[Any, ...]
    # Whether each of the first two arguments needs a gradient.
    wanted: tuple[bool, bool]


def _bare_layer(name: str, backward: Callable[..., Any]) -> Any:
    """A `PyLayer` without the Python around it, whose `ctx` needs no dictionary."""
    bases = (_base.core.eager.PyLayer,)
    ctx_attributes = {
        "__slots__": ("__weakref__", "kept"),
        "backward": lambda ctx, *grads: backward(ctx, *hooked(name, grads)),
        "expect_hooks": staticmethod(expect_hooks),
    }
    ctx_type = type(f"tensieve_{name}", bases, ctx_attributes)
    return _LayerType(
        name, bases, {"forward": _native.forward_paddle_route, "_backward_function": ctx_type}
    )


class Operator(Generic[Result]):
    """`gradients(kept, *result_grads)` gives one for each source, or None where it is not wanted.

    If it calls only operators, ours or Paddle's, there are derivatives of every order.
    """

    def __init__(self, route: Route, gradients: Callable[..., Grads]) -> None:
        self._name, self._gradients = route.function, gradients
        layer = _bare_layer(self._name, self._backward)
        make = partial(_native.make_paddle_route, _Paddle(), layer.apply, route)
        self.quick: Callable[..., Result | None] = make(True)
        self.call: Callable[..., Result] = make(False)

    def _saved_tensors(self, ctx: Any, versions: list[int], references: Any) -> list[Tensor | None]:
        tensors = ctx.container or ()
        # An original is gone if a saved-tensor hook has put a copy in its place.
        originals = tensors if references is None else [each() for each in references]
        for tensor, version in zip(
            originals, (each for each in versions if each >= 0), strict=True
        ):
            if tensor is not None and tensor._inplace_version() != version:
                raise RuntimeError(
                    f"{self._name}: a tensor that the gradient needs was modified in place"
                )
        remaining = iter(tensors)
        return [None if version < 0 else next(remaining) for version in versions]

    def _backward(self, ctx: Any, *result_grads: Tensor | None) -> Any:
        summary, references, options, dtype = ctx.kept
        bits, device_type, device, rank, *numbers = memoryview(summary).cast("q")
        shape, versions = numbers[:rank], numbers[rank:]
        # Passing the None on would crash Paddle's own operators.
        if len(result_grads) == 1 and result_grads[0] is None:
            result_grads = (paddle.zeros(shape, dtype, device=place_of(device_type, device)),)
        wanted = bool(bits & 1), bool(bits & 2)
        kept = Kept(self._saved_tensors(ctx, versions, references), options, wanted)
        grads = self._gradients(kept, *result_grads)
        # Two sources are one input of the layer, a tuple that starts with a blank tensor.
        return ([None, *grads],) if all(wanted) else grads[wanted.index(True)]
