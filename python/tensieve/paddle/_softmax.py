"""Log-softmax and token log-probabilities, with their first derivatives."""

from typing import Any

import paddle
from paddle import Tensor
from paddle.autograd import PyLayer

from .. import _native
from .._types import LogProbs
from ._amp import amp_types, cast, is_amp_on
from ._autograd import Ticket, check_tensors, constant, dynamic, is_recording, record, restore, save

_NARROW_TYPES = (paddle.float16, paddle.bfloat16)
_as_dtype: Any = paddle.base.framework.convert_np_dtype_to_dtype_


def _refuse_second_derivative(operation: str) -> None:
    if paddle.is_grad_enabled():
        raise NotImplementedError(f"{operation} has no second derivative (create_graph=True)")


class _LogSoftmax(PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, ticket: Ticket, x: Tensor, axis: int, dtype: Any) -> Tensor:
        y = _native.log_softmax(x, axis, dtype=dtype)
        ctx.axis, ctx.x_dtype = axis, x.dtype
        # `y` itself would hold this layer, which holds `y`, and neither would ever be freed.
        save(ctx, ticket, y.detach())
        return y

    @staticmethod
    def backward(ctx: Any, y_grad: Tensor) -> Tensor:
        _refuse_second_derivative("log_softmax")
        y: Tensor = restore(ctx)[0]
        return _native.log_softmax_grad(y, y_grad, ctx.axis, dtype=ctx.x_dtype)


@dynamic
def log_softmax(x: Tensor, axis: int = -1, dtype: Any = None, name: str | None = None) -> Tensor:
    """The log-softmax of `x`, cast to `dtype`, along `axis`. Nothing is clamped.

    Widening a 16-bit `x` to float32, by `dtype` or by AMP, makes no copy.
    """
    check_tensors("log_softmax", x=x)
    result = x.dtype
    if dtype is not None:
        result = _as_dtype(dtype)
        x = _cast_unless_widened(x, result)
    if is_amp_on():
        (result,) = amp_types("log_softmax", x, [result])
        x = _cast_unless_widened(x, result)
    if not is_recording(x):
        return _native.log_softmax(x, axis, dtype=result)
    y: Tensor = record(_LogSoftmax, "log_softmax", x, axis, result)
    return y


def _cast_unless_widened(x: Tensor, dtype: Any) -> Tensor:
    """The kernel itself widens 16-bit types to float32."""
    return x if dtype == paddle.float32 and x.dtype in _NARROW_TYPES else cast(x, dtype)


class _TargetLogProb(PyLayer):  # type: ignore[misc]
    """Makes finished results depend on the logits. Paddle looks for no tensor inside a dict."""

    @staticmethod
    def forward(
        ctx: Any, ticket: Ticket, logits: Tensor, options: dict[str, Any], results: dict[str, Any]
    ) -> Any:
        ctx.has_entropy = results["entropy"] is not None
        ctx.numbers = {key: each for key, each in options.items() if not isinstance(each, Tensor)}
        ctx.names = [key for key in options if key not in ctx.numbers]
        save(ctx, ticket, logits, results["stats"], *(options[key] for key in ctx.names))
        ctx.set_materialize_grads(False)
        return tuple(results[key] for key in ("log_prob", "entropy") if results[key] is not None)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> Tensor:
        _refuse_second_derivative("target_log_prob")
        logits: Tensor
        logits, stats, *tensors = restore(ctx)
        options = ctx.numbers | dict(zip(ctx.names, tensors, strict=True))
        target = options.pop("target")
        log_prob_grad = None if target is None else upstream[0]
        if log_prob_grad is None and target is not None:
            # The target still says which rows are ignored.
            log_prob_grad = paddle.zeros(target.shape, stats.dtype, device=stats.place)
        entropy_grad = upstream[-1] if ctx.has_entropy else None
        return _native.target_log_prob_grad(
            log_prob_grad, logits, target, stats, entropy_grad=entropy_grad, **options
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
    check_tensors("target_log_prob", logits=logits)
    if isinstance(temperature, Tensor) and is_recording(temperature):
        raise RuntimeError("target_log_prob: temperature has no gradient; detach it")
    options: dict[str, Any] = {
        "target": constant(target),
        "mask": constant(mask),
        "temperature": temperature,
        "ignore_index": ignore_index,
    }
    results: LogProbs[Tensor] = _native.target_log_prob(logits.detach(), **options, entropy=entropy)
    if not is_recording(logits) or (target is None and not entropy):
        return results
    found = record(_TargetLogProb, "target_log_prob", logits, options, results._asdict())
    scores = [found] if isinstance(found, Tensor) else found
    return results._replace(
        log_prob=None if target is None else scores[0], entropy=scores[-1] if entropy else None
    )
