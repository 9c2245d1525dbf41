"""The plain reductions by index. tensieve-check holds their numbers to the reference; these tests
are about the Python arguments, and about the gradient calls being the gradients."""

import numpy as np
import pytest

import tensieve

REDUCTIONS = ["sum", "mean", "max", "min", "logsumexp"]
INDEX = np.array([2, 0, -1, 2, 0, 2])
SOURCE = np.array([1, 4, 0, -1, 3, 3])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def slope(function, at):
    """The gradient of a number by central differences."""
    result = np.zeros_like(at)
    for place in np.ndindex(at.shape):
        step = np.zeros_like(at)
        step[place] = 1e-6
        result[place] = (function(at + step) - function(at - step)) / 2e-6
    return result


def test_each_reduction(kind):
    x, index = kind.put([[1, 5], [2, 5], [4, 0]], "float32"), kind.put([2, 2, 0], "int64")
    for reduce, empty, last in [
        ("sum", 0, [3, 10]),
        ("mean", 0, [1.5, 5]),
        ("max", 0, [2, 5]),
        ("min", 0, [1, 5]),
        ("logsumexp", -np.inf, np.logaddexp([1, 5], [2, 5])),
    ]:
        kind.check(tensieve.aggregate(x, index, 3, reduce), [[4, 0], [empty] * 2, last], 1e-6)
    values, positions = tensieve.aggregate(x, index, 3, "max", return_positions=True)
    kind.check(values, [[4, 0], [0, 0], [2, 5]])
    kind.check(positions, [[2, 2], [-1, -1], [1, 0]])


def test_a_sum_has_the_bits_of_index_add(kind):
    index, source = np.arange(3000) % 2, np.arange(3000) % 7
    x, weight = normal(7, 5).astype("float32"), normal(3000).astype("float32")
    expected = tensieve.index_select_grad(x[source] * weight[:, None], index, (2, 5))
    plans = tensieve.index_plan(kind.put(index), 2), tensieve.index_plan(kind.put(source), 7)
    total = tensieve.aggregate(
        kind.put(x), plans[0], source_index=plans[1], weight=kind.put(weight)
    )
    kind.check(total, expected)


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("gathers", [False, True])
@pytest.mark.parametrize("weight_shape", [(6,), (6, 2, 1), (6, 2, 3), (2, 1), ()])
def test_the_gradients_of_aggregate(reduce, gathers, weight_shape):
    x, weight = normal(5 if gathers else 6, 2, 3), np.asarray(normal(*weight_shape, seed=1))
    upstream = normal(4, 2, 3, seed=2)
    how = {"reduce": reduce, "source_index": SOURCE if gathers else None, "negative": "skip"}

    def loss(x, weight):
        out = tensieve.aggregate(x, INDEX, 4, weight=np.asarray(weight), **how)
        return (out * upstream)[[0, 2]].sum()  # the others are empty

    positions = None
    if reduce in ("max", "min"):
        _, positions = tensieve.aggregate(x, INDEX, 4, weight=weight, return_positions=True, **how)
    how_back = how | {"positions": positions}
    x_grad = tensieve.aggregate_grad(upstream, INDEX, x.shape, weight=weight, x=x, **how_back)
    weight_grad = tensieve.aggregate_weight_grad(upstream, x, INDEX, weight, **how_back)
    np.testing.assert_allclose(x_grad, slope(lambda x: loss(x, weight), x), atol=1e-7)
    np.testing.assert_allclose(weight_grad, slope(lambda w: loss(x, w), weight), atol=1e-7)


def test_the_gradient_of_a_large_logsumexp_is_accurate():
    x = np.array([30000, 30000.5], "float32")
    x_grad = tensieve.aggregate_grad(np.ones(1, "float32"), [0, 0], 2, "logsumexp", x=x)
    np.testing.assert_allclose(x_grad, 1 / (1 + np.exp([0.5, -0.5])), rtol=1e-6)


@pytest.mark.parametrize("name", ["index_softmax", "index_log_softmax"])
def test_the_softmaxes_and_their_gradients(name):
    forward, backward = getattr(tensieve, name), getattr(tensieve, name + "_grad")
    x, upstream, kept = normal(3, 6), normal(3, 6, seed=1), INDEX >= 0
    y = forward(x, INDEX, 4, 1, negative="skip")
    probabilities = y if name == "index_softmax" else np.exp(y)
    expected = np.exp(x) / (np.exp(x) @ (INDEX[:, None] == INDEX)) * kept
    np.testing.assert_allclose(probabilities, expected, rtol=1e-12)
    plan = tensieve.index_plan(INDEX, 4, negative="skip")
    np.testing.assert_allclose(
        backward(y, upstream, plan, axis=-1),
        slope(lambda x: (forward(x, plan, axis=1) * upstream)[:, kept].sum(), x),
        atol=1e-7,
    )


def test_dot_products(kind):
    a, b = np.arange(24.0).reshape(4, 2, 3), np.arange(30.0).reshape(5, 2, 3)
    halves = kind.put(a, "float16"), kind.put(b, "float16")
    dots = tensieve.index_dot(
        halves[0], kind.put(INDEX), halves[1], kind.put(SOURCE), dtype="float32"
    )
    kind.check(dots, (a[INDEX] * b[SOURCE]).sum(-1).astype("float32"))


def test_a_plan_from_offsets(kind):
    plan = tensieve.index_plan_from_offsets(kind.put([1, 3, 3, 4], "int32"), 5)
    assert (plan.count, plan.size) == (5, 3)
    x = kind.put([1, 2, 4, 8, 16], "float32")
    kind.check(tensieve.aggregate(x, plan), [6, 0, 8])
    assert tensieve.index_plan_from_offsets(kind.put([0, 1, 2, 5], "int64"), 5, out=plan) is plan
    kind.check(tensieve.aggregate(x, plan), [1, 2, 28])
    with kind.raises_late(IndexError, r"offsets\[2\] is 1"):
        tensieve.index_plan_from_offsets(kind.put([0, 2, 1], "int64"), 5)


@pytest.mark.parametrize("weight_shape", [(2, 3), (2, 3, 1), (2, 1, 4), (4,)])
def test_an_index_of_two_axes(weight_shape):
    x, weight = normal(3, 2, 4).transpose(1, 0, 2), normal(*weight_shape, seed=1)
    index, upstream = INDEX.reshape(2, 3), normal(4, 4, seed=2)
    aligned = weight[..., None] if weight_shape == (2, 3) else weight
    expected = np.zeros((4, 4))
    np.add.at(expected, index, x * aligned)
    np.testing.assert_allclose(tensieve.aggregate(x, index, 4, weight=weight), expected)
    x_grad = np.empty_like(x)  # whose first two axes do not merge
    assert tensieve.aggregate_grad(upstream, index, x.shape, weight=weight, out=x_grad) is x_grad
    np.testing.assert_allclose(x_grad, upstream[index] * aligned)
    np.testing.assert_allclose(
        tensieve.aggregate_weight_grad(upstream, x, index, weight),
        tensieve.expand_grad(upstream[index] * x, aligned.shape).reshape(weight_shape),
    )
    flat = tensieve.index_softmax(x.reshape(6, 4), INDEX, 4)
    np.testing.assert_array_equal(tensieve.index_softmax(x, index, 4), flat.reshape(2, 3, 4))
    dots = tensieve.index_dot(upstream, index, expected, index)
    np.testing.assert_allclose(dots, (upstream * expected).sum(-1)[index])


def test_an_index_that_is_one_number():
    np.testing.assert_array_equal(tensieve.aggregate(np.ones(2), 1, 2), [[0, 0], [1, 1]])
    assert tensieve.index_dot(np.eye(2), 1, np.eye(2), 1) == 1
    with pytest.raises(ValueError, match="rank 33"):
        tensieve.aggregate(np.ones((1,) * 32), 0, 1)


@pytest.mark.parametrize(
    ("error", "words", "arguments"),
    [
        (ValueError, "size is None", {"size": None}),
        (ValueError, "size is -1", {"size": -1}),
        (ValueError, "reduce is 'prod'", {"reduce": "prod"}),
        (ValueError, "axis is 2", {"axis": 2}),
        (ValueError, "return_positions", {"return_positions": True}),
        (ValueError, "x has shape", {"index": [0, 1]}),
        (ValueError, "source_index has shape", {"source_index": [0, 1]}),
        (ValueError, "plan has size 5", {"index": tensieve.index_plan(INDEX, 5)}),
        (ValueError, "plan has size 5", {"source_index": tensieve.index_plan(SOURCE, 5)}),
        (ValueError, "weight has shape", {"weight": np.ones(3)}),
        (ValueError, "weight has shape", {"weight": np.ones((6, 2))}),
        (TypeError, "weight is float32", {"weight": np.ones(6, "float32")}),
        (TypeError, "x is int64", {"x": np.ones((6, 3), "int64"), "reduce": "mean"}),
        (IndexError, "is -1", {"negative": "error"}),
        (IndexError, "is 6", {"source_index": [0, 1, 2, 3, 4, 6]}),
    ],
)
def test_a_refused_aggregate_writes_nothing(error, words, arguments):
    out = np.full((4, 3), 7.0)
    with pytest.raises(error, match=words):
        tensieve.aggregate(**{"x": np.ones((6, 3)), "index": INDEX, "size": 4} | arguments, out=out)
    assert (out == 7).all()
