"""What holds for the arguments of every operation."""

import gc
import inspect
import sys
import tracemalloc

import numpy as np
import pytest

import tensieve
from calls import CALLS, tensors_of
from kinds import NumPy

each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@each_call
def test_every_kind_agrees_with_numpy(kind, call):
    results = tensors_of(call.on(kind)())
    for result, expected in zip(results, tensors_of(call.on(NumPy())()), strict=True):
        kind.check(result, expected, 0 if kind.device == "cpu" else 1e-5)


@each_call
def test_out_is_filled_and_returned(kind, call):
    call = call.on(kind)
    result = call()
    expected = [kind.get(tensor).copy() for tensor in tensors_of(result)]
    # Every second element of a buffer, so that no output is dense.
    buffers = [kind.full((*array.shape, 2), 77, array.dtype) for array in expected]
    views = [buffer[..., 0] for buffer in buffers]
    out = tuple(views) if isinstance(result, tuple) else views[0]
    returned = call(out=out)
    assert all(a is b for a, b in zip(tensors_of(returned), views, strict=True))
    for buffer, array in zip(buffers, expected, strict=True):
        kind.check(buffer, np.stack([array, np.full_like(array, 77)], -1), 1e-6)


@pytest.mark.parametrize("name", [name for name in CALLS if name not in ("copy", "fill")])
def test_a_wrong_out_is_refused_and_untouched(kind, name):
    call = CALLS[name].on(kind)
    first, *rest = tensors_of(call())
    for shape, dtype, error in [((7, 7, 7), "float32", ValueError), (first.shape, "i8", TypeError)]:
        out = kind.full(tuple(shape), 77, dtype)
        with pytest.raises(error, match=name):
            call(out=(out, *rest) if rest else out)
        assert (kind.get(out) == 77).all()


@pytest.mark.parametrize("name", [name for name in CALLS if name.endswith("_grad")])
def test_an_upstream_gradient_with_stride_0(kind, name):
    call = CALLS[name]
    upstream = next(name for name in call.arguments if name.endswith("_grad"))
    ones = np.broadcast_to(np.float32(1), call.arguments[upstream].shape)
    found, dense = (call.on(kind)(**{upstream: kind.put(g)}) for g in (ones, ones.copy()))
    for result, expected in zip(tensors_of(found), tensors_of(dense), strict=True):
        kind.check(result, kind.get(expected), 1e-5)


@each_call
def test_positions_follow_the_signature(call):
    function, call = getattr(tensieve, call.name), call.on(NumPy())
    bound = inspect.signature(function).bind(**call.arguments)
    bound.apply_defaults()
    np.testing.assert_equal(function(*bound.args, **bound.kwargs), call())


@each_call
def test_what_is_not_a_tensor_is_named(call):
    for name in call.tensor_names():
        with pytest.raises(TypeError, match=f"{call.name}: {name}: .*set"):
            call(**{name: {1, 2}})


@each_call
def test_nothing_leaks(call):
    call = call.on(NumPy())
    watched = [call.arguments[name] for name in call.tensor_names()]

    def repeat():
        for _ in range(200):
            call()
            try:  # noqa: SIM105 (contextlib would keep the error alive)
                call(out="no tensor")
            except TypeError:
                pass
        gc.collect(0)
        return [sys.getrefcount(array) for array in watched], tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        counts, memory = zip(*(repeat() for _ in range(4)), strict=True)
    finally:
        tracemalloc.stop()
    assert counts[-1] == counts[0]
    # A leak grows in every round, while the test runner's own threads allocate only now and then.
    assert min(np.diff(memory)) < 200 * 16


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((), {}, "missing the required argument 'source'"),
        ((1,), {}, "missing the required argument 'out'"),
        ((1, 2), {}, "at most 1 positional"),
        ((1,), {"source": 1}, "multiple values for argument 'source'"),
        ((1,), {"into": 1}, "unexpected keyword argument 'into'"),
    ],
)
def test_a_call_that_does_not_fit_the_signature(arguments, keywords, message):
    with pytest.raises(TypeError, match=message):
        tensieve.copy(*arguments, **keywords)


def test_a_keyword_that_is_not_interned():
    out = np.zeros(2)
    assert tensieve.contiguous(np.ones(2), **{"".join(["o", "ut"]): out}) is out


def test_several_results_need_a_tuple():
    call, x_grad = CALLS["masked_fill_grad"], np.zeros((4, 6), "float32")
    for out in (x_grad, (x_grad,), [x_grad, None]):
        with pytest.raises(TypeError, match="tuple of 2"):
            call(out=out)
    out = (x_grad, None)
    assert call(value_shape=None, out=out) is out


@pytest.mark.parametrize("shape", [3, np.int8(3), [3], (np.int64(3),), np.array([3]), range(3, 4)])
def test_forms_of_a_shape(shape):
    assert tensieve.expand(np.ones(1), shape).shape == (3,)


@pytest.mark.parametrize("shape", [None, 3.0, (3.0,), "3", [[3]]])
def test_what_is_not_a_shape(shape):
    with pytest.raises(TypeError, match="expand: shape"):
        tensieve.expand(np.ones(1), shape)


@pytest.mark.parametrize(
    ("shape", "error"),
    [
        ((2**30, 2**28), MemoryError),
        ((2**40, 2**40), ValueError),
        ((0, 2**40, 2**40), ValueError),
        ((2**61,), ValueError),
        ((2**64,), ValueError),
        (range(10**12), ValueError),
    ],
)
def test_a_shape_that_is_too_large(kind, shape, error):
    with pytest.raises(error):
        tensieve.expand(kind.full((), 1), shape)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int64", 2**63 - 1),
        ("int64", -(2**63)),
        ("int64", 2**53 + 1),
        ("uint64", 2**64 - 1),
        ("int8", -128.0),
        ("bool", True),
        ("float32", True),
        ("float32", 0.1),
        ("float32", np.float64(0.1)),
        ("float64", 2**100),
        ("float16", -65504),
        ("float16", -np.inf),
        ("complex64", 1 - 2j),
        ("complex128", 3),
    ],
)
def test_numbers_convert(kind, dtype, value):
    expected, mask = np.full(2, value, dtype), kind.put([True, True])
    kind.check(tensieve.fill(kind.full(2, 0, dtype), value), expected)
    kind.check(tensieve.masked_fill(kind.full(2, 0, dtype), mask, value), expected)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int64", 2**63),
        ("int64", -(2**63) - 1),
        ("uint64", 2**64),
        ("uint8", -1),
        ("int32", 0.5),
        ("int32", np.nan),
        ("float64", 10**400),
        ("float8_e4m3fn", np.inf),
    ],
    ids=lambda value: str(value)[:24],
)
def test_numbers_that_do_not_fit(kind, dtype, value):
    with pytest.raises(OverflowError, match=r"fill: .*value"):
        tensieve.fill(kind.full(2, 0, dtype), value)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("dtype", "digits"), [("bfloat16", 8), ("float32", 24), ("complex64", 24), ("float64", 53)]
)
def test_a_long_int_rounds_once(dtype, digits, sign):
    low, step = 2**100, 2 ** (101 - digits)
    half = step // 2
    for excess, steps in [
        (half - 1, 0),
        (half, 0),
        (half + 1, 1),
        (3 * half - 1, 1),
        (3 * half, 2),
    ]:
        found = tensieve.fill(np.zeros((), dtype), sign * (low + excess))
        assert found.item() == sign * (low + steps * step)


def test_an_overflow_suggests_what_fits(kind):
    with pytest.raises(OverflowError, match=r"-inf.*-65504|-65504.*-inf"):
        tensieve.masked_fill(kind.full(1, 0, "float16"), kind.put([True]), -1e9)


def test_a_0d_tensor_is_never_converted(kind):
    x, mask = kind.full(2, 0), kind.put([True, False])
    kind.check(tensieve.masked_fill(x, mask, kind.full((), 3)), [3, 0])
    kind.check(tensieve.fill(x, kind.full((), 4)), [4, 4])
    double = kind.full((), 3, "float64")
    with pytest.raises(TypeError, match="float64"):
        tensieve.masked_fill(x, mask, double)
    with pytest.raises(TypeError, match="float64"):
        tensieve.fill(x, double)
    with pytest.raises(ValueError, match="value"):
        tensieve.fill(x, kind.full(2, 3))
