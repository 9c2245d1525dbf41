"""PaddlePaddle's operators. Its gradients are reached through a graph that is recorded once."""

from collections.abc import Callable
from typing import Any

import paddle
from paddle.nn.functional import log_softmax
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from ..contestant import Contestant, Forms, Staged
from ..machine import Machine
from ..operations import FILL


def _backward(forward: Callable[..., Any], out_grad: Any, *inputs: Any) -> Callable[[], Any]:
    for tensor in inputs:
        tensor.stop_gradient = False
    out = forward(*inputs)
    return lambda: paddle.grad(out, inputs, out_grad, retain_graph=True)


FORMS: Forms = {
    "contiguous": [lambda x, permute: x.transpose(permute).contiguous()],
    "strided_copy": [lambda patch, window: paddle.assign(patch, window)],
    "fill": [lambda window: window.fill_(FILL)],
    "expand": [lambda x, shape: x.expand(shape).contiguous()],
    "expand_grad": [Staged(lambda grad, x, shape: _backward(lambda x: x.expand(shape), grad, x))],
    "masked_fill": [
        lambda x, mask, value: x.masked_fill(mask, value),
        lambda x, mask, value: paddle.where(mask, value, x),
    ],
    "masked_fill_grad": [  # its masked_fill gives the value a gradient of zero
        Staged(
            lambda grad, x, mask, value: _backward(
                lambda x, value: paddle.where(mask, value, x), grad, x, value
            )
        )
    ],
    "masked_select": [lambda x, mask: x.masked_select(mask)],
    "masked_select_grad": [
        Staged(lambda packed, x, mask: _backward(lambda x: x.masked_select(mask), packed, x))
    ],
    "masked_scatter": [lambda x, mask, packed: x.masked_scatter(mask, packed)],
    "index_select": [lambda x, index, axis: x.index_select(index, axis)],
    "index_add": [lambda x, index, source, axis: x.index_add(index, axis, source)],
    "index_add_in_place": [
        lambda writable_x, index, source, axis: writable_x.index_add_(index, axis, source)
    ],
    "log_softmax": [lambda x, axis: log_softmax(x, axis)],
    "log_softmax_grad": [
        Staged(lambda grad, x, axis: _backward(lambda x: log_softmax(x, axis), grad, x))
    ],
}


class Paddle(Contestant):
    package = "paddle"
    forms = FORMS

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        paddle.base.core.set_num_threads(machine.threads)

    def adopt(self, tensor: Tensor) -> Any:
        return paddle.from_dlpack(tensor)

    def to_torch(self, array: Any) -> Tensor:
        return from_dlpack(array.detach())
