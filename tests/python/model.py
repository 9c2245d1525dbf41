"""The operations in plain NumPy, sharing nothing with the library."""

import numpy as np


def sum_to(array, shape):
    lead = array.ndim - len(shape)
    axes = (*range(lead), *(lead + axis for axis, extent in enumerate(shape) if extent == 1))
    wide = np.float32 if array.dtype.name in ("float16", "bfloat16") else array.dtype
    return np.asarray(array.astype(wide).sum(axes, dtype=wide)).astype(array.dtype).reshape(shape)


def masked_fill_grad(out_grad, mask, x_shape, value_shape):
    zero = np.zeros((), out_grad.dtype)
    return (
        sum_to(np.where(mask, zero, out_grad), x_shape),
        sum_to(np.where(mask, out_grad, zero), value_shape),
    )


def masked_select(x, mask):
    x, mask = np.broadcast_arrays(x, mask)
    return x[mask != 0]


def padded(values, size, fill_value=0):
    return np.concatenate([values, np.full(size, fill_value, values.dtype)])[:size]


def masked_scatter(x, mask, source):
    out, mask = (np.array(array) for array in np.broadcast_arrays(x, mask))
    out[mask != 0] = source.ravel()[: np.count_nonzero(mask)]
    return out


def masked_select_grad(out_grad, mask, x_shape):
    return sum_to(masked_scatter(np.zeros(x_shape, out_grad.dtype), mask, out_grad), x_shape)


def index_select(x, index, axis, skip=False):
    if skip:
        zeros = np.zeros_like(
            x, shape=[1 if a == axis % x.ndim else n for a, n in enumerate(x.shape)]
        )
        x, index = np.concatenate([x, zeros], axis), np.maximum(index, -1)
    return np.take(x, index, axis)


def sum_in_runs(terms):
    while len(terms) > 1:
        runs = (terms[start : start + 256] for start in range(0, len(terms), 256))
        terms = np.stack([np.add.accumulate(run, dtype=terms.dtype)[-1] for run in runs])
    return terms[0]


def scaled(array, alpha):
    """`alpha * array` in the adding type, complex parts apart."""
    wide = array.astype(np.float32 if array.dtype.name in ("float16", "bfloat16") else array.dtype)
    for part in (wide.real, wide.imag) if wide.dtype.kind == "c" else (wide,):
        part *= part.dtype.type(alpha)
    return wide


def index_add(x, index, source, axis, alpha=1, skip=False):
    """In the order of additions that the library promises."""
    out = x.copy()
    slices = np.moveaxis(out, axis, 0)
    terms = scaled(np.moveaxis(source, axis, 0), alpha)
    places = index if skip else np.where(index < 0, index + len(slices), index)
    for place in np.unique(places[places >= 0]):
        own = terms[places == place]
        own[:1] += slices[place : place + 1].astype(terms.dtype)
        slices[place] = sum_in_runs(own)
    return out


def log_softmax(x, axis=-1, mask=False, precision=np.float64):
    x = np.where(mask, -np.inf, x.astype(precision))
    with np.errstate(invalid="ignore"):
        shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
        y = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True).clip(min=1))
    return np.where(mask, -np.inf, y)


def log_softmax_grad(y, y_grad, axis=-1, mask=False, precision=np.float64):
    y_grad = np.where(mask, 0, y_grad.astype(precision))
    x_grad = y_grad - np.exp(y.astype(precision)) * y_grad.sum(axis, keepdims=True)
    return np.where(mask, 0, x_grad)


def target_log_prob(logits, target, mask=False, temperature=1.0):
    """(log_prob, entropy)"""
    y = log_softmax(logits.astype(np.float64) / np.asarray(temperature)[..., None], -1, mask)
    entropy = -(np.exp(y) * np.where(np.isinf(y), 0, y)).sum(-1)
    return np.take_along_axis(y, target[..., None], -1)[..., 0], entropy


def finite_differences(function, x, step=1e-5):
    """The gradient of a scalar function."""
    x = x.astype(np.float64)
    nudges = step * np.eye(x.size).reshape(x.size, *x.shape)
    slopes = [(function(x + nudge) - function(x - nudge)) / (2 * step) for nudge in nudges]
    return np.reshape(slopes, x.shape)
