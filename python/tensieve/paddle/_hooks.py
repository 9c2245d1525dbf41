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
    """A pass that stops at one of our results leaves this set, so it holds one tensor at most."""

    expects_hooks = False
    replacement: Tensor | None = None

    def take(self) -> tuple[bool, Tensor | None]:
        state = self.expects_hooks, self.replacement
        self.expects_hooks, self.replacement = False, None
        return state


_layer = _Layer()


def expect_hooks() -> None:
    _layer.expects_hooks, _layer.replacement = True, None


def hooked(name: str, result_grads: Grads) -> Grads:
    _, replacement = _layer.take()
    if replacement is None:
        return result_grads
    if len(result_grads) > 1:
        raise NotImplementedError(
            f"{name}: a hook cannot replace the gradient of one of two results; "
            "register it on paddle.assign(result), and go on with that tensor"
        )
    return (replacement,)


def _layout(grad: Tensor | None) -> object:
    """A hook can give its argument other memory, by setting `data`."""
    return None if grad is None else (grad.data_ptr(), grad.shape, grad.strides)


def _relayed(hook: Hook) -> Hook:
    def relay(grad: Tensor) -> Tensor | None:
        # The hook may raise, or run a backward pass of its own.
        is_ours, replacement = _layer.take()
        before = _layout(grad) if is_ours else None
        returned = hook(grad)
        if is_ours and returned is not None and (returned is not grad or _layout(grad) != before):
            replacement = returned
        _layer.expects_hooks, _layer.replacement = is_ours, replacement
        return returned

    return relay


def relay_hooks() -> None:
    register = Tensor.register_hook

    @wraps(register)
    def register_hook(self: Tensor, hook: Hook) -> Any:
        return register(self, hook if self.is_leaf else _relayed(hook))

    Tensor.register_hook = register_hook
