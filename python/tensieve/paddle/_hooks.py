"""Paddle 3.3 runs the hooks on a `PyLayer`'s results, and then drops the gradients they return.

So `Tensor.register_hook` is wrapped to pass those on. Each layer's own hook runs first and calls
`expect_hooks`; the user's hooks follow, and then its backward pass, which calls `hooked`. Asking a
tensor whose node it has would be simpler, but `grad_fn` leaks the graph.
"""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

from paddle import Tensor

Hook = Callable[[Tensor], Tensor | None]
Grads = tuple[Tensor | None, ...]


class _Layer(threading.local):
    # None unless the hooks that are running belong to one of our layers.
    replacements: list[Tensor] | None = None


_layer = _Layer()


def expect_hooks() -> None:
    _layer.replacements = []


def hooked(name: str, result_grads: Grads) -> Grads:
    replacements, _layer.replacements = _layer.replacements, None
    if not replacements:
        return result_grads
    if len(result_grads) > 1:
        raise NotImplementedError(
            f"{name}: a hook cannot replace the gradient of one of two results; "
            "register it on paddle.assign(result), and go on with that tensor"
        )
    return (replacements[-1],)


def _relayed(hook: Hook) -> Hook:
    def relay(grad: Tensor) -> Tensor | None:
        # The hook may raise, or run a backward pass of its own.
        replacements, _layer.replacements = _layer.replacements, None
        returned = hook(grad)
        if replacements is not None and returned is not None and returned is not grad:
            replacements.append(returned)
        _layer.replacements = replacements
        return returned

    return relay


def relay_hooks() -> None:
    register = Tensor.register_hook

    @wraps(register)
    def register_hook(self: Tensor, hook: Hook) -> Any:
        return register(self, hook if self.is_leaf else _relayed(hook))

    Tensor.register_hook = register_hook
