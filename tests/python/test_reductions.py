"""Reductions by index on every device: bad input, plans from offsets, equal bits, and memory."""

import numpy as np
import pytest

import tensieve
from catalogue import OPERATIONS
from kinds import NumPy, Torch, normal

X, INDEX, SOURCE = normal((4, 3)), np.array([2, 0, 2, 1]), np.array([3, 3, 0, 1])
GRAPH = {"index": INDEX, "source_index": SOURCE, "weight": normal(4, seed=1)}
SOFTMAX_GRAD = {"y": X, "y_grad": X, "index": INDEX, "size": 4}
# Each has tables of 4 rows, and 4 terms.
VALID = {
    "aggregate": {"x": X, "size": 4, **GRAPH},
    "aggregate_grad": {"out_grad": X, "x_shape": X.shape, **GRAPH},
    "aggregate_weight_grad": {"out_grad": X, "x": X, **GRAPH},
    "index_dot": {"a": X, "a_index": INDEX, "b": X, "b_index": SOURCE},
    "index_softmax": {"x": X, "index": INDEX, "size": 4},
    "index_log_softmax": {"x": X, "index": INDEX, "size": 4},
    "index_softmax_grad": SOFTMAX_GRAD,
    "index_log_softmax_grad": SOFTMAX_GRAD,
}
each_index = pytest.mark.parametrize(
    ("name", "index"), [(name, key) for name in VALID for key in VALID[name] if "index" in key]
)


@pytest.fixture
def able(any_kind):
    """Each kind whose device has these kernels."""
    if any_kind.device == "example:0":
        pytest.skip("the example plug-in has no reductions")
    return any_kind


def run(kind, name, **changes):
    arguments = {
        key: kind.put(value) if isinstance(value, np.ndarray) else value
        for key, value in (VALID[name] | changes).items()
    }
    return getattr(tensieve, name)(**arguments)


def check_refused(kind, name, words, **changes):
    out = kind.full(run(NumPy(), name).shape, 7)
    with pytest.raises(ValueError, match=f"{name}: .*{words}"):
        run(kind, name, **changes, out=out)
    assert (kind.get(out) == 7).all()


@each_index
@pytest.mark.parametrize(("bad", "negative"), [(4, "skip"), (-5, "wrap"), (-1, "error")])
def test_a_bad_index_is_named(able, name, index, bad, negative):
    out = able.full(run(NumPy(), name).shape, 7)
    with able.raises_late(IndexError, rf"{name}: .*\[2\] is {bad}"):
        run(able, name, **{index: np.array([0, 1, bad, 3])}, negative=negative, out=out)
    assert able.device != "cpu" or (able.get(out) == 7).all()


@each_index
def test_a_plan_of_another_size_or_length(able, name, index):
    check_refused(able, name, "plan has size 5", **{index: tensieve.index_plan(able.put(INDEX), 5)})
    check_refused(able, name, "shape", **{index: tensieve.index_plan(able.put(INDEX[:3]), 4)})


@pytest.mark.parametrize("name", [name for name in VALID if "size" in VALID[name]])
def test_a_missing_or_negative_size(able, name):
    check_refused(able, name, "size is None", size=None)
    check_refused(able, name, "size is -1", size=-1)


@pytest.mark.parametrize("name", ["aggregate", "aggregate_grad", "aggregate_weight_grad"])
@pytest.mark.parametrize("shape", [(3,), (4, 2), (1, 4, 3)])
@pytest.mark.parametrize("index_shape", [(4,), (2, 2)])
def test_a_weight_that_does_not_broadcast(able, name, shape, index_shape):
    if index_shape == (2, 2) and shape == (3,):
        shape = (4,)  # Here a 1-D weight lies along the last axis.
    indices = {"index": INDEX.reshape(index_shape), "source_index": SOURCE.reshape(index_shape)}
    with pytest.raises(ValueError, match=f"{name}: weight has shape"):
        run(able, name, weight=normal(shape), **indices)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_shared_weights_gradient_is_rounded_once(kind, dtype):
    """The two products would each round to the same size, and then cancel."""
    step = 2.0 ** -(10 if dtype == "float16" else 7)
    x = kind.put([[1 + step, -1 - 2 * step], [0, 0]], dtype)
    out_grad, weight = kind.put([1 + step, 1], dtype), kind.full((2, 1), 1, dtype)
    found = tensieve.aggregate_weight_grad(out_grad, x, [[0, 1], [0, 1]], weight)
    kind.check(found, np.array([[step**2], [0]], dtype))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize(
    ("offsets", "count"),
    [([0], 0), ([2], 5), ([0, 0, 0], 0), ([0, 5], 5), ([2, 2, 3, 600, 600, 690], 700)],
)
def test_a_plan_from_offsets_is_that_of_its_indices(able, offsets, count, dtype):
    index, size = np.full(count, -1), len(offsets) - 1
    index[offsets[0] : offsets[-1]] = np.repeat(np.arange(size), np.diff(offsets))
    plan = tensieve.index_plan_from_offsets(able.put(offsets, dtype), count)
    assert (plan.size, plan.count) == (size, count)
    x, table, skip = normal((count, 3)), normal((size, 3)), {"negative": "skip"}
    for reduce in ("sum", "mean", "max", "logsumexp"):
        expected = OPERATIONS["aggregate"].expected(
            {"x": x, "index": index, "size": size, "reduce": reduce, **skip}
        )
        able.check(tensieve.aggregate(able.put(x), plan, reduce=reduce), *expected)
    expected = OPERATIONS["index_softmax"].expected({"x": x, "index": index, "size": size, **skip})
    able.check(tensieve.index_softmax(able.put(x), plan), *expected)
    expected = tensieve.index_select(table, index, **skip)
    able.check(tensieve.index_select(able.put(table), plan), expected)


@pytest.mark.parametrize(("offsets", "place"), [([0, 3, 2], 2), ([0, 2, 6], 2), ([-1, 2, 3], 0)])
def test_a_bad_offset_is_named(able, offsets, place):
    with able.raises_late(IndexError, rf"offsets\[{place}\] is {offsets[place]}"):
        tensieve.index_plan_from_offsets(able.put(offsets), 5)


@pytest.mark.parametrize(
    ("offsets", "count", "error", "words"),
    [
        (np.zeros(0, "int64"), 0, ValueError, "offsets is empty"),
        (np.zeros((2, 2), "int64"), 0, ValueError, "offsets has"),
        (np.zeros(2, "float32"), 0, TypeError, "offsets is float32"),
        (np.zeros(2, "int64"), -1, ValueError, "count is -1"),
    ],
)
def test_what_are_not_offsets(able, offsets, count, error, words):
    with pytest.raises(error, match=words):
        tensieve.index_plan_from_offsets(able.put(offsets), count)


@pytest.mark.parametrize(("width", "dtype"), [(1, "float32"), (12, "float32"), (8, "bfloat16")])
@pytest.mark.parametrize("planned", [False, True])
def test_sums_have_the_same_bits_everywhere(able, width, dtype, planned):
    """One node has half of the edges, which is more than 256 runs of 256."""
    random, edges, nodes = np.random.default_rng(0), 140_000, 300
    index, source = random.integers(nodes, size=(2, edges))
    index[random.random(edges) < 0.5] = 7
    x, weight = normal((nodes, width), dtype), normal(edges, seed=1)
    terms = x[source].astype("float32") * weight[:, None]
    expected = tensieve.index_add(np.zeros(x.shape, "float32"), index, terms).astype(dtype)
    x, index, source, weight = map(able.put, (x, index, source, weight))
    if planned:
        index, source = tensieve.index_plan(index, nodes), tensieve.index_plan(source, nodes)
    able.check(tensieve.aggregate(x, index, nodes, source_index=source, weight=weight), expected)
    reversed_edges = {"source_index": index, "weight": weight}
    able.check(tensieve.aggregate_grad(x, source, (nodes, width), **reversed_edges), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "logsumexp"])
def test_extra_memory_is_linear_in_the_edges(reduce):
    """The terms would take 2,048 bytes an edge."""
    torch, nodes, width = Torch("cuda:0").torch, 256, 512
    x = torch.randn(nodes, width, device="cuda")

    def check(edges, function, *arguments, **options):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_stats()["requested_bytes.all.current"]
        result = function(*arguments, **options)
        peak = torch.cuda.memory_stats()["requested_bytes.all.peak"] - before
        # A gradient may group both indices, at up to 64 bytes an edge each. Every 256 edges touch
        # two runs of long groups, whose partial results take up to 16 bytes a column in all.
        runs = 2 * edges // 256 + nodes
        assert 0 < peak <= 128 * edges + 16 * width * (runs + 2 * nodes) + (1 << 20), function
        return result

    for edges in (1 << 17, 1 << 20):
        index, source = torch.randint(nodes, (2, edges), device="cuda")
        index[::2] = 7
        weight = torch.randn(edges, device="cuda")
        how = {"reduce": reduce, "source_index": source}
        asks = {"weight": weight, "return_positions": reduce == "max"}
        result = check(edges, tensieve.aggregate, x, index, nodes, **asks, **how)
        how["positions"] = result[1] if reduce == "max" else None
        check(edges, tensieve.aggregate_grad, x, index, x.shape, x=x, weight=weight, **how)
        check(edges, tensieve.aggregate_weight_grad, x, x, index, weight, **how)
        check(edges, tensieve.index_dot, x, index, x, source)
