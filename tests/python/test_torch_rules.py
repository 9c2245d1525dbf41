"""tensieve.torch follows PyTorch's rules for arguments, where its own samples do not go."""

# ruff: noqa: E402

import math

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch.testing import assert_close

import tensieve
import tensieve.torch as tt
from kinds import run_script
from torch_cases import CASES, DEVICES, count_kernels

on_each_device = pytest.mark.parametrize("device", DEVICES)

NUMBERS = [True, 2, -1, -255, -256, 200, 2**31, 2**63 - 1, 2.7, -2.7, -1e9, math.inf, math.nan]
NUMBERS += [1j, 3 + 0j, np.float32(1.5), np.int64(3)]
DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.float16]
DTYPES += [torch.float32, torch.complex64]


def assert_same_outcome(call):
    """`call(module)` gives the same with tensieve.torch as with torch.Tensor, or raises alike."""
    try:
        expected = call(torch.Tensor)
    except (RuntimeError, IndexError) as error:
        with pytest.raises(IndexError if isinstance(error, IndexError) else RuntimeError):
            call(tt)
    else:
        assert_close(call(tt), expected, equal_nan=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("number", NUMBERS, ids=repr)
def test_numbers_convert_as_in_pytorch(dtype, number):
    x, mask = torch.ones(2, dtype=dtype), torch.tensor([True, False])
    assert_same_outcome(lambda t: t.masked_fill(x, mask, number))
    assert_same_outcome(lambda t: t.masked_fill(x, mask, torch.tensor(number)))
    assert_same_outcome(lambda t: t.fill_(x.clone(), number))
    if dtype != torch.float16:  # We keep its alpha in float32.
        assert_same_outcome(lambda t: t.index_add(x, 0, torch.tensor([1, 0]), x, alpha=number))


ODD_CALLS = [
    lambda t, x, i: t.index_select(x, 2, i),
    lambda t, x, i: t.index_select(x, 0, i[0]),
    lambda t, x, i: t.index_select(x, 0, i[None]),
    lambda t, x, i: t.index_select(x, 0, i.int()),
    lambda t, x, i: t.index_select(x, 0, i.byte()),
    lambda t, x, i: t.index_select(x, 0, i[:0]),
    lambda t, x, i: t.index_select(x, 0, -i),
    lambda t, x, i: t.index_select(x, 0, i + 1),
    lambda t, x, i: t.index_select(x[0, 0], -1, i[1]),
    lambda t, x, i: t.index_select(x[0, 0], 0, i * 0),
    lambda t, x, i: t.index_add(x, -3, i, x),
    lambda t, x, i: t.index_add(x, 0, i[0], x[:1]),
    lambda t, x, i: t.index_add(x, 0, i, x[:1]),
    lambda t, x, i: t.index_add(x, 0, i, x.double()),
    lambda t, x, i: t.index_add(x[0], 0, -i, x[0, :2]),
    lambda t, x, i: t.index_add_(x[0, 0], 0, i[1:], x[1, 1]),
    lambda t, x, i: t.log_softmax(x, 2),
    lambda t, x, i: t.log_softmax(x[0, 0], -1),
    lambda t, x, i: t.log_softmax(x.long(), 0),
    lambda t, x, i: t.log_softmax(x, 0, torch.bfloat16),
    lambda t, x, i: t.softmax(x, 2),
    lambda t, x, i: t.softmax(x[0, 0], -1),
    lambda t, x, i: t.logsumexp(x, 2),
    lambda t, x, i: t.logsumexp(x, (1, -1)),
    lambda t, x, i: t.logsumexp(x, (0, 1), True),
    lambda t, x, i: t.logsumexp(x[0, 0], 0, True),
    lambda t, x, i: t.logsumexp(x[:, :0], 1),
    lambda t, x, i: t.logsumexp(x.long(), 0),
    lambda t, x, i: t.index_add(x, 0, i, x[:, :1]),
    lambda t, x, i: t.masked_fill(x, i > 0, 1),
    lambda t, x, i: t.masked_fill(x, x.byte(), 1),
    lambda t, x, i: t.masked_fill_(x[0], x > 2, 1),
    lambda t, x, i: t.masked_select(x, x.byte()),
    lambda t, x, i: t.masked_scatter(x, x > 2, x[0, :2]),
    lambda t, x, i: t.masked_scatter(x, x > 2, x.double()),
    lambda t, x, i: t.copy_(x, x.T),
    lambda t, x, i: t.copy_(x[0], x[:1]),
    lambda t, x, i: t.copy_(x, i[0]),
    lambda t, x, i: t.copy_(x, 3),
    lambda t, x, i: t.copy_(x[:1].expand(2, 3), x + 1),
    lambda t, x, i: t.fill_(x[:1].expand(2, 3), 3),
    lambda t, x, i: t.fill_(x, i[:1]),
    lambda t, x, i: t.contiguous(x.T, memory_format=torch.preserve_format),
    lambda t, x, i: t.contiguous(x, memory_format=torch.channels_last),
]


@pytest.mark.parametrize("call", ODD_CALLS)
def test_odd_arguments_work_or_raise_as_in_pytorch(call):
    assert_same_outcome(lambda t: call(t, torch.arange(6.0).view(2, 3), torch.tensor([1, 0])))


@on_each_device
def test_a_negative_index_is_refused(device):
    x, index = torch.ones(2, device=device), torch.tensor([0, -1], device=device)
    for call in (lambda: tt.index_select(x, 0, index), lambda: tt.index_add(x, 0, index, x)):
        with pytest.raises(IndexError, match="-1"):  # noqa: PT012
            call()
            tensieve.synchronize()


def test_a_refusal_also_has_the_librarys_class():
    x, index = torch.ones(2, dtype=torch.float16), torch.tensor([0, 1])
    with pytest.raises(OverflowError, match="float16 cannot hold"):
        tt.fill_(x, -1e9)
    with pytest.raises(ValueError, match="broadcast"):
        tt.copy_(x, x.repeat(2))
    with pytest.raises(TypeError, match="alpha is a tensor"):
        tt.index_add(x, 0, index, x, alpha=x[0])
    with pytest.raises(TypeError, match="expected a number, but got str"):
        tt.fill_(x, "1")
    with pytest.raises(TypeError, match="from a PyTorch tensor"):
        tt.index_select(x, 0, tensieve.index_plan(index.numpy(), 2))
    with pytest.raises(TypeError, match="sparse"):
        tt.log_softmax(x.to_sparse(), 0)


@on_each_device
def test_memory_formats(device, monkeypatch):
    calls = count_kernels(monkeypatch, "contiguous")
    for rank, layout in {4: torch.channels_last, 5: torch.channels_last_3d}.items():
        x = torch.randn(*range(2, 2 + rank), device=device)
        last = tt.contiguous(x, memory_format=layout)
        assert_close(last, x.contiguous(memory_format=layout), check_stride=True)
        assert tt.contiguous(last, memory_format=layout) is last
        assert_close(tt.contiguous(last), x, check_stride=True)
        for call in (lambda t, x: t.masked_fill(x, x > 0, 1), lambda t, x: t.log_softmax(x, 1)):
            assert_close(call(tt, last), call(torch.Tensor, last), check_stride=True)
    assert len(calls) == 4


@on_each_device
@pytest.mark.parametrize("grad", [False, True])
def test_conjugate_and_negative_views_are_read_and_written(device, grad):
    leaf = torch.randn(2, 3, dtype=torch.complex64, device=device, requires_grad=grad)
    index = torch.tensor([1, 1], device=device)
    for view in (torch.conj, lambda z: z.conj().imag):

        def written(t, view=view):
            whole = leaf.clone()
            t.index_add_(view(whole), 0, index, view(leaf))
            t.copy_(view(whole)[0], view(leaf)[1])
            return whole

        assert_same_outcome(written)


@on_each_device
def test_out_is_written_resized_and_checked(device):
    x, index = torch.randn(3, 2, device=device), torch.tensor([2, 0, 2], device=device)
    for call in (
        lambda t, out: t.index_select(x, 0, index, out=out),
        lambda t, out: t.index_select(x[0, 0], 0, index[1], out=out),
        lambda t, out: t.index_add(x, 0, index, x, alpha=2, out=out),
        lambda t, out: t.log_softmax(x, 1, out=out),
        lambda t, out: t.masked_select(x, x > x.min(), out=out),
    ):
        expected = call(torch, x.new_empty(0))
        for out in (x.new_empty(0), x.new_empty((*expected.shape, 2))[..., 0]):
            assert call(tt, out) is out
            assert_close(out, expected)
        for bad in (expected.long(), expected.clone().requires_grad_()):
            with pytest.raises(RuntimeError, match="out"):
                call(tt, bad)


@on_each_device
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_autocast(device, dtype):
    x = torch.randn(4, 50, device=device, dtype=dtype, requires_grad=True)
    with torch.autocast(device, torch.bfloat16):
        ours, theirs = tt.log_softmax(x, 1), torch.log_softmax(x, 1)
        assert tt.masked_fill(x, x > 0, 0).dtype == dtype
    assert ours.dtype == theirs.dtype
    assert_close(ours, x.double().log_softmax(1).to(ours.dtype))
    assert torch.autograd.grad(ours.sum(), x)[0].dtype == dtype


@pytest.mark.parametrize("name", [name for name in CASES if name != "masked_select"])
def test_meta_tensors_give_the_shape(name):
    floats, others = CASES[name].inputs("cpu")
    real = CASES[name].ours(*floats, *others)
    meta = CASES[name].ours(*(each.to("meta") for each in (*floats, *others)))
    assert (meta.is_meta, meta.shape, meta.dtype) == (True, real.shape, real.dtype)


def test_a_subclass_stays_one():
    class Tagged(torch.Tensor):
        pass

    x = torch.zeros(2).as_subclass(Tagged)
    assert type(tt.log_softmax(x, 0)) is Tagged
    assert tt.fill_(x, 3).tolist() == [3, 3]


@pytest.mark.gpu
def test_devices_mix_only_where_pytorch_allows():
    x, mask = torch.zeros(2, device="cuda"), torch.tensor([True, False])
    assert tt.masked_fill(x, mask.cuda(), torch.tensor(2)).tolist() == [2, 0]
    assert tt.masked_fill(x, mask.cuda(), torch.tensor(2).cuda()).tolist() == [2, 0]
    assert tt.fill_(x[:1].expand(3), x[1] + 4).tolist() == [4, 4, 4]
    assert tt.copy_(x, torch.ones(2)).tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="cpu"):
        tt.masked_fill(x, mask, 1)


def test_neither_importing_nor_eager_calls_load_the_compiler():
    run_script("""
        import sys, torch, tensieve.torch
        tensieve.torch.softmax(torch.ones(2, requires_grad=True), 0).sum().backward()
        with torch.device("cpu"):
            tensieve.torch.log_softmax(torch.ones(2, requires_grad=True), 0).sum().backward()
        assert "torch._dynamo" not in sys.modules
    """)
