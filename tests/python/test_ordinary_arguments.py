"""Indices, targets and sources as NumPy's users write them."""

import numpy as np
import pytest

import tensieve
from kinds import normal

X = normal((4, 5, 3))
INDEX = np.array([[4, 0, 1], [1, 1, 3]])
INDICES = {
    "matrix": INDEX,
    "transposed": INDEX.T,
    "expanded": np.broadcast_to(INDEX[0], (2, 3)),
    "0-D": np.array(2),
    "empty": np.zeros((2, 0), "int64"),
}


def added(x, index, source):
    expected = x.copy()
    np.add.at(expected, (slice(None), index), source)
    return expected


@pytest.mark.parametrize("name", INDICES)
@pytest.mark.parametrize("planned", [False, True])
def test_an_index_takes_the_place_of_the_axis(kind, name, planned):
    index, slices = kind.put(INDICES[name]), X.take(INDICES[name], 1)
    index = tensieve.index_plan(index, 5) if planned else index
    x, source = kind.put(X), kind.put(slices)
    kind.check(tensieve.index_select(x, index, -2), slices)
    kind.check(tensieve.index_add_grad(x, index, 1, alpha=2), 2 * slices)
    kind.check(tensieve.index_add(x, index, source, 1), added(X, INDICES[name], slices))
    found = tensieve.index_select_grad(source, index, X.shape, -2)
    kind.check(found, added(np.zeros_like(X), INDICES[name], slices))


def test_an_out_whose_axes_do_not_merge(kind):
    buffer = kind.full((4, 2, 4, 3), 7)
    out = buffer[:, :, :3]
    assert tensieve.index_select(kind.put(X), kind.put(INDEX), 1, out=out) is out
    kind.check(buffer, np.concatenate([X.take(INDEX, 1), np.full((4, 2, 1, 3), 7, "f")], 2))


@pytest.mark.parametrize("index", [[[4, 0], [-1, 1]], (3,), 2, [], [np.int8(1), 0]], ids=str)
def test_a_list_or_an_int(any_kind, index):
    expected = X.take(np.array(index, "int64"), 1)
    any_kind.check(tensieve.index_select(any_kind.put(X), index, 1), expected)


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint8", "uint16", "uint32", "uint64"])
def test_any_integer_type(any_kind, dtype):
    if dtype in ("uint16", "uint32", "uint64") and type(any_kind).__name__ == "Paddle":
        pytest.skip("Paddle has no such type")
    values = np.tile(np.array([4, 0, -1 if dtype[0] == "i" else 1], dtype), 100)
    found = tensieve.index_select(any_kind.put(X), any_kind.put(values), 1)
    any_kind.check(found, X.take(values.astype("int64"), 1))


def test_a_target_of_any_form(kind):
    logits, target = kind.put(X[0]), [2, 0, 1, 1, 2]
    expected = tensieve.target_log_prob(logits, kind.put(target, "int64"))
    for given in (target, kind.put(target, "uint8")):
        kind.check(tensieve.target_log_prob(logits, given).log_prob, kind.get(expected.log_prob))
        found, wanted = (
            tensieve.target_log_prob_grad(expected.log_prob, logits, each, expected.stats)
            for each in (given, kind.put(target, "int64"))
        )
        kind.check(found, kind.get(wanted))


def test_a_plan_of_a_list_is_numpys():
    plan = tensieve.index_plan([[1], [1]], 5)
    assert (plan.shape, plan.count) == ((2, 1), 2)
    np.testing.assert_array_equal(tensieve.index_select(X, plan, 1), X[:, [[1], [1]]])


@pytest.mark.parametrize("shape", [(), (3,), (3, 1), (4, 2, 1, 1), (2, 3, 3)], ids=str)
def test_a_source_broadcasts(kind, shape):
    source = normal(shape, seed=1)
    found = tensieve.index_add(kind.put(X), kind.put(INDEX), kind.put(source), 1)
    kind.check(found, added(X, INDEX, source))


def test_a_source_is_a_number(kind):
    kind.check(tensieve.index_add(kind.full(3, 0), [[2, 0], [2, 2]], 1), [1, 0, 3])


@pytest.mark.parametrize(
    ("index", "error", "message"),
    [
        ([2**63], IndexError, "int64 cannot hold"),
        ([-1, 2**63], IndexError, "int64 cannot hold"),
        (-(2**64), IndexError, "int64 cannot hold"),
        (np.uint64([2**64 - 1]), IndexError, "int64 cannot hold"),
        ([0.0], TypeError, "expected integers, but got float"),
        ([True], TypeError, "expected integers, but got bool"),
        (True, TypeError, "expected integers, but got bool"),
        ([[0], [0, 1]], ValueError, "inhomogeneous"),
        (np.zeros((1,) * 31, "int64"), ValueError, "at most 32"),
    ],
)
def test_what_is_no_index(index, error, message):
    with pytest.raises(error, match=f"index_select: .*{message}"):
        tensieve.index_select(X, index)


def test_a_huge_unsigned_index_does_not_wrap(kind):
    if type(kind).__name__ == "Paddle":
        pytest.skip("Paddle has no such type")
    with kind.raises_late(IndexError, match="out of range"):
        tensieve.index_select(kind.put(X), kind.put(np.uint64([2**64 - 1])))


def test_a_bad_source_is_refused_before_the_write():
    x = np.zeros(3, "int32")
    with pytest.raises(ValueError, match=r"source has shape \(3,\), but must broadcast to \(2,\)"):
        tensieve.index_add(x, [0, 1], np.ones(3, "int32"), out=x)
    with pytest.raises(OverflowError, match=r"index_add: source is 0\.5"):
        tensieve.index_add(x, [0, 1], 0.5, out=x)
    assert not x.any()


def test_a_refused_dtype_is_named():
    with pytest.raises(TypeError, match="dtype is float64"):
        tensieve.log_softmax(X, dtype="float64")
