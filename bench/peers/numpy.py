"""NumPy, which has one thread. Its bfloat16 comes from ml_dtypes."""

from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..contestant import Contestant, Forms
from ..operations import FILL
from ..workloads import Shape, summed_axes

Array = NDArray[Any]


def _summed(terms: Array, shape: Shape) -> Array:
    if terms.shape == shape:
        return terms
    total = terms.sum(summed_axes(terms.shape, shape), dtype=np.float32)
    return np.asarray(total, terms.dtype).reshape(shape)


def _assigned(out: Array, where: Any, values: Any) -> Array:
    out[where] = values
    return out


def _places(mask: Array) -> Array:
    return mask[..., 0] if mask.shape[-1] == 1 else mask


def _select(x: Array, mask: Array) -> Array:
    places = _places(mask)
    return x.reshape(places.size, -1).compress(places.ravel(), axis=0).ravel()


def _put(out: Array, mask: Array, packed: Array) -> Array:
    places = _places(mask)
    return _assigned(out, places, packed.reshape(-1, *out.shape[places.ndim :]))


def _add_at(out: Array, index: Array, source: Array, axis: int) -> Array:
    np.add.at(out, (slice(None),) * axis + (index,), source)  # type: ignore[arg-type]
    return out


def _wide(x: Array) -> Array:
    return x.astype(np.float32) if x.itemsize == 2 else x


def _log_softmax(x: Array, axis: int) -> Array:
    wide = _wide(x)
    z: Array = np.subtract(wide, wide.max(axis, keepdims=True))
    z -= np.log(np.exp(z).sum(axis, keepdims=True))
    return z.astype(x.dtype, copy=False)


def _log_softmax_grad(y: Array, grad: Array, axis: int) -> Array:
    g = _wide(grad)
    out: Array = np.exp(_wide(y))
    out *= -g.sum(axis, keepdims=True)
    out += g
    return out.astype(y.dtype, copy=False)


FORMS: Forms = {
    "contiguous": [lambda permuted: permuted.copy()],
    "strided_copy": [lambda patch, window: _assigned(window, ..., patch)],
    "fill": [lambda window: _assigned(window, ..., FILL)],
    "expand": [lambda x, shape: np.broadcast_to(x, shape).copy()],
    "expand_grad": [lambda grad, x_shape: _summed(grad, x_shape)],
    "masked_fill": [lambda x, mask, value: np.where(mask, value, x)],
    "masked_fill_grad": [
        lambda grad, mask, x_shape, value_shape: (
            _summed(np.where(mask, grad.dtype.type(0), grad), x_shape),
            _summed(np.where(mask, grad, grad.dtype.type(0)), value_shape),
        )
    ],
    "masked_select": [_select, lambda x, mask: x[_places(mask)].ravel()],
    "masked_select_grad": [
        lambda packed, mask, shape: _put(np.zeros(shape, packed.dtype), mask, packed)
    ],
    "masked_scatter": [lambda x, mask, packed: _put(x.copy(), mask, packed)],
    "index_select": [lambda x, index, axis: x.take(index, axis)],
    "index_add": [lambda x, index, source, axis: _add_at(x.copy(), index, source, axis)],
    "index_add_in_place": [
        lambda writable_x, index, source, axis: _add_at(writable_x, index, source, axis)
    ],
    "log_softmax": [_log_softmax],
    "log_softmax_grad": [_log_softmax_grad],
}


class NumPy(Contestant):
    package = "numpy"
    forms = FORMS

    def adopt(self, tensor: Tensor) -> Array:
        if tensor.dtype == torch.bfloat16:
            return np.asarray(tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16))
        return tensor.numpy()

    def to_torch(self, array: Array) -> Tensor:
        if array.dtype == ml_dtypes.bfloat16:
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(array)
