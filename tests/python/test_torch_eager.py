"""Eager calls of tensieve.torch: they skip the dispatcher, and do as its operators do."""

# ruff: noqa: E402

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import tensieve
import tensieve.torch as tt
from torch_cases import CASES, with_gradients

# Each takes a (3, 4) table that is no leaf, a 0-D value, a mask, three indices and their plan.
USUAL = {
    "contiguous": lambda x, v, m, i, p: tt.contiguous(x.T),
    "copy_": lambda x, v, m, i, p: tt.copy_(x, v),
    "fill_": lambda x, v, m, i, p: tt.fill_(x, v),
    "masked_fill": lambda x, v, m, i, p: tt.masked_fill(x[0], m, 2),
    "masked_fill_": lambda x, v, m, i, p: tt.masked_fill_(x, m, v),
    "masked_select": lambda x, v, m, i, p: tt.masked_select(x, m),
    "masked_select_padded": lambda x, v, m, i, p: tt.masked_select_padded(x, m, 7, 1.5)[0],
    "masked_scatter": lambda x, v, m, i, p: tt.masked_scatter(x[0], m, x.T),
    "masked_scatter_": lambda x, v, m, i, p: tt.masked_scatter_(x, m, v.expand(12)),
    "index_select": lambda x, v, m, i, p: tt.index_select(x, -1, i),
    "index_select-plan": lambda x, v, m, i, p: tt.index_select(x, 0, p),
    "index_add": lambda x, v, m, i, p: tt.index_add(x, 0, i, x, alpha=0.5),
    "index_add_-plan": lambda x, v, m, i, p: tt.index_add_(x.detach(), 0, p, v.expand(3, 4)),
    "log_softmax": lambda x, v, m, i, p: tt.log_softmax(x, 0),
    "log_softmax-wider": lambda x, v, m, i, p: tt.log_softmax(x.half(), 0, torch.float32),
    "softmax": lambda x, v, m, i, p: tt.softmax(x, 0, mask=m),
    "logsumexp": lambda x, v, m, i, p: tt.logsumexp(x, 1),
    "target_log_prob": lambda x, v, m, i, p: tt.target_log_prob(x, i, ignore_index=2)[0],
    "target_log_prob-entropy": lambda x, v, m, i, p: tt.target_log_prob(
        x, None, mask=m, temperature=i + 0.5, entropy=True
    )[1],
}
each_usual_call = pytest.mark.parametrize("call", USUAL.values(), ids=USUAL)


def usual_inputs(device, grad=True):
    leaves = [torch.randn(shape, device=device, requires_grad=grad) for shape in [(3, 4), ()]]
    mask = torch.arange(12, device=device).view(3, 4) % 3 == 0
    index = torch.tensor([2, 0, 2], device=device)
    return leaves, (mask, index, tensieve.index_plan(index, 3))


def outcome(call, leaves, others):
    """The result and the gradients."""
    result = call(leaves[0].clone(), leaves[1], *others)
    return result, torch.autograd.grad(result, leaves, result.detach(), allow_unused=True)


@each_usual_call
@pytest.mark.parametrize("grad", [False, True])
def test_a_usual_call_skips_the_dispatcher(call, grad):
    (x, value), others = usual_inputs("cpu", grad)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        assert call(x.clone(), value, *others).requires_grad == grad
    operators = {event.name for event in profile.events() if "tensieve::" in event.name}
    assert operators <= {"tensieve::refuse_overlap"}


class Watching(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        return op(*arguments, **options or {})


@each_usual_call
def test_the_operators_agree(device, call):
    inputs = usual_inputs(device)
    eager = outcome(call, *inputs)
    with Watching():
        assert_close(eager, outcome(call, *inputs), rtol=0, atol=0, equal_nan=True)


@each_usual_call
def test_nothing_is_leaked(call):
    leaves, others = usual_inputs("cpu")
    outcome(call, leaves, others)
    for _ in range(2500):  # Python keeps up to 2,000 spare tuples of each length.
        call(leaves[0].clone(), leaves[1], *others)
    held = (*leaves, *others, others[-1].data, torch.float32, torch.float16)
    references, blocks = [sys.getrefcount(each) for each in held], sys.getallocatedblocks()
    for _ in range(300):
        call(leaves[0].clone(), leaves[1], *others)
    assert sys.getallocatedblocks() - blocks < 150
    assert [sys.getrefcount(each) for each in held] == references


@pytest.mark.parametrize("grad", [False, True])
def test_a_write_changes_the_version(grad):
    x = torch.ones(3, requires_grad=True).exp()
    with torch.set_grad_enabled(grad):
        tt.fill_(x, 2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        (x + tt.index_select(x, 0, torch.arange(3))).sum().backward()


@pytest.mark.gpu
@pytest.mark.parametrize("grad", [False, True])
def test_an_error_that_is_found_late_is_not_taken_for_a_refusal(grad):
    x = torch.ones(2, device="cuda", requires_grad=grad)
    tt.masked_scatter(x, x > 0, x[:1])
    torch.cuda.synchronize()
    with pytest.raises(RuntimeError, match="An earlier call") as caught:
        tt.log_softmax(x, 0)
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize("name", CASES)
def test_checkpointing(name):
    floats, others = CASES[name].inputs("cpu")
    ours = CASES[name].ours
    found = with_gradients(lambda *a: checkpoint(ours, *a, use_reentrant=False), floats, others)
    assert_close(found, with_gradients(ours, floats, others), rtol=0, atol=0)


def test_threads_record_their_own_calls():
    def differentiate(dim):
        x = torch.randn(200, 100, requires_grad=True)  # Large enough to let go of the GIL.
        for _ in range(10):
            results = [t.log_softmax(x, dim) for t in (tt, torch)]
            assert_close(*((y, *torch.autograd.grad(y[0, 0], x)) for y in results))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(differentiate, [0, 1, -1, -2]))


# Each takes a (3, 3) table, three indices and the option.
WITH_AN_OPTION = {
    "index_select-dim": (0, lambda x, i, o: tt.index_select(x, o, i)),
    "index_add-dim": (0, lambda x, i, o: tt.index_add(x, o, i, x)),
    "index_add-alpha": (2.0, lambda x, i, o: tt.index_add(x, 0, i, x, alpha=o)),
    "log_softmax-dim": (0, lambda x, i, o: tt.log_softmax(x, o)),
    "ignore_index": (1, lambda x, i, o: tt.target_log_prob(x, i, ignore_index=o)[0]),
    "temperature": (2.0, lambda x, i, o: tt.target_log_prob(x, i, temperature=o)[0]),
}


@pytest.mark.parametrize("name", WITH_AN_OPTION)
def test_an_option_that_changes_before_the_backward_pass(name):
    number, call = WITH_AN_OPTION[name]
    x, index = torch.randn(3, 3, requires_grad=True), torch.tensor([2, 0, 2])
    option = np.array(number)
    results = [call(x, index, each) for each in (option, number)]
    option += 1
    found, wanted = (torch.autograd.grad(each.square().sum(), x) for each in results)
    assert_close(found, wanted, rtol=0, atol=0)


def test_a_numpy_array_in_place_of_a_tensor():
    x, target = torch.ones(2, 3, requires_grad=True), torch.tensor([0, 1])
    with pytest.raises(TypeError, match=r"temperature is a ndarray of shape \(2,\)"):
        tt.target_log_prob(x, target, temperature=np.ones(2, np.float32))
    with pytest.raises(TypeError, match="target is a ndarray"):
        tt.target_log_prob(x, target.numpy())


def test_a_mask_that_the_call_overwrites_gives_no_gradient():
    x = torch.ones(4, requires_grad=True).clone()
    mask = x.detach().view(torch.bool)[3::4].copy_(torch.tensor([1, 0, 1, 0]))
    tt.masked_fill_(x, mask, 0.0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        x.sum().backward()
