"""Ways of calling PyTorch's tensors that could give a wrong result, crash, or waste memory."""

# ruff: noqa: E402

import gc
import math

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import tensieve.torch as tt
from kinds import run_script
from torch_cases import CASES, count_kernels


@pytest.mark.parametrize("inplace", [False, True])
def test_stats_keep_their_gradient(device, inplace):
    x = torch.randn(3, 5, device=device, requires_grad=True)
    target = torch.tensor([4, 0, 2], device=device)
    log_prob, _, stats = tt.target_log_prob(x * 1, target, inplace_backward=inplace)
    ours = (stats[:, 0] + stats[:, 1].log()).square().mean() - log_prob.mean()
    theirs = x.logsumexp(1).square().mean() + torch.nn.functional.cross_entropy(x, target)
    assert_close(*(torch.autograd.grad(loss, x) for loss in (ours, theirs)))


def test_the_stats_of_hard_rows_have_a_finite_gradient(device):
    least, nan = torch.finfo().min, math.nan
    rows = [[1, 1, -math.inf], [1, 2, least], [nan, nan, nan], [1, nan, 2]]
    x = torch.tensor(rows, device=device, requires_grad=True)
    target, mask = torch.tensor([0, 0, -1, 0], device=device), x.isnan() & (x[:, :1] == 1)
    options = {"mask": mask, "temperature": 0.5, "ignore_index": -1}
    stats = tt.target_log_prob(x, target, **options).stats
    (found,) = torch.autograd.grad((stats[:, 0] / 0.5 + stats[:, 1].log()).sum(), x)
    assert_close(found, 2 * (2 * x.nan_to_num(least)).softmax(1).nan_to_num(0))


# Each writes a tensor of two elements with one term.
WRITES = {
    "index_add_": lambda t, x, term: t.index_add_(x, 0, torch.tensor([0]), term),
    "masked_fill_": lambda t, x, term: t.masked_fill_(x, torch.tensor([True, False]), term[0]),
    "masked_scatter_": lambda t, x, term: t.masked_scatter_(x, torch.tensor([True, False]), term),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_checkpoint_ends_its_recomputation_before_the_write(name):
    def outcome(t):
        w, outside = torch.zeros(2, requires_grad=True), torch.zeros(2)
        inner = checkpoint(lambda w: WRITES[name](t, w.exp(), w[1:] + 5), w, use_reentrant=False)
        outer = checkpoint(lambda w: WRITES[name](t, outside, w[1:] + 5), w, use_reentrant=False)
        return torch.autograd.grad((inner + outer).sum(), w), outside.detach()

    assert_close(outcome(tt), outcome(torch.Tensor))


@pytest.mark.parametrize("name", WRITES)
def test_a_hook_that_raises_leaves_the_tensor_unwritten(name):
    def pack(_):
        raise ValueError("no room")

    x, term = torch.zeros(2), torch.ones(1, requires_grad=True)
    hooks = torch.autograd.graph.saved_tensors_hooks(pack, torch.clone)
    with hooks, pytest.raises(ValueError, match="no room"):
        WRITES[name](tt, x, term)
    assert (x.tolist(), x.requires_grad) == ([0, 0], False)


def test_a_refused_write_leaves_the_history_alone():
    w = torch.ones(2, requires_grad=True)
    x = w.exp()
    with pytest.raises(IndexError):
        tt.index_add_(x, 0, torch.tensor([2]), w[:1])
    assert_close(torch.autograd.grad(x.sum(), w)[0], x.detach())


def test_a_second_derivative_scales_before_it_rounds():
    x, source = torch.zeros(1).half(), torch.zeros(100).half().requires_grad_()
    upstream = torch.ones_like(x, requires_grad=True)
    out = tt.index_add(x, 0, torch.zeros(100).long(), source, alpha=0.125)
    (grad,) = torch.autograd.grad(out, source, upstream, create_graph=True)
    assert torch.autograd.grad(grad, upstream, torch.full_like(grad, 1024))[0] == 12800


def test_freed_storage_is_an_error(device):
    run_script(f"""
        import contextlib, pytest, torch, tensieve, tensieve.torch as tt
        index = torch.zeros(4096, dtype=torch.int64, device="{device}")
        mask, other = index == 0, index.float()
        ours = [
            lambda v: tensieve.log_softmax(v),
            lambda v: tensieve.contiguous(other, out=v),
            lambda v: tt.log_softmax(v, 0),
            lambda v: tt.masked_fill_(v, mask, 1),
            lambda v: tt.index_add(other, 0, index, v),
            lambda v: tt.fill_(v, 1),
        ]
        theirs = [lambda v: v.log_softmax(0), lambda v: other.index_add(0, index, v)]
        cast = [lambda v: tt.log_softmax(v, 0, torch.float64), lambda v: tt.copy_(index, v)]
        for start, size in [(0, 0), (1 << 20, 0), (3 << 20, 0), (3 << 20, 4096)]:
            whole = torch.ones(4 << 20, device="{device}")
            view = whole[start:][:4096]
            whole.untyped_storage().resize_(size)
            for call in ours + theirs + cast * (size == 0):
                scope = tt.accelerate() if call in theirs else contextlib.nullcontext()
                with scope, pytest.raises((RuntimeError, TypeError), match="freed|no memory"):
                    call(view)
        torch.ones(1, device="{device}").item()
    """)


def test_both_gradients_of_a_fill_take_one_pass(monkeypatch):
    calls = count_kernels(monkeypatch, "masked_fill_grad")
    x, value = torch.ones(3, requires_grad=True), torch.ones((), requires_grad=True)
    tt.masked_fill(x, torch.tensor([True, False, True]), value).sum().backward()
    assert (x.grad.tolist(), value.grad.item(), len(calls)) == ([0, 1, 0], 2, 1)


def peak_bytes(step, device):
    if device == "cuda":
        # Whatever is freed during the step lowers its peak: garbage, or an earlier step's
        # gradients, which autograd's own thread lets go some time after that step has returned.
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        with torch.autograd.set_multithreading_enabled(False):
            step()
        return torch.cuda.max_memory_allocated() - before
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        step()
    events = [
        each for each in profile.profiler.kineto_results.events() if each.name() == "[memory]"
    ]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return int(torch.tensor([0, *changes]).cumsum(0).max())


def test_a_compiled_loss_holds_its_logits_once(device):
    torch.compiler.reset()
    hidden, weight = (torch.randn(n, 16, device=device, requires_grad=True) for n in (512, 4096))
    target = torch.randint(4096, (512,), device=device)

    def loss(hidden, weight):
        return tt.cross_entropy(hidden @ weight.T, target)

    def gradients(function):
        return torch.autograd.grad(function(hidden, weight), (hidden, weight))

    compiled = torch.compile(loss, fullgraph=True, options={"compile_threads": 1})
    assert_close(gradients(compiled), gradients(loss))
    assert peak_bytes(lambda: gradients(compiled), device) < 1.2 * 512 * 4096 * 4


@pytest.mark.parametrize("name", CASES)
def test_vmap_over_an_empty_batch(name):
    ours = CASES[name].ours
    (x, *floats), others = CASES[name].inputs("cpu")
    batch = x.new_empty((0, *x.shape), requires_grad=True)
    found = torch.vmap(lambda x: ours(x, *floats, *others))(batch)
    assert (found.shape, found.dtype) == ((0, *ours(x, *floats, *others).shape), x.dtype)
    grads = torch.autograd.grad(found.sum(), [batch, *floats])
    assert_close(grads, tuple(map(torch.zeros_like, [batch, *floats])))


@pytest.mark.parametrize("name", CASES)
def test_enable_grad_in_inference_mode(name):
    floats, others = CASES[name].inputs("cpu")
    with torch.inference_mode(), torch.enable_grad():
        found, expected = (call(*floats, *others) for call in CASES[name][:2])
    assert not found.requires_grad
    assert_close(found, expected)


def test_a_negative_size_is_named():
    with pytest.raises(RuntimeError, match="size is -1"):
        tt.masked_select_padded(torch.ones(2), torch.ones(2, dtype=torch.bool), -1)


THREADS = """
    import pathlib, torch, tensieve, tensieve.torch as tt

    def workers_after(call):
        call(torch.ones(64, 1 << 14))
        names = pathlib.Path("/proc/self/task").glob("*/comm")
        return sum(name.read_text().strip() == "tensieve" for name in names)

    def ours(x):
        tt.log_softmax(x, 1)
        with tt.accelerate():
            x.log_softmax(1)
"""


def test_the_threads_follow_pytorchs_setting_until_ours_is_given():
    script = """
    torch.set_num_threads(1)
    assert workers_after(ours) == 0
    tensieve.set_num_threads(3)
    assert workers_after(ours) == 2
    """
    run_script(THREADS + script, TENSIEVE_THREADS="", OMP_NUM_THREADS="2")


def test_a_data_loaders_worker_keeps_to_one_thread():
    script = """
    options = {"collate_fn": lambda _: workers_after(ours), "multiprocessing_context": "fork"}
    assert list(torch.utils.data.DataLoader([0], num_workers=1, **options)) == [0]
    """
    run_script(THREADS + script, TENSIEVE_THREADS="", OMP_NUM_THREADS="2")


def test_a_mixed_derivative_in_the_temperature_is_refused():
    def log_prob(x, temperature):
        return tt.target_log_prob(x, torch.tensor(0), temperature=temperature).log_prob

    with pytest.raises(RuntimeError, match="temperature has no gradient"):
        torch.func.grad(lambda t: torch.func.grad(log_prob)(torch.arange(3.0), t)[0])(
            torch.ones(())
        )


def test_a_logsumexp_over_several_axes_shares_a_large_maximum_evenly():
    x = torch.tensor([[[1e8, 1e8]], [[1e8, 0]]], requires_grad=True)
    (found,) = torch.autograd.grad(tt.logsumexp(x, (0, 2)), x)
    assert_close(found.flatten(), torch.tensor([1, 1, 1, 0]) / 3)


def test_a_numpy_scalar_through_the_dispatcher():
    with torch.device("cpu"):
        assert tt.masked_fill(torch.ones(1), torch.tensor([True]), np.float32(2)) == 2
        assert tt.fill_(torch.ones(1), np.int64(3)) == 3


def test_an_inference_tensor_is_refused_before_a_recorded_write():
    with torch.inference_mode(), torch.enable_grad():
        x, leaf = torch.zeros(1), torch.ones(1, requires_grad=True)
        assert tt.log_softmax(leaf, 0, out=x) == 0
    with pytest.raises(RuntimeError, match="inference tensor"):
        tt.index_add_(x, 0, torch.tensor([0]), torch.ones(1, requires_grad=True))
    assert x == 0
