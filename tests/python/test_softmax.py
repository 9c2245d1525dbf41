import numpy as np
import pytest

import tensieve
from catalogue import softmaxes
from kinds import FLOATS, normal, sample

INF, NAN = np.inf, np.nan
# One rounding to the type, or the promised 16 eps of the computing type.
TOLERANCE = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-19, "float64": 2**-48}
SINGLE = TOLERANCE["float32"]


def exactly(name, *arguments, **options):
    return getattr(softmaxes, name)(*arguments, **options, dtype="float64").nearest


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("masked", [False, True])
def test_log_softmax_and_its_gradient(kind, dtype, axis, masked):
    x, grad, mask = normal((3, 4, 19), dtype), normal((3, 4, 19), dtype, 1), sample((4, 19), "bool")
    options = {"mask": kind.put(mask) if masked else None}
    y = tensieve.log_softmax(kind.put(x), axis, **options)
    assert y.dtype == kind.dtype(dtype)
    kind.check(y, exactly("log_softmax", x, axis, mask=mask & masked), TOLERANCE[dtype])
    expected = exactly("log_softmax_grad", kind.get(y), grad, axis, mask=mask & masked)
    x_grad = tensieve.log_softmax_grad(y, kind.put(grad), axis, **options)
    kind.check(x_grad, expected, TOLERANCE[dtype])


@pytest.mark.parametrize("narrow", ["float16", "bfloat16"])
def test_a_result_of_another_type(kind, narrow):
    x, grad = normal((3, 5), narrow), normal((3, 5))
    for options in (
        {"dtype": kind.dtype("float32")},
        {"dtype": "float32"},
        {"out": kind.full((3, 5), 0)},
    ):
        y = tensieve.log_softmax(kind.put(x), **options)
        kind.check(y, exactly("log_softmax", x), SINGLE)
    x_grad = tensieve.log_softmax_grad(y, kind.put(grad), dtype=kind.dtype(narrow))
    assert x_grad.dtype == kind.dtype(narrow)
    kind.check(x_grad, exactly("log_softmax_grad", kind.get(y), grad), TOLERANCE[narrow])


def test_types_that_are_refused(kind):
    half = kind.full(3, 0, "float16")
    for x, options in [
        (kind.full(3, 0, "int32"), {}),
        (half, {"dtype": "float64"}),
        (half, {"dtype": "no such type"}),
        (half, {"dtype": "float32", "out": half}),
    ]:
        with pytest.raises(TypeError, match="log_softmax"):
            tensieve.log_softmax(x, **options)


def test_in_place(kind):
    x, grad = normal((3, 40)), normal((3, 40), seed=1)
    y = kind.put(x)
    kind.check(tensieve.log_softmax(y, out=y), exactly("log_softmax", x), SINGLE)
    expected = kind.get(tensieve.log_softmax_grad(y, kind.put(grad)))
    for overwritten in (0, 1):
        inputs = tensieve.contiguous(y), kind.put(grad)
        kind.check(tensieve.log_softmax_grad(*inputs, out=inputs[overwritten]), expected)


def test_a_0d_tensor_is_a_row_of_one(kind):
    for axis in (0, -1):
        kind.check(tensieve.log_softmax(kind.full((), 3), axis), 0)
        kind.check(tensieve.log_softmax_grad(kind.full((), 0), kind.full((), 5), axis), 0)
        kind.check(tensieve.softmax(kind.full((), 3), axis), 1)
        kind.check(tensieve.logsumexp(kind.full((), 3), axis), 3)
    with pytest.raises(ValueError, match="axis"):
        tensieve.log_softmax(kind.full((), 3), 1)


def test_views(kind):
    buffer, half = kind.full((2, 6), 9), np.log(0.5)
    tensieve.log_softmax(kind.full((2, 3), 0), 0, out=buffer[:, ::2])
    kind.check(buffer, [[half, 9] * 3] * 2, SINGLE)
    kind.check(tensieve.log_softmax(kind.full((4, 4), 0)[:, :2]), [[half] * 2] * 4, SINGLE)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ([-INF] * 127, [NAN] * 127),
        ([-INF] * 128, [NAN] * 128),
        ([1, INF], [NAN, NAN]),
        ([-1, -INF], [0, -INF]),
        ([0, -100], [0, -100]),
    ],
)
def test_rows_that_are_not_finite(kind, row, expected):
    kind.check(tensieve.log_softmax(kind.put([row] * 2, "float32")), [expected] * 2)


def test_softmax_and_logsumexp_of_rows_that_are_not_finite(kind):
    x = kind.put([[3, -INF], [-INF, -INF], [1, INF], [NAN, INF]], "float32")
    kind.check(tensieve.softmax(x), [[1, 0], *[[NAN, NAN]] * 3])
    kind.check(tensieve.logsumexp(x), [3, -INF, INF, NAN])
    kind.check(tensieve.logsumexp_grad(x[:2], kind.put([2, NAN], "float32")), [[2, 0], [0, 0]])


def test_softmax_and_logsumexp_of_rows_that_are_left_out(kind):
    x, mask = kind.put([[3, NAN], [1, 2]], "float32"), kind.put([[False, True], [True, True]])
    kind.check(y := tensieve.softmax(x, mask=mask), [[1, 0], [0, 0]])
    kind.check(tensieve.softmax_grad(y, x, mask=mask), [[0, 0], [0, 0]])
    kind.check(tensieve.logsumexp(x, mask=mask, keepdims=True), [[3], [-INF]])
    kind.check(tensieve.logsumexp_grad(x, kind.full(2, 5), mask=mask), [[5, 0], [0, 0]])
    kind.check(tensieve.logsumexp(kind.full((2, 0), 0)), [-INF, -INF])


@pytest.mark.parametrize("left_out", [10000, NAN])
def test_a_masked_place_may_hold_anything(kind, left_out):
    mask = kind.put([False, True])
    y = tensieve.log_softmax(kind.put([36, left_out], "float32"), mask=mask)
    kind.check(y, [0, -INF])
    for upstream in ([1, 0], [1, NAN]):
        kind.check(tensieve.log_softmax_grad(y, kind.put(upstream, "float32"), mask=mask), [0, 0])


@pytest.mark.parametrize(("width", "dtype"), [(4096, "float16"), (512, "bfloat16")])
def test_16_bit_types_round_once(kind, width, dtype):
    expected = np.full(width, -np.log(width)).astype(dtype)
    kind.check(tensieve.log_softmax(kind.full(width, 0, dtype)), expected)


def test_every_width(kind):
    widths = np.arange(1, 4097)
    zeros, out = kind.full((2, 4096), 0, "float64"), kind.full((2, widths.sum()), 9, "float64")
    for width, end in zip(widths.tolist(), widths.cumsum().tolist(), strict=True):
        tensieve.log_softmax(zeros[:, :width], out=out[:, end - width : end])
    error = abs(kind.get(out) + np.repeat(np.log(widths), widths))
    assert (error.max(0) <= np.repeat(TOLERANCE["float64"] * (1 + np.log(widths)), widths)).all()
