"""tensieve.torch.scatter against loops over each line and group."""

# ruff: noqa: E402

import itertools
import math

import pytest

torch = pytest.importorskip("torch")

from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import tensieve
from tensieve.torch import scatter as ts

SHAPE, SIZE = (2, 6, 3), 4
# The shape of the index, `dim`, and the index's shape once it has the rank of `src`.
LAYOUTS = {
    "vector": ((6,), 1, (1, 6, 1)),
    "first": ((2,), 0, (2, 1, 1)),
    "last": ((3,), -1, (1, 1, 3)),
    "row": ((1, 6), 1, (1, 6, 1)),
    "batched": ((2, 6), 1, (2, 6, 1)),
    "batched-after": ((1, 6, 3), -2, (1, 6, 3)),
    "batched-apart": ((2, 1, 3), 2, (2, 1, 3)),
    "constant-along-dim": ((2, 1), 1, (2, 1, 1)),
    "scalar": ((), 1, (1, 1, 1)),
    "full-0": (SHAPE, 0, SHAPE),
    "full-1": (SHAPE, 1, SHAPE),
    "full-2": (SHAPE, 2, SHAPE),
}
POINTERS = {
    "vector": [0, 0, 2],
    "row": [[1, 3, 3, 5]],
    "batched": [[0, 2, 2, 6], [1, 1, 4, 5]],
    "batched-apart": [[[0, 1, 3]], [[1, 2, 2]]],
}


def joined(terms, old):
    return terms if old is None else torch.cat([old[None], terms])


def std(terms, old):
    squares = joined((terms - terms.mean()) ** 2, old).sum()
    return (squares / max(len(terms) - 1, 1)).sqrt() if squares > 0 else squares * 0


def or_zero(reduce):
    return lambda t, old: reduce(joined(t, old)) if len(joined(t, old)) else t.sum()


# Of a group's terms and the old value of `out`, which may be None.
MODELS = {
    "sum": lambda t, old: joined(t, old).sum(),
    "add": lambda t, old: joined(t, old).sum(),
    "mul": lambda t, old: joined(t, old).prod(),
    "mean": lambda t, old: joined(t, old).sum() / max(len(t), 1),
    "min": or_zero(torch.min),
    "max": or_zero(torch.max),
    "std": std,
    "logsumexp": or_zero(lambda t: t.logsumexp(0)),
}
SEGMENTS = ["sum", "add", "mean", "min", "max"]


def by_loop(reduce, src, index, dim, size, out=None):
    """The values, and the places of the terms that equal them. `index` broadcasts to `src`."""
    lines, labels = src.cpu().movedim(dim, -1), index.cpu().expand_as(src).movedim(dim, -1)
    olds = None if out is None else out.cpu().movedim(dim, -1)
    values, places = [], []
    for *line, group in itertools.product(*map(range, lines.shape[:-1]), range(size)):
        terms, is_member = lines[*line], labels[*line] == group
        values.append(MODELS[reduce](terms[is_member], None if out is None else olds[*line, group]))
        found = (is_member & (terms == values[-1])).nonzero()
        places.append(found[0, 0] if len(found) else torch.tensor(len(terms)))
    return [
        torch.stack(each).view(*lines.shape[:-1], size).movedim(-1, dim).to(src.device)
        for each in (values, places)
    ]


def leaf(shape, device):
    """Transposed, so that nothing may count on dense strides."""
    return (
        torch.randn(shape[::-1], dtype=torch.float64, device=device)
        .permute(2, 1, 0)
        .requires_grad_()
    )


def resized(dim, size):
    shape = list(SHAPE)
    shape[dim] = size
    return shape


def assert_same(result, expected, *leaves):
    assert_close(result, expected)
    weights = torch.randn_like(expected)
    grads = [
        torch.autograd.grad(each, leaves, weights, retain_graph=True, materialize_grads=True)
        for each in (result, expected)
    ]
    assert_close(*grads)


def assert_reduces(reduce, result, expected, *leaves):
    if isinstance(result, tuple):
        assert reduce in ("min", "max")
        result, places = result
        assert_close(places, expected[1])
    assert result.is_contiguous()
    assert_same(result, expected[0], *leaves)
    return result


def labels_of(indptr, device):
    """The group of each term, or -1, with the rank of SHAPE."""
    places = torch.arange(SHAPE[indptr.ndim - 1], device=device)
    passed = (indptr[..., None, :] <= places[:, None]).sum(-1)
    labels = torch.where(passed < indptr.shape[-1], passed - 1, -1)
    return labels.view(*labels.shape, *[1] * (3 - labels.ndim))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("reduce", MODELS)
def test_scatter(device, reduce, layout):
    shape, dim, aligned = LAYOUTS[layout]
    src, index = leaf(SHAPE, device), torch.randint(SIZE - 1, shape, device=device)
    function = getattr(ts, f"scatter_{reduce}")
    expected = by_loop(reduce, src, index.view(aligned), dim, SIZE)
    assert_reduces(reduce, function(src, index, dim, dim_size=SIZE), expected, src)
    expanded = index.int().view(aligned).expand(SHAPE)
    shortest = [each.narrow(dim, 0, int(index.max()) + 1) for each in expected]
    assert_reduces(reduce, function(src, expanded, dim), shortest, src)

    old = leaf(resized(dim, SIZE), device)
    start = old.abs() if reduce == "std" else old
    with_old = by_loop(reduce, src, index.view(aligned), dim, SIZE, start)
    out = start.contiguous().clone()
    assert assert_reduces(reduce, function(src, index, dim, out), with_old, src, old) is out
    if reduce not in ("std", "logsumexp"):
        assert_same(ts.scatter(src, index, dim, None, SIZE, reduce), expected[0], src)
        assert_same(ts.scatter(src, index, dim, old.clone(), None, reduce), with_old[0], src, old)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_softmaxes(device, layout):
    shape, dim, aligned = LAYOUTS[layout]
    src, index = leaf(SHAPE, device), torch.randint(SIZE - 1, shape, device=device)
    full = index.view(aligned).expand(SHAPE)
    expected = src - by_loop("logsumexp", src, full, dim, SIZE)[0].gather(dim, full)
    assert_same(ts.scatter_log_softmax(src, index, dim), expected, src)
    assert_same(ts.scatter_softmax(src, index, dim, SIZE), expected.exp(), src)


@pytest.mark.parametrize("shape", [(2,), (1, 6), (2, 6), (2, 1, 3), SHAPE])
@pytest.mark.parametrize("reduce", SEGMENTS)
def test_segment_coo(device, reduce, shape):
    src, index, dim = leaf(SHAPE, device), torch.randint(3, shape, device=device), len(shape) - 1
    aligned, old = index.view(*shape, *[1] * (2 - dim)), leaf(resized(dim, SIZE), device)
    function = getattr(ts, f"segment_{reduce}_coo")
    expected = by_loop(reduce, src, aligned, dim, SIZE)
    assert_reduces(reduce, function(src, index, None, SIZE), expected, src)
    assert_same(ts.segment_coo(src, index, None, SIZE, reduce), expected[0], src)
    out, expected = old.contiguous().clone(), by_loop(reduce, src, aligned, dim, SIZE, old)
    assert assert_reduces(reduce, function(src, index, out), expected, src, old) is out


@pytest.mark.parametrize("layout", POINTERS)
@pytest.mark.parametrize("reduce", SEGMENTS)
def test_segment_csr(device, reduce, layout):
    src, indptr = leaf(SHAPE, device), torch.tensor(POINTERS[layout], device=device)
    dim, size = indptr.ndim - 1, indptr.shape[-1] - 1
    expected = by_loop(reduce, src, labels_of(indptr, device), dim, size)
    function = getattr(ts, f"segment_{reduce}_csr")
    assert_reduces(reduce, function(src, indptr), expected, src)
    assert_same(ts.segment_csr(src, indptr.int(), reduce=reduce), expected[0], src)
    out = src.new_full(resized(dim, size), 9)
    assert assert_reduces(reduce, function(src, indptr, out), expected, src) is out


@pytest.mark.parametrize("shape", [(2,), (1, 6), (2, 6), (2, 1, 3), SHAPE])
def test_gather_coo(device, shape):
    index, dim = torch.randint(SIZE, shape, device=device), len(shape) - 1
    src = leaf(resized(dim, SIZE), device)
    expected = src.gather(dim, index.view(*shape, *[1] * (2 - dim)).expand(SHAPE))
    assert_same(ts.gather_coo(src, index), expected, src)
    out = src.new_full(SHAPE, 9)
    assert ts.gather_coo(src, index, out) is out
    assert_same(out, expected, src)


@pytest.mark.parametrize("layout", POINTERS)
def test_gather_csr(device, layout):
    indptr = torch.tensor(POINTERS[layout], device=device)
    dim, labels = indptr.ndim - 1, labels_of(indptr, device).expand(SHAPE)
    src = leaf(resized(dim, indptr.shape[-1] - 1), device)
    gathered = src.gather(dim, labels.clamp(min=0))
    expected = gathered.masked_fill(labels < 0, 0).narrow(dim, 0, int(indptr.max()))
    assert_same(ts.gather_csr(src, indptr), expected, src)
    out = src.new_full(SHAPE, 9)
    assert ts.gather_csr(src, indptr, out) is out
    assert_same(out, gathered.masked_fill(labels < 0, 9), src)


def test_second_derivatives(device):
    index = torch.tensor([[0, 0, 2, 2, 2], [1, 1, 1, 0, 0]], device=device)
    indptr = torch.tensor([[0, 2, 5], [1, 1, 4]], device=device)

    def program(src):
        scattered = [f(src, index) for f in (ts.scatter_sum, ts.scatter_mean, ts.scatter_std)]
        return *scattered, ts.gather_csr(ts.segment_mean_csr(src, indptr), indptr)

    src = torch.randn(2, 5, dtype=torch.float64, device=device, requires_grad=True)
    assert gradcheck(program, src)
    assert gradgradcheck(program, src)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64])
def test_integers(device, dtype):
    src = torch.tensor([-3, -4, 100, 101], dtype=dtype, device=device)
    index, indptr = (torch.tensor(each, device=device) for each in ([0, 0, 2, 2], [0, 2, 2, 4]))
    results = [
        (ts.scatter_mean(src, index), [-4, 0, 100]),
        (ts.segment_mean_coo(src, index), [-3, 0, 100]),
        (ts.segment_mean_csr(src, indptr), [-3, 0, 100]),
        (ts.scatter_mean(src, index, out=src.new_full((3,), 5)), [-1, 5, 103]),
        (ts.scatter_max(src, index)[0], [-3, 0, 101]),
        (ts.scatter_mul(src[:3], index[:3]), [12, 1, 100]),
    ]
    for result, expected in results:
        assert_close(result, src.new_tensor(expected))
    assert_close(ts.scatter_std(src, index, unbiased=False).cpu(), torch.tensor([0.5, 0, 0.5]))


def test_a_float16_sum_is_divided_before_it_is_rounded(device):
    src = torch.full((3000,), 100, dtype=torch.float16, device=device)
    index = torch.zeros(3000, dtype=torch.int64, device=device)
    assert ts.scatter_mean(src, index).tolist() == [100]
    assert ts.scatter_mean(src, index, out=src.new_full((1,), 3000)).tolist() == [101]
    src[::2] = -100
    assert ts.scatter_std(src, index, unbiased=False).tolist() == [100]


def test_ties_and_values_that_are_not_finite(device):
    def same(result, expected):
        assert_close(result, result.new_tensor(expected), equal_nan=True)

    inf, nan = math.inf, math.nan
    src = torch.tensor([2, 2, -inf, -inf, 1, nan, 5, 5], device=device)
    index = torch.tensor([0, 0, 1, 1, 2, 2, 4, 4], device=device)
    values, places = ts.scatter_max(src, index)
    same(values, [2, -inf, nan, 0, 5])
    same(places, [0, 2, 5, 8, 6])
    values, places = ts.scatter_max(src, index, out=src.new_tensor([2, -1, 7, -3, nan]))
    same(values, [2, -1, nan, -3, nan])
    same(places, [8, 8, 5, 8, 8])
    same(ts.scatter_logsumexp(src, index), [2 + math.log(2), -inf, nan, 0, 5 + math.log(2)])


def test_gradients_at_zero(device):
    src = torch.tensor([0.0, 3, 4, 4, 7], device=device, requires_grad=True)
    index = torch.tensor([0, 0, 1, 1, 2], device=device)
    assert torch.autograd.grad(ts.scatter_mul(src, index).sum(), src)[0].tolist() == [3, 0, 4, 4, 1]
    assert torch.autograd.grad(ts.scatter_std(src, index).sum(), src)[0][2:].tolist() == [0, 0, 0]


@pytest.mark.parametrize("reduce", MODELS)
@pytest.mark.parametrize(
    ("shape", "index_shape"),
    [((2, 0, 3), (0,)), ((2, 0, 3), (2, 0)), ((0, 4, 3), (0, 4)), ((2, 4, 0), (4,))],
)
def test_empty_inputs(device, reduce, shape, index_shape):
    src, index = leaf(shape, device), torch.zeros(index_shape, dtype=torch.int64, device=device)
    for size in (None, 2):
        result = getattr(ts, f"scatter_{reduce}")(src, index, 1, dim_size=size)
        expected = src.new_full(
            (shape[0], size or min(index.numel(), 1), shape[2]), reduce == "mul"
        )
        if isinstance(result, tuple):
            result, places = result
            assert_close(places, torch.full_like(expected, shape[1], dtype=torch.int64))
        assert_close(result, expected)
        assert torch.autograd.grad(result.sum(), src)[0].shape == shape
    assert ts.scatter_softmax(src, index, 1).shape == shape


@pytest.mark.parametrize("shape", [(0,), (1,), (2, 0), (2, 1)])
def test_no_segments(device, shape):
    indptr = torch.zeros(shape, dtype=torch.int64, device=device)
    src = leaf(resized(len(shape) - 1, 0), device)
    for reduce in SEGMENTS:
        assert ts.segment_csr(src, indptr, reduce=reduce).shape == src.shape
    assert ts.gather_csr(src, indptr).shape == src.shape
    assert ts.gather_coo(src, indptr[..., :0]).shape == src.shape


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "logsumexp"])
def test_an_expanded_vector_reaches_the_library_with_src_itself(device, reduce, monkeypatch):
    src, index = leaf(SHAPE, device), torch.randint(SIZE, (6,), device=device)
    seen, aggregate = [], tensieve._native.aggregate

    def watched(x, index, *arguments, **options):
        seen.append((x.data_ptr(), x.stride(), tuple(index.shape)))
        return aggregate(x, index, *arguments, **options)

    monkeypatch.setattr(tensieve._native, "aggregate", watched)
    getattr(ts, f"scatter_{reduce}")(src, index[:, None].expand(SHAPE), 1, dim_size=SIZE)
    assert seen[-1] == (src.data_ptr(), src.stride(), (6,))


def refused(call, *arguments, **options):
    def finish():
        try:
            call(*arguments, **options)
        finally:
            tensieve.synchronize()

    with pytest.raises(IndexError):
        finish()


@pytest.mark.parametrize("values", [[0, 2], [0, -1], [[0, 2], [0, 1]], [[0, 1], [-1, 1]]])
def test_a_bad_index(device, values):
    index = torch.tensor(values, device=device)
    src = torch.ones(index.shape, device=device)
    for name in [*MODELS, "softmax", "log_softmax"]:
        refused(getattr(ts, f"scatter_{name}"), src, index, dim_size=2)
    refused(ts.gather_coo, src, index)
    out = torch.zeros_like(src)
    refused(ts.scatter_sum, src, index, out=out)
    assert out.max() <= (device != "cpu")  # An accelerator may add the good terms.


@pytest.mark.parametrize(
    "values",
    [
        [0, 1, 5],
        [0, 3, 2],
        [-1, 1, 2],
        [[0, 1, 5], [2, 3, 4]],
        [[0, 1, 2], [-1, 3, 4]],
        [[0, 3, 2], [0, 1, 2]],
    ],
)
def test_a_bad_pointer(device, values):
    indptr = torch.tensor(values, device=device)
    src = torch.ones(*indptr.shape[:-1], 4, device=device)
    refused(ts.segment_csr, src, indptr)
    refused(ts.gather_csr, src[..., :2], indptr, torch.zeros_like(src))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x, i: ts.scatter(x, i, reduce="prod"), ValueError, "reduce is 'prod'"),
        (lambda x, i: ts.segment_coo(x[0], i, reduce="mul"), ValueError, "reduce is 'mul'"),
        (lambda x, i: ts.scatter(x, i, 0), ValueError, "does not broadcast"),
        (lambda x, i: ts.scatter(x, i, 2), IndexError, "dim is 2"),
        (lambda x, i: ts.scatter(x, i.float()), TypeError, "index is torch.float32"),
        (lambda x, i: ts.scatter([1], i), TypeError, "src is a list"),
        (lambda x, i: ts.scatter(x, i[None, None]), ValueError, "index has rank 3"),
        (lambda x, i: ts.scatter(x, i, dim_size=-1), ValueError, "dim_size is -1"),
        (lambda x, i: ts.scatter(x, i, out=x.double()), TypeError, "out is torch.float64"),
        (lambda x, i: ts.scatter(x, i, out=x[:1]), ValueError, "out has shape"),
        (lambda x, i: ts.scatter(x, i, out=x[0]), ValueError, "out has rank 1"),
        (lambda x, i: ts.segment_csr(x, i, x[:1]), ValueError, "out has shape"),
        (lambda x, i: ts.segment_csr(x, i[0]), ValueError, "indptr has rank 0"),
        (lambda x, i: ts.gather_csr(x, i[:2]), ValueError, "src has 2 segments"),
        (lambda x, i: ts.scatter_softmax(x.long(), i), ValueError, "floating point"),
    ],
)
def test_bad_arguments(device, call, error, words):
    with pytest.raises(error, match=words):
        call(torch.ones(2, 3, device=device), torch.tensor([0, 1, 1], device=device))


def everything(src, index, indptr):
    results = [getattr(ts, f"scatter_{name}")(src, index, 1, dim_size=SIZE) for name in MODELS]
    results = [each[0] + each[1] if isinstance(each, tuple) else each for each in results]
    results += [ts.scatter_softmax(src, index, 1, SIZE), ts.segment_max_csr(src, indptr)[0]]
    results += [ts.gather_coo(src, index), ts.gather_csr(src[:, :3], indptr, torch.zeros_like(src))]
    return torch.cat(results, 1)


def inputs_of_everything(layout, device):
    index = torch.randint(SIZE, LAYOUTS[layout][0], device=device)
    return leaf(SHAPE, device), index, torch.tensor(POINTERS[layout], device=device)


@pytest.mark.parametrize("layout", ["row", "batched"])
def test_compiled(device, layout):
    torch.compiler.reset()
    inputs = inputs_of_everything(layout, device)
    compiled = torch.compile(everything, fullgraph=True, backend="aot_eager")
    assert_same(compiled(*inputs), everything(*inputs), inputs[0])


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("layout", ["row", "batched"])
def test_the_host_does_not_wait(layout):
    inputs = inputs_of_everything(layout, "cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        everything(*inputs).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert inputs[0].grad.isfinite().all()
