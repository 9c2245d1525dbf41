"""Log-softmax and token log-probabilities, with their first derivatives."""

from typing import Any

import paddle
from paddle import Tensor

from .. import _native
from .._options import by_value
from .._route import Role, Route
from .._types import LogProbs
from ._amp import amp_types, cast, is_amp_on, is_narrow
from ._operator import Grads, Kept, Operator
from ._rules import check_tensors, dynamic, refuse_gradient

_as_dtype: Any = paddle.base.framework.convert_np_dtype_to_dtype_


def _refuse_second_derivative(operation: str) -> None:
    if paddle.is_grad_enabled():
        raise NotImplementedError(f"{operation} has no second derivative (create_graph=True)")


def _log_softmax_gradients(kept: Kept, y_grad: Tensor) -> Grads:
    _refuse_second_derivative("log_softmax")
    x_dtype, axis = kept.options
    return [_native.log_softmax_grad(kept.saved[0], y_grad, axis, dtype=x_dtype)]


def _log_softmax_to(dtype: Role | str) -> Operator[Tensor]:
    x = Role.SOURCE | Role.CAST_BY_AMP | Role.TYPE_NOTED
    route = Route("log_softmax", {"x": x, "axis": Role.NOTED, "dtype": dtype}, saves_result=True)
    return Operator(route, _log_softmax_gradients)


_LOG_SOFTMAX = _log_softmax_to(Role.NUMBER)
_LOG_SOFTMAX_TO_FLOAT32 = _log_softmax_to("float32")


@dynamic
def log_softmax(x: Tensor, axis: int = -1, dtype: Any = None, name: str | None = None) -> Tensor:
    """The log-softmax of `x`, cast to `dtype`, along `axis`. Nothing is clamped.

    Widening a 16-bit `x` to float32, by `dtype` or by AMP, makes no copy.
    """
    if dtype is None and (y := _LOG_SOFTMAX.quick(x, axis, None)) is not None:
        return y
    widens = dtype is paddle.float32 or (isinstance(dtype, str) and dtype == "float32")
    if widens and (y := _LOG_SOFTMAX_TO_FLOAT32.quick(x, axis)) is not None:
        return y
    check_tensors("log_softmax", x=x)
    axis, result = by_value("log_softmax", "axis", axis), None
    if dtype is not None:
        result = _as_dtype(dtype)
        x = _cast_unless_widened(x, result)
    if is_amp_on():
        (result,) = amp_types("log_softmax", x, [x.dtype if result is None else result])
        x = _cast_unless_widened(x, result)
    return _LOG_SOFTMAX.call(x, axis, result)


def _cast_unless_widened(x: Tensor, dtype: Any) -> Tensor:
    """The kernel itself widens 16-bit types to float32."""
    return x if dtype == paddle.float32 and is_narrow(x.dtype) else cast(x, dtype)


def _log_prob_gradients(kept: Kept, *grads: Tensor | None) -> Grads:
    _refuse_second_derivative("target_log_prob")
    logits, target, mask, temperatures, stats = kept.saved
    temperature, ignore_index, has_entropy = kept.options
    log_prob_grad = None if target is None else grads[0]
    if log_prob_grad is None and target is not None:
        # The target still says which rows are ignored.
        log_prob_grad = paddle.zeros(target.shape, stats.dtype, device=stats.place)
    logits_grad = _native.target_log_prob_grad(
        log_prob_grad,
        logits,
        target,
        stats,
        entropy_grad=grads[-1] if has_entropy else None,
        mask=mask,
        temperature=temperature if temperatures is None else temperatures,
        ignore_index=ignore_index,
    )
    return [logits_grad]


_LOG_PROB: Operator[LogProbs[Tensor]] = Operator(
    Route(
        "target_log_prob",
        {
            "logits": Role.SOURCE | Role.SAVED,
            "target": Role.SAVED,
            "mask": Role.SAVED,
            "temperature": Role.SAVED | Role.NOTED | Role.CONSTANT,
            "ignore_index": Role.NOTED,
            "entropy": Role.NOTED,
        },
        saves_result=True,
    ),
    _log_prob_gradients,
)


@dynamic
def target_log_prob(
    logits: Tensor,
    target: Tensor | None,
    *,
    mask: Tensor | None = None,
    temperature: float | Tensor = 1,
    ignore_index: int | None = None,
    entropy: bool = False,
    name: str | None = None,
) -> LogProbs[Tensor]:
    """`tensieve.target_log_prob`, with `log_prob` and `entropy` differentiable in `logits`.

    AMP casts nothing here: 16-bit logits are computed in float32, and give float32 results.
    """
    results = _LOG_PROB.quick(logits, target, mask, temperature, ignore_index, entropy)
    if results is not None:
        return results
    check_tensors(
        "target_log_prob",
        logits=logits,
        target=logits if target is None else target,
        mask=logits if mask is None else mask,
    )
    refuse_gradient("target_log_prob", "temperature", temperature)
    if not isinstance(temperature, Tensor):
        temperature = by_value("target_log_prob", "temperature", temperature)
    ignore_index = by_value("target_log_prob", "ignore_index", ignore_index)
    return _LOG_PROB.call(logits, target, mask, temperature, ignore_index, bool(entropy))
