"""ONNX's own node tests, taken from the installed `onnx` package."""

import importlib
import pkgutil
from functools import cache

import numpy as np
import pytest

import tensieve
from catalogue.bounds import limits_of
from kinds import NumPy


def log_softmax(kind, x, axis=-1):
    return [kind.get(tensieve.log_softmax(kind.put(x), axis))]


def softmax(kind, x, axis=-1):
    return [kind.get(tensieve.softmax(kind.put(x), axis))]


def gather(kind, data, indices, axis=0):
    axis %= data.ndim
    slices = kind.get(tensieve.index_select(kind.put(data), kind.put(indices.ravel()), axis))
    return [slices.reshape(data.shape[:axis] + indices.shape + data.shape[axis + 1 :])]


def where(kind, condition, x, y):
    return [kind.get(tensieve.masked_fill(kind.put(y), kind.put(condition), kind.put(x)))]


def compress(kind, x, condition, axis=None):
    x, axis = (x.ravel(), 0) if axis is None else (x, axis % x.ndim)
    mask = np.pad(condition, (0, x.shape[axis] - len(condition)))
    mask = mask.reshape(-1, *[1] * (x.ndim - axis - 1))
    selected = kind.get(tensieve.masked_select(kind.put(x), kind.put(mask)))
    return [selected.reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])]


def transpose(kind, data, perm=None):
    return [kind.get(tensieve.contiguous(kind.put(data.transpose(perm))))]


def expand(kind, x, shape):
    return [kind.get(tensieve.expand(kind.put(x), np.broadcast_shapes(x.shape, tuple(shape))))]


def cross_entropy(kind, scores, labels, weights=None, reduction=b"mean", ignore_index=None):
    """No operation multiplies, so NumPy applies the classes' weights."""
    logits = kind.put(np.moveaxis(scores, 1, -1))
    found = tensieve.target_log_prob(logits, kind.put(labels), ignore_index=ignore_index)
    weights = np.ones(scores.shape[1], scores.dtype) if weights is None else weights
    weights = weights.take(labels, mode="clip") * (labels != ignore_index)
    loss = -kind.get(found.log_prob).astype(scores.dtype) * weights
    if reduction != b"none":
        loss = kind.get(tensieve.expand_grad(kind.put(loss), ()))
    return [loss / weights.sum() if reduction == b"mean" else loss, *log_softmax(kind, scores, 1)]


# Each with the fewest cases that a supported version of ONNX has.
OPERATORS = {
    "LogSoftmax": (log_softmax, 7),
    "Softmax": (softmax, 7),
    "Gather": (gather, 4),
    "Where": (where, 2),
    "Compress": (compress, 4),
    "Transpose": (transpose, 7),
    "Expand": (expand, 2),
    "SoftmaxCrossEntropyLoss": (cross_entropy, 34),
}

# These ask for three digits of a log-probability as small as -1e-17, which takes a log1p. The
# library bounds the error by 16 * eps * (1 + |y|) instead.
BEYOND_THE_PROMISE = ("test_logsoftmax_small_log_probability", "test_sce_small_loss")


@cache
def cases_of(operator):
    """A module adds its cases as it is imported. Importing them all takes far too long."""
    nodes = pytest.importorskip("onnx.backend.test.case.node")
    for module in pkgutil.iter_modules(nodes.__path__):
        if module.name.replace("_", "").removesuffix("loss") == operator.lower().removesuffix(
            "loss"
        ):
            importlib.import_module(f"{nodes.__name__}.{module.name}")
    return [
        case
        for case in nodes._NodeTestCases
        if [node.op_type for node in case.model.graph.node] == [operator]
    ]


def check(kind, case, atol):
    from onnx.helper import get_attribute_value

    (node,), ((inputs, outputs),) = case.model.graph.node, case.data_sets
    attributes = {attribute.name: get_attribute_value(attribute) for attribute in node.attribute}
    results = OPERATORS[node.op_type][0](kind, *inputs, **attributes)
    for found, expected in zip(results[: len(outputs)], outputs, strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), case.name
        found, expected = found.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_allclose(found, expected, case.rtol, atol, err_msg=case.name)


@pytest.mark.parametrize("operator", OPERATORS)
def test_node_cases(kind, operator):
    cases = [case for case in cases_of(operator) if not case.name.startswith(BEYOND_THE_PROMISE)]
    assert len(cases) >= OPERATORS[operator][1]
    for case in cases:
        check(kind, case, case.atol)


@pytest.fixture(params=["LogSoftmax", "SoftmaxCrossEntropyLoss"])
def tiny_cases(request):
    cases = [case for case in cases_of(request.param) if case.name.startswith(BEYOND_THE_PROMISE)]
    return cases or pytest.skip("this version of ONNX has no such cases")


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="the error bound is absolute near 0")
def test_tiny_log_probabilities_to_onnxs_tolerance(tiny_cases):
    for case in tiny_cases:
        check(NumPy(), case, case.atol)


def test_tiny_log_probabilities_to_the_promised_bound(kind, tiny_cases):
    for case in tiny_cases:
        scores = case.data_sets[0][0][0]
        check(kind, case, float(16 * limits_of(scores.dtype)[0]))
