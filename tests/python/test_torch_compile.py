"""tensieve.torch when compiled, traced, captured in a CUDA graph or on a side stream."""

# ruff: noqa: E402

import itertools
import sys
import threading
from functools import partial
from importlib import import_module
from types import ModuleType

import pytest

torch = pytest.importorskip("torch")

from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import tensieve
import tensieve.torch as tt
from reduction_cases import CASES as REDUCTIONS
from test_torch_reductions import tensors as reduction_tensors
from torch_cases import CASES, DEVICES, count_kernels, with_gradients

on_each_device = pytest.mark.parametrize("device", DEVICES)
FIXED_SIZE = [name for name in CASES if name != "masked_select"]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


class Together(torch.nn.Module):
    """Several cases as one program, since each compilation has a large fixed cost."""

    def __init__(self, names, side="ours"):
        super().__init__()
        self.cases = [CASES[name] for name in names]
        self.functions = [getattr(case, side) for case in self.cases]

    def inputs(self, device, **options):
        each = [case.inputs(device, **options) for case in self.cases]
        return [x for floats, _ in each for x in floats], each[0][1]

    def forward(self, *tensors):
        results, start = [], 0
        for case, function in zip(self.cases, self.functions, strict=True):
            end = start + len(case.shapes)
            results.append(function(*tensors[start:end], *tensors[-2:]).flatten())
            start = end
        return torch.cat(results)


def assert_agrees(program, names, device):
    """On other values, masks and indices than it was traced with."""
    theirs = Together(names, "theirs")
    inputs = theirs.inputs(device, seed=1)
    assert_close(with_gradients(program, *inputs), with_gradients(theirs, *inputs))


@on_each_device
def test_one_graph_with_gradients(device, monkeypatch):
    calls = count_kernels(monkeypatch, "index_add")
    assert_agrees(
        torch.compile(Together(CASES), fullgraph=True, backend="aot_eager"), CASES, device
    )
    assert len(calls) == 2


@pytest.fixture
def one_compiler_thread():
    """Not through monkeypatch, whose undoing would delete the setting."""
    with import_module("torch._inductor.config").patch(compile_threads=1):
        yield


@on_each_device
@pytest.mark.usefixtures("one_compiler_thread")
def test_inductor(device):
    plan = tensieve.index_plan(torch.tensor([1, 0, 1], device=device), 2)

    def program(t, x, cache, mask, index):
        filled = t.masked_fill(x, mask, -torch.inf)
        rows = t.log_softmax(t.index_select(filled, 0, index), 1)
        t.index_add_(cache, 0, index, rows.detach())
        return t.masked_select(rows, ~mask)

    x = torch.randn(2, 4, device=device, requires_grad=True)
    mask = torch.tensor([False, True, False, False], device=device)
    ours, theirs = torch.zeros(2, 2, 4, device=device)
    compiled = torch.compile(program, fullgraph=True)
    index = torch.tensor([1, 0, 1], device=device)
    assert_close(
        with_gradients(lambda x: compiled(tt, x, ours, mask, plan), [x], ()),
        with_gradients(lambda x: program(torch.Tensor, x, theirs, mask, index), [x], ()),
    )
    assert_close(ours, theirs)


@on_each_device
def test_one_graph_serves_every_size(device):
    def program(x, index, mask):
        rows = tt.masked_scatter(tt.index_select(x, 0, index), mask, x)
        total = tt.index_add(x, 0, index, tt.log_softmax(tt.masked_fill(rows, mask, 1), 1))
        values, _ = tt.masked_select_padded(total, total > 0, x.shape[0])
        return values + tt.cross_entropy(rows, index, inplace_backward=True)

    compiled = torch.compile(program, fullgraph=True, dynamic=True, backend="aot_eager")
    for stance, (rows, count) in {"default": (3, 5), "fail_on_recompile": (6, 11)}.items():
        x = torch.randn(rows, 7, device=device, requires_grad=True)
        others = torch.randint(rows, (count,), device=device), torch.arange(7, device=device) == 2
        with torch.compiler.set_stance(stance):
            assert_close(
                with_gradients(compiled, [x], others), with_gradients(program, [x], others)
            )


@on_each_device
def test_writes_without_gradients_reach_the_callers_tensors(device):
    def program(x, out, mask, index):
        tt.fill_(x[0], 2)
        tt.copy_(x[1], x[0] * 3)
        tt.masked_scatter_(x[2], mask, x[1])
        tt.masked_fill_(x[1], mask, 9)
        tt.index_select(x, 0, index, out=out)

    mask, index = torch.tensor([True, False], device=device), torch.tensor([2, 1], device=device)
    x, out = torch.zeros(3, 2, device=device), torch.zeros(2, 2, device=device)
    torch.compile(program, fullgraph=True, backend="aot_eager")(x, out, mask, index)
    assert x.tolist() == [[2, 2], [9, 6], [6, 0]]
    assert out.tolist() == [[6, 0], [9, 6]]


@on_each_device
def test_a_graph_break_at_masked_select(device):
    names = ["masked_select", "index_add"]
    assert_agrees(torch.compile(Together(names), backend="aot_eager"), names, device)


def test_a_graph_break_while_another_thread_imports(monkeypatch):
    done = threading.Event()

    def keep_importing():
        for number in itertools.count():
            monkeypatch.setitem(sys.modules, f"late_{number}", ModuleType("late"))
            if done.wait(1e-3):
                return

    select = torch.compile(lambda x, mask: 2 * tt.masked_select(x, mask), backend="aot_eager")
    importer = threading.Thread(target=keep_importing)
    importer.start()
    try:
        result = select(torch.ones(3, requires_grad=True), torch.tensor([True, False, True]))
    finally:
        done.set()
        importer.join()
    assert result.tolist() == [2, 2]


def test_a_compiled_forward_derivative():
    def by_transform(x):
        return torch.func.jvp(lambda x: tt.log_softmax(x, 0), (x,), (x,))[1]

    def by_dual(x):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, x)
            return forward_ad.unpack_dual(tt.log_softmax(dual, 0)).tangent

    x = torch.randn(3)
    for program in (by_transform, by_dual):
        for backend in ("eager", "aot_eager"):
            torch.compiler.reset()
            result = torch.compile(program, fullgraph=True, backend=backend)(x)
            assert_close(result, x - x.softmax(0) @ x)


def jit_trace(program, inputs):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch no longer has torch.jit.trace")
    return torch.jit.trace(program, inputs, check_trace=False)


TRACERS = {
    "jit.trace": jit_trace,
    "make_fx": lambda program, inputs: make_fx(program)(*inputs),
    "make_fx-before-dispatch": lambda program, inputs: make_fx(program, pre_dispatch=True)(*inputs),
    "export": lambda program, inputs: torch.export.export(program, inputs).module(),
}


@on_each_device
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.*deprecated")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_holds_no_constant_and_can_be_differentiated(device, tracer):
    program = Together(CASES)
    floats, others = program.inputs(device, grad=False)
    assert_agrees(TRACERS[tracer](program, (*floats, *others)), CASES, device)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.*deprecated")
@pytest.mark.parametrize("tracer", ["jit.trace", "make_fx"])
@pytest.mark.parametrize(
    "program",
    [
        lambda x, index: tt.index_select(x, 0, tensieve.index_plan(index, 3)),
        lambda x, index: x[0] + tensieve.index_select(x, index),
    ],
)
def test_a_plain_call_is_not_made_where_it_would_become_a_constant(tracer, program):
    with pytest.raises(RuntimeError, match="constant"):
        TRACERS[tracer](program, (torch.ones(3), torch.tensor([0, 2])))


class OperatorCalls(TorchDispatchMode):
    """Keeps the arguments of the first call of each of our operators."""

    def __init__(self):
        super().__init__()
        self.first = {}

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        if op.namespace == "tensieve":
            copies = [a.detach().clone() if torch.is_tensor(a) else a for a in arguments]
            self.first.setdefault(op, copies)
        return op(*arguments, **options or {})


@on_each_device
def test_opcheck_of_every_operator(device, monkeypatch):
    # Without an entropy, one value of each row's stats is NaN, which opcheck would call unequal.
    close = partial(torch.testing.assert_close, equal_nan=True)
    monkeypatch.setattr(torch.testing, "assert_close", close)
    program = Together(CASES)
    floats, others = program.inputs(device)
    with OperatorCalls() as calls:
        with_gradients(program, floats, others)
        for name in ("min", "dot", "softmax", "log_softmax"):
            indices, inputs = reduction_tensors(name, device, planned=True)
            with_gradients(partial(REDUCTIONS[name][0], tt, *indices), inputs, ())
        tt.index_plan_from_offsets(torch.arange(3, device=device), 2)
        table = torch.randn(2, 5, device=device, requires_grad=True)
        tt.put_along_axis(table, others[1][None], table * 2, reduce="max").sum().backward()
        with torch.no_grad():
            program(*floats, *others)
            for name in ("target_log_prob_grad", "loss_terms_grad"):
                # Only a compiled backward pass uses the form in place.
                arguments = calls.first[getattr(torch.ops.tensieve, name).default]
                getattr(torch.ops.tensieve, f"{name}_")(*arguments)
    registered = [name for name in torch._C._dispatch_get_all_op_names() if "tensieve::" in name]
    # The linear forms, the compiler's back end and the sharded losses test their own operators.
    apart = ("tensieve::linear_", "tensieve::compiled_", "tensieve::score_shard")
    registered = [name for name in registered if not name.startswith(apart)]
    assert {op.name() for op in calls.first} == set(registered)

    del calls.first[torch.ops.tensieve.refuse_overlap.default]  # It has no result to check.
    constants = ("stats", "teacher_logits")
    for op, arguments in calls.first.items():
        for formal, argument in zip(op._schema.arguments, arguments, strict=True):
            is_float = torch.is_tensor(argument) and argument.is_floating_point()
            if is_float and formal.name not in constants and not op._schema.is_mutable:
                argument.requires_grad_()
        assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}


@pytest.mark.gpu
def test_a_cuda_graph_replays_values_and_gradients():
    ours, theirs = Together(FIXED_SIZE), Together(FIXED_SIZE, "theirs")
    floats, others = ours.inputs("cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = with_gradients(ours, floats, others)
    fresh = ours.inputs("cuda", seed=1)
    with torch.no_grad():
        torch._foreach_copy_([*floats, *others], [*fresh[0], *fresh[1]])
    graph.replay()
    assert_close(results, with_gradients(theirs, *fresh))


@pytest.mark.gpu
@pytest.mark.usefixtures("one_compiler_thread")
def test_the_compilers_own_cuda_graphs():
    names = ["masked_select", "index_add", "cross_entropy"]
    compiled = torch.compile(Together(names), fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        assert_agrees(compiled, names, "cuda")


@pytest.mark.gpu
def test_a_side_stream_orders_both_passes():
    ours, theirs = Together(FIXED_SIZE), Together(FIXED_SIZE, "theirs")
    floats, others = ours.inputs("cuda")
    expected = with_gradients(theirs, floats, others)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        # On any other stream, the kernels would start before their inputs are written.
        torch.cuda._sleep(200_000_000)
        late = [x.detach().clone().requires_grad_() for x in floats]
        results = with_gradients(ours, late, others)
    side.synchronize()
    assert_close(results, expected)
