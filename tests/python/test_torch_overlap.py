"""tensieve.torch refuses to write a tensor that overlaps itself, by whichever route a call goes."""

# ruff: noqa: E402

import pytest

torch = pytest.importorskip("torch")

from torch.testing import assert_close

import tensieve.torch as tt

ROWS, MASK = torch.tensor([2, 0, 1]), torch.tensor([True, False])
TABLE = torch.arange(6.0).view(3, 2)

# Each writes a 3 x 2 tensor, by the functions of `t`, with something made from a 0-D value.
WRITES = {
    "fill_": lambda t, x, value: t.fill_(x, value),
    "copy_": lambda t, x, value: t.copy_(x, value * TABLE),
    "masked_fill_": lambda t, x, value: t.masked_fill_(x, MASK, value),
    "masked_scatter_": lambda t, x, value: t.masked_scatter_(x, MASK, value * TABLE),
    "index_add_": lambda t, x, value: t.index_add_(x, 0, ROWS, value * TABLE),
}
OVERLAPPING = {
    "expanded": lambda x: x[:2].expand(3, 2),
    "windows": lambda x: x[:4].unfold(0, 2, 1),
}


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True, **options)


def mapped(function):
    return lambda *arguments: torch.vmap(function)(*(each[None] for each in arguments))[0]


ROUTES = {
    "eager": lambda function: function,
    "compiled": compiled,
    "dynamic": lambda function: compiled(function, dynamic=True),
    "vmap": mapped,
}
on_each_route = pytest.mark.parametrize("route", ROUTES)
pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop")


def program(write, view, t=tt):
    def run(x, value):
        write(t, view(x), value)
        return x.square().sum()

    return run


@on_each_route
@pytest.mark.parametrize("view", OVERLAPPING)
@pytest.mark.parametrize("name", WRITES)
def test_shared_elements_are_left_alone(name, view, route):
    x, value = torch.zeros(12), torch.tensor(2.0, requires_grad=True)
    with pytest.raises(RuntimeError, match=r"overlaps? itself"):
        ROUTES[route](program(WRITES[name], OVERLAPPING[view]))(x, value)
    assert not x.any()


@on_each_route
@pytest.mark.parametrize("name", WRITES)
def test_a_view_with_gaps_is_written(name, route):
    def outcome(t, wrap):
        x, value = torch.ones(12), torch.tensor(2.0, requires_grad=True)
        total = wrap(program(WRITES[name], lambda x: x.view(2, 6)[:, ::2].T, t))(x, value)
        return x, torch.autograd.grad(total, value)

    assert_close(outcome(tt, ROUTES[route]), outcome(torch.Tensor, ROUTES["eager"]))


def test_an_axis_of_length_one_is_no_overlap():
    x, value = torch.zeros(4), torch.tensor(2.0, requires_grad=True)
    tt.fill_(x.view(2, 2).T[None, :1], value).sum().backward()
    assert value.grad == 2


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no jit.trace")
@pytest.mark.parametrize("name", WRITES)
def test_a_trace_is_refused_before_the_value_needs_a_gradient(name):
    run = program(WRITES[name], OVERLAPPING["windows"])
    with pytest.raises(RuntimeError, match="overlap itself"):
        torch.jit.trace(run, (torch.zeros(4), torch.tensor(2.0)), check_trace=False)


@pytest.mark.parametrize("route", ["eager", "compiled"])
@pytest.mark.parametrize("name", WRITES)
def test_samples_that_overlap_each_other_are_left_alone(name, route):
    x, value = torch.zeros(7), torch.tensor(2.0, requires_grad=True)
    write = torch.vmap(program(WRITES[name], lambda sample: sample.view(3, 2)), (0, None))
    with pytest.raises(RuntimeError, match="overlap itself"):
        ROUTES[route](lambda x, value: write(x.unfold(0, 6, 1), value))(x, value)
    assert not x.any()


@on_each_route
def test_shared_elements_can_be_filled_with_a_constant(route):
    value = 2 if route == "vmap" else torch.tensor(2.0)

    def fill(x):
        return tt.fill_(OVERLAPPING["windows"](x), value).sum()

    x = torch.zeros(5)
    assert ROUTES[route](fill)(x) == 12
    assert x.tolist() == [2, 2, 2, 2, 0]


@on_each_route
def test_out_is_refused_too(route):
    def gather(x):
        return tt.index_select(TABLE, 0, ROWS, out=OVERLAPPING["windows"](x)).sum()

    x = torch.zeros(4)
    with pytest.raises(RuntimeError, match="overlap"):
        ROUTES[route](gather)(x)
    assert not x.any()


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_a_size_that_the_compiler_cannot_know_is_no_overlap():
    def run(x, value, t=tt):
        chosen = t.masked_select(x, x > 1)
        table = chosen[:, None].repeat(1, 4)
        t.masked_fill_(table[:, ::2].T, MASK[:, None], value)
        return table.sum()

    value = torch.tensor(2.0, requires_grad=True)
    total = compiled(run)(TABLE, value)
    assert total == run(TABLE, value, torch.Tensor)
    assert torch.autograd.grad(total, value)[0] == 4
