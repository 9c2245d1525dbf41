"""Results that round: the exact value in extended precision, and the error that is allowed.

The bounds on sums and on log-probabilities are the documented ones. The others follow from those,
with a few more roundings for the arithmetic that each formula adds.
"""

from typing import NamedTuple

import ml_dtypes
import numpy as np

import model

EXACT = np.longdouble


def computing_type(dtype):
    return np.dtype("float64" if np.dtype(dtype).name in ("float64", "complex128") else "float32")


def limits_of(dtype):
    """For the computing type: eps, and the size below which an exponential may count as 0."""
    limits = np.finfo(computing_type(dtype))
    return EXACT(limits.eps), 4 * EXACT(limits.smallest_normal)


def exact(array):
    array = np.asarray(array)
    if array.dtype.kind == "c":
        return array.astype(np.clongdouble)
    return array.astype(np.float64).astype(EXACT)


class Near(NamedTuple):
    """Within `error` of `value`, before one rounding to `dtype`; complex parts each by itself."""

    value: np.ndarray
    error: np.ndarray
    dtype: np.dtype

    @property
    def shape(self):
        return np.shape(self.value)

    def check(self, found):
        assert (found.shape, found.dtype) == (self.shape, self.dtype)
        part_type = ml_dtypes.finfo(self.dtype).dtype
        for part in (np.real, np.imag):
            value, got = part(self.value), part(exact(found))
            error = np.where(np.isfinite(value), part(self.error), 0)
            low, high = (
                exact(np.asarray(end, np.float64).astype(part_type))
                for end in (value - error, value + error)
            )
            wrong = ~np.where(np.isnan(value), np.isnan(got), (low <= got) & (got <= high))
            assert not wrong.any(), (
                f"at {np.argwhere(wrong)[0]}, {got[wrong][0]} is not within {error[wrong][0]} of "
                f"{value[wrong][0]}"
            )


def sum_to(terms, shape):
    """Bit for bit where nothing is added, or nothing rounds."""
    if terms.size == np.prod(shape) and terms.size:
        return terms.reshape(shape)
    if terms.dtype.kind in "biu":
        return model.sum_to(terms, shape)
    wide = exact(terms)
    sizes = abs(wide.real) + 1j * abs(wide.imag)
    error = 100 * limits_of(terms.dtype)[0] * model.sum_to(np.asarray(sizes), shape)
    return Near(model.sum_to(wide, shape), error, terms.dtype)


def log_prob_error(y, dtype):
    return 16 * limits_of(dtype)[0] * (1 + abs(y))


def log_softmax(x, axis, mask, dtype):
    y = model.log_softmax(x, axis, mask, precision=EXACT)
    return Near(y, log_prob_error(y, x.dtype), dtype)


def log_softmax_grad(y, y_grad, axis, mask, dtype):
    eps, tiny = limits_of(y.dtype)
    size = np.where(mask, 0, abs(exact(y_grad)))
    total = size.sum(axis, keepdims=True)
    error = 4 * eps * size + (108 * eps * np.exp(exact(y)) + tiny) * total + tiny
    value = model.log_softmax_grad(y, y_grad, axis, mask, precision=EXACT)
    return Near(value, np.where(mask, 0, error), dtype)


class Rows:
    """The rows of target_log_prob. The last axis is kept, so that everything broadcasts."""

    def __init__(self, logits, mask, temperature, ignored):
        self.dtype, self.computing = logits.dtype, computing_type(logits.dtype)
        self.eps, self.tiny = limits_of(logits.dtype)
        self.ignored = np.asarray(ignored)[..., None]
        self.left_out = np.broadcast_to(mask, logits.shape) | self.ignored
        self.temperature = exact(np.asarray(temperature, self.computing))[..., None]
        x = np.where(self.left_out, -np.inf, exact(logits))
        self.max = x.max(-1, keepdims=True, initial=-np.inf)
        self.counts = x > -np.inf
        self.z = np.where(self.counts, (x - self.max) / self.temperature, 0)
        self.terms = np.where(self.counts, np.exp(self.z), 0)
        self.sum, self.weighted, second = (
            (self.terms * self.z**power).sum(-1, keepdims=True) for power in range(3)
        )
        underflow = logits.shape[-1] * self.tiny * -np.log(self.tiny)
        self.weighted_error = self.eps * (100 * abs(self.weighted) + 4 * second) + underflow

    def log_prob(self, target):
        y = np.where(self.counts, self.z, -np.inf) - np.log(self.sum)
        y = np.where(self.ignored, 0, np.where(self.left_out, -np.inf, y))
        y = np.take_along_axis(y, np.where(self.ignored, 0, target[..., None]), -1)[..., 0]
        return Near(
            y, np.where(self.ignored[..., 0], 0, log_prob_error(y, self.dtype)), self.computing
        )

    def entropy(self):
        value = np.log(self.sum) - self.weighted / self.sum
        error = log_prob_error(value, self.dtype) + self.weighted_error / self.sum
        whole = self.left_out.all(-1)
        value, error = (np.where(whole, 0, array[..., 0]) for array in (value, error))
        return Near(value, error, self.computing)

    def stats(self, entropy):
        third = self.weighted if entropy else np.full_like(self.sum, np.nan)
        errors = [0 * self.sum, 100 * self.eps * self.sum, self.weighted_error]
        value = np.concatenate([self.max, self.sum, third], -1)
        return Near(value, np.concatenate(errors, -1), self.computing)

    def gradient(self, target, log_prob_grad, entropy_grad):
        """Given `stats` rounded once. Rows of only -inf are not covered."""
        hit = np.arange(self.z.shape[-1]) == target[..., None]
        dropped = (hit & self.left_out).any(-1, keepdims=True)
        by_target = np.where(dropped, 0, exact(log_prob_grad)[..., None])
        by_entropy = exact(entropy_grad)[..., None]
        p, mean = self.terms / self.sum, self.weighted / self.sum
        value = hit * by_target - p * (by_target + by_entropy * (self.z - mean))
        surprise = 1 + np.log(self.sum) - self.z
        weight = abs(by_target) + abs(by_entropy) * (surprise - mean)
        error = 4 * self.eps * hit * abs(by_target) + self.tiny
        error = error + (16 * self.eps * surprise * p + self.tiny) * weight
        value, error = (np.where(self.left_out, 0, a / self.temperature) for a in (value, error))
        return Near(value, error, self.dtype)
