"""The reductions by index in tensieve.torch."""

# ruff: noqa: E402

import weakref

import pytest

torch = pytest.importorskip("torch")

from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import tensieve.torch as tt
from reduction_cases import CASES, INDEX, SKIP, SOURCE, floats, plain
from torch_cases import with_gradients

each_case = pytest.mark.parametrize("name", CASES)


def tensors(name, device, planned=False):
    indices = [torch.tensor(each, device=device) for each in (INDEX, SOURCE)]
    if planned:
        indices = [
            tt.index_plan(each, size, **SKIP) for each, size in zip(indices, (4, 5), strict=True)
        ]
    return indices, [torch.tensor(each, device=device, requires_grad=True) for each in floats(name)]


@each_case
@pytest.mark.parametrize("planned", [False, True])
def test_gradcheck_and_gradgradcheck(device, name, planned):
    indices, inputs = tensors(name, device, planned)

    def call(*inputs):
        return CASES[name][0](tt, *indices, *inputs)

    assert_close(call(*inputs).cpu(), torch.tensor(plain(name, *floats(name))))
    assert gradcheck(call, inputs, fast_mode=True)
    assert gradgradcheck(call, inputs, fast_mode=True)


@each_case
def test_per_sample_gradients(name):
    indices, (x, *others) = tensors(name, "cpu")

    def loss(x):
        return CASES[name][0](tt, *indices, x, *others).sin().sum()

    batch = torch.stack([x, 2 * x]).detach().requires_grad_()
    expected = torch.autograd.grad(sum(map(loss, batch)), batch)[0]
    assert_close(torch.vmap(torch.func.grad(loss))(batch), expected)


def attention(x, index, source, offsets):
    """A graph attention layer, which makes its own plans, and a pooling."""
    plan = tt.index_plan(index, x.shape[0])
    weight = tt.index_softmax(tt.index_dot(x, plan, x, source), plan)
    nodes = tt.aggregate(x, plan, source_index=source, weight=weight[..., None])
    return tt.aggregate(nodes, tt.index_plan_from_offsets(offsets, x.shape[0]), reduce="max")


def graph(device, nodes, edges):
    index, source = torch.randint(nodes, (2, edges), device=device)
    x = torch.randn(nodes, 2, 3, device=device, requires_grad=True)
    return [x], (index, source, torch.tensor([0, 2, 2, nodes], device=device))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_layer_makes_its_plans(device, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(attention, fullgraph=True, backend="aot_eager", dynamic=dynamic)
    for call, sizes in enumerate([(5, 20), (7, 31)]):
        inputs = graph(device, *sizes)
        with torch.compiler.set_stance("fail_on_recompile" if dynamic and call else "default"):
            found = with_gradients(compiled, *inputs)
        assert_close(found, with_gradients(attention, *inputs), rtol=0, atol=0)


@pytest.mark.gpu
def test_a_cuda_graph_replays_a_layer():
    (x,), others = graph("cuda", 50, 2000)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        found = with_gradients(attention, [x], others)
    others[0].random_(50)
    captured.replay()
    fresh = x.detach().requires_grad_()
    assert_close(found, with_gradients(attention, [fresh], others), rtol=0, atol=0)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_the_messages_are_not_kept_for_the_backward_pass(reduce):
    messages = torch.ones(7, 3, requires_grad=True) * 2
    out = tt.aggregate(messages, torch.tensor(INDEX), 4, reduce, weight=torch.ones(7))
    reference = weakref.ref(messages)
    del messages
    assert reference() is None
    out.sum().backward()


def test_the_first_of_equal_maxima_gets_the_gradient(device):
    x, index = (
        torch.ones(3, device=device, requires_grad=True),
        torch.tensor([1, 1, 1], device=device),
    )
    values, positions = tt.aggregate(x, index.byte(), 2, "max", return_positions=True)
    assert positions.tolist() == [-1, 0]
    assert torch.autograd.grad(values.sum(), x)[0].tolist() == [1, 0, 0]


def test_a_top_k_combine_with_float32_gates(device):
    answers = torch.randn(6, 2, 5, device=device).bfloat16().requires_grad_()
    gates = torch.rand(6, 2, device=device, requires_grad=True)
    tokens = torch.arange(6, device=device)[:, None].expand(6, 2)
    assert_close(
        with_gradients(lambda x, w: tt.aggregate(x, tokens, 6, weight=w), [answers, gates], ()),
        with_gradients(lambda x, w: (x * w[..., None]).sum(1).bfloat16(), [answers, gates], ()),
    )


X, ROWS = torch.ones(3, 2), torch.tensor([0, 1, 1])


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (IndexError, r"index\[1\] is 1", lambda: tt.aggregate(X, ROWS, 1)),
        (ValueError, "size is None", lambda: tt.aggregate(X, ROWS)),
        (ValueError, "size is -1", lambda: tt.index_softmax(X, ROWS, -1)),
        (ValueError, "reduce is 'amax'", lambda: tt.aggregate(X, ROWS, 2, "amax")),
        (ValueError, "axis is 2", lambda: tt.aggregate(X, ROWS, 2, axis=2)),
        (ValueError, r"x has shape \(3, 2\)", lambda: tt.aggregate(X, ROWS, 2, axis=1)),
        (ValueError, r"weight has shape \(2,\)", lambda: tt.aggregate(X, ROWS, 2, weight=X[0])),
        (ValueError, "has size 2, not 3", lambda: tt.aggregate(X, tt.index_plan(ROWS, 2), 3)),
        (ValueError, "b_index has shape", lambda: tt.index_dot(X, ROWS, X, ROWS[:2])),
        (ValueError, "only 'max'", lambda: tt.aggregate(X, ROWS, 2, return_positions=True)),
        (TypeError, "must hold integers", lambda: tt.aggregate(X, X[:, 0], 2)),
        (IndexError, "offset", lambda: tt.index_plan_from_offsets(ROWS.flip(0), 3)),
    ],
)
def test_a_bad_argument_is_named(error, message, call):
    with pytest.raises(error, match=message):
        call()
