import numpy as np
import pytest

import tensieve
from catalogue import indices as reference
from kinds import ADDED, FLOATS, MOVED, normal, random_bits, sample

INDEX = np.array([2, 0, -1, 2, 3, -4])


@pytest.fixture(params=["int32", "int64", "plan"])
def indices(request, kind):
    """Makes each form of an index."""

    def make(values, size, **options):
        if request.param == "plan":
            return tensieve.index_plan(kind.put(values, "int64"), size, **options)
        return kind.put(values, request.param)

    return make


@pytest.mark.parametrize("dtype", MOVED)
def test_selecting_keeps_every_bit(kind, dtype):
    x = random_bits((4, 5, 6), dtype)
    for axis in (0, 1, -1):
        kind.check(tensieve.index_select(kind.put(x), kind.put(INDEX), axis), x.take(INDEX, axis))


@pytest.mark.parametrize("dtype", ADDED)
def test_adding(kind, dtype):
    x, source, alpha = sample((3, 4), dtype), sample((3, 6), dtype, 1), 1 + (dtype != "bool")
    index = kind.put(INDEX)
    added = tensieve.index_add(kind.put(x), index, kind.put(source), 1, alpha=alpha)
    kind.check(added, reference.index_add(x, INDEX, source, 1, alpha=alpha))
    x_grad = tensieve.index_select_grad(kind.put(source), index, (3, 4), 1)
    kind.check(x_grad, reference.index_add(np.zeros_like(x), INDEX, source, 1))
    source_grad = tensieve.index_add_grad(kind.put(x), index, 1, alpha=alpha)
    kind.check(source_grad, (x.take(INDEX, 1) * alpha).astype(dtype))


@pytest.mark.parametrize("negative", ["wrap", "skip"])
def test_each_form_of_index(kind, indices, negative):
    x, source = normal((4, 3)), normal((6, 3), seed=1)
    index, options = indices(INDEX, 4, negative=negative), {"negative": negative}
    selected = reference.index_select(x, INDEX, **options)
    kind.check(tensieve.index_select(kind.put(x), index, **options), selected)
    kind.check(tensieve.index_add_grad(kind.put(x), index, alpha=2, **options), 2 * selected)
    added = tensieve.index_add(kind.put(x), index, kind.put(source), **options)
    kind.check(added, reference.index_add(x, INDEX, source, **options))
    x_grad = tensieve.index_select_grad(kind.put(source), index, x.shape, **options)
    kind.check(x_grad, reference.index_add(np.zeros_like(x), INDEX, source, **options))


@pytest.mark.parametrize(("value", "negative"), [(-6, "wrap"), (5, "wrap"), (-1, "error")])
def test_an_index_out_of_range(kind, indices, value, negative):
    x = kind.full(5, 1)
    for operation in (
        tensieve.index_select,
        lambda x, i, **o: tensieve.index_add(x, i, x[:2], **o),
    ):
        with kind.raises_late(IndexError, match=str(value)):
            operation(x, indices([0, value], 5, negative=negative), negative=negative)
    kind.check(tensieve.index_select(kind.put(np.arange(5)), indices([-1], 5)), [4])


def test_a_bad_index_on_the_cpu_writes_nothing():
    x = np.zeros(3)
    with pytest.raises(IndexError):
        tensieve.index_add(x, np.array([0, 3]), np.ones(2), out=x)
    assert not x.any()


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"index": np.array([False])}, TypeError),
        ({"index": np.float32([0])}, TypeError),
        ({"axis": 2}, ValueError),
        ({"axis": -3}, ValueError),
        ({"axis": 2**32}, ValueError),
        ({"axis": 2**64}, ValueError),
        ({"axis": 0.0}, TypeError),
        ({"negative": "clip"}, ValueError),
        ({"negative": None}, ValueError),
    ],
)
def test_a_bad_argument_is_named(kind, change, error):
    arguments = {"index": np.array([0])} | change
    arguments["index"] = kind.put(arguments["index"])
    with pytest.raises(error, match=f"index_select: .*{next(iter(change))}"):
        tensieve.index_select(kind.full((2, 2), 1), **arguments)


@pytest.mark.parametrize(
    ("dtype", "alpha", "error"),
    [("int32", 0.5, OverflowError), ("float32", "2", TypeError), ("float8_e5m2", 1, TypeError)],
)
def test_what_cannot_be_added(kind, dtype, alpha, error):
    x = kind.full(1, 1, dtype)
    with pytest.raises(error, match="index_add"):
        tensieve.index_add(x, kind.put([0]), x, alpha=alpha)


def test_selecting_from_a_transposed_table(kind):
    x = np.arange(680, dtype="float32").reshape(17, 40).T
    kind.check(tensieve.index_select(kind.put(x), kind.put([39, 0])), x[[39, 0]])


def test_empty_tensors(kind):
    with kind.raises_late(IndexError):
        tensieve.index_select(kind.full((0, 4), 0), kind.put([0, 1]))
    selected = tensieve.index_select(kind.full((3, 0, 3), 0), kind.put([1] * 5))
    kind.check(selected, np.zeros((5, 0, 3), "float32"))
    with pytest.raises(ValueError, match="source"):
        tensieve.index_add(kind.full((3, 2), 0), kind.put([0]), kind.full((0, 2), 0))


def test_no_indices(kind, indices):
    kind.check(tensieve.index_select_grad(kind.full(0, 1), indices([], 2), 2), [0, 0])
    kind.check(tensieve.index_select(kind.full(2, 1), indices([], 2)), [])


def test_rows_beyond_a_grid_limit(kind):
    expected = np.zeros((70000, 1), "float32")
    expected[[0, 65535, 69999], 0] = 1, 1, 2
    index = kind.put([0, 65535, 69999, 69999])
    kind.check(tensieve.index_select_grad(kind.full((4, 1), 1), index, (70000, 1)), expected)


def test_adding_to_an_expanded_tensor(kind):
    x = kind.put(np.broadcast_to(np.zeros((1, 8), "float32"), (4, 8)))
    added = tensieve.index_add(x, kind.put([0, 1, 0]), kind.full((3, 8), 1))
    kind.check(added, [[2] * 8, [1] * 8, [0] * 8, [0] * 8])
    kind.check(x, [[0] * 8] * 4)


def test_inputs_inside_the_output_are_read_first(kind):
    x = kind.put([1, 2, 4], "float32")
    kind.check(tensieve.index_add(x, kind.put([1, 2, 0]), x, out=x), [5, 3, 6])
    x = kind.put([1, 2, 0])
    kind.check(tensieve.index_add(x, x, kind.put([10, 20, 30]), out=x), [31, 12, 20])


@pytest.mark.parametrize(("count", "dtype"), [(20_000_000, "float32"), (1000, "bfloat16")])
def test_many_ones_add_up_exactly(kind, count, dtype):
    index = tensieve.expand(kind.full((), 0, "int32"), count)
    ones = tensieve.expand(kind.full((), 1, dtype), count)
    kind.check(tensieve.index_add(kind.full(1, 0, dtype), index, ones), [count])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [1, 24])
def test_the_bits_are_the_same_on_every_device_and_with_any_threads(
    kind, set_threads, dtype, width
):
    index = np.random.default_rng(0).zipf(1.3, 20_000) % 50
    x, source = normal((50, width), dtype), normal((len(index), width), dtype, seed=1)
    expected = reference.index_add(x, index, source, 0, alpha=0.3)
    for threads in (1, 2, 7):
        set_threads(threads)
        added = tensieve.index_add(kind.put(x), kind.put(index), kind.put(source), alpha=0.3)
        kind.check(added, expected)
        kind.check(added, tensieve.index_add(x, index, source, alpha=0.3))


def test_the_gradient_of_the_source(kind):
    kind.check(tensieve.index_add_grad(kind.put([[5], [7]], "float32"), kind.put([1])), [[7]])


def test_a_plan_is_a_snapshot_with_its_own_rule(kind):
    index, x = kind.put([2, -1]), kind.put([5, 6, 7])
    plan = tensieve.index_plan(index, 3, negative="skip")
    assert repr(plan) == "IndexPlan(shape=(2,), size=3)"
    assert plan.count == 2
    assert kind.owns(plan.data)
    tensieve.fill(index, 0)
    kind.check(tensieve.index_select(x, plan, negative="wrap"), [7, 0])
    assert tensieve.index_plan(index, 3, out=plan) is plan
    kind.check(tensieve.index_select(x, plan), [5, 5])


@pytest.mark.parametrize("size", [4, 1000])
def test_every_byte_of_a_plan_is_written(kind, size):
    index = kind.put([2, 0, -1, 3, 0])
    plans = [tensieve.index_plan(index, size, negative="skip") for _ in range(2)]
    for plan, stale in zip(plans, (0, 255), strict=True):
        tensieve.fill(plan.data, stale)
        tensieve.index_plan(index, size, negative="skip", out=plan)
    kind.check(plans[0].data, kind.get(plans[1].data))


def test_a_plan_fits_one_size(kind):
    index = kind.put([2, 0])
    plan = tensieve.index_plan(index, 3)
    with pytest.raises(ValueError, match="plan has size 3, but the axis has 4"):
        tensieve.index_select(kind.full(4, 1), plan)
    with kind.raises_late(ValueError, match="plan"):
        tensieve.index_select(kind.full(4, 1), tensieve.IndexPlan(plan.data, (2,), 4))
    with pytest.raises(ValueError, match="count 2 and size 4"):
        tensieve.index_plan(index, 4, out=plan)
    with pytest.raises(TypeError, match="IndexPlan"):
        tensieve.index_plan(index, 3, out=plan.data)
    with pytest.raises(ValueError, match="size"):
        tensieve.index_plan(index, -1)
