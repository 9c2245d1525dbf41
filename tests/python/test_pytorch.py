"""What is particular to PyTorch's tensors."""

import numpy as np
import pytest

import tensieve
from calls import CALLS, tensors_of
from kinds import Torch, run_script

torch = pytest.importorskip("torch")


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request):
    return Torch(request.param).device


class Untouched(torch.Tensor):
    """Its results are plain tensors."""

    __torch_function__ = torch._C._disabled_torch_function_impl


@pytest.fixture(params=[torch.Tensor, Untouched])
def subclass(request):
    return request.param


@pytest.mark.parametrize("shape", [(), (2, 1, 3), (2, 0, 3)])
def test_results_have_the_usual_strides(device, subclass, shape):
    result = tensieve.expand(torch.ones((), device=device).as_subclass(subclass), shape)
    assert result.stride() == torch.empty(shape).stride()


def test_results_are_ordinary_tensors(device, subclass):
    result = tensieve.contiguous(torch.ones(3, device=device).as_subclass(subclass))
    assert result._base is None
    assert result.resize_(1000)[:3].tolist() == [1, 1, 1]
    result.requires_grad_().sum().backward()


def test_the_default_device_and_type_do_not_matter(device, subclass):
    x = torch.zeros(2, 3, device=device, dtype=torch.float16).as_subclass(subclass)
    with torch.device("meta"):
        stats = tensieve.target_log_prob(x, None).stats
    assert (stats.device, stats.dtype) == (x.device, torch.float32)


def test_frameworks_mix_and_the_first_tensor_decides():
    x, mask = np.float32([1, 2]), np.array([True, False])
    assert tensieve.masked_fill(torch.tensor(x), mask, 0).tolist() == [0, 2]
    assert type(tensieve.masked_fill(torch.tensor(x), mask, 0)) is torch.Tensor
    assert type(tensieve.masked_fill(x, torch.tensor(mask), 0)) is np.ndarray


def test_lazy_views_are_read_as_their_values(device):
    z = torch.tensor([1 + 2j, 3 - 4j], device=device)
    assert tensieve.contiguous(z.conj()).tolist() == [1 - 2j, 3 + 4j]
    assert tensieve.contiguous(z.conj().imag).tolist() == [-2, 4]
    for view in (z.conj(), z.conj().imag):
        with pytest.raises(ValueError, match="conjugated or negated"):
            tensieve.fill(view, 1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.eye(3).to_sparse(),
        lambda: torch.eye(3).to_sparse_csr(),
        lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]),
        lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged),
        lambda: torch.ones(3, device="meta"),
        lambda: torch.ones(3, device="meta")[1:],
        lambda: torch._subclasses.FakeTensorMode().from_tensor(torch.ones(3)[1:]),
        lambda: torch._efficientzerotensor(3),
        lambda: torch.zeros(3, dtype=torch.float8_e4m3fnuz),
    ],
    ids=["coo", "csr", "nested", "jagged", "meta", "meta-view", "fake", "zero", "fnuz"],
)
def test_tensors_that_cannot_be_read(make):
    with pytest.raises(TypeError, match="contiguous: x: "):
        tensieve.contiguous(make())


@pytest.mark.parametrize("transform", [torch.vmap, torch.func.grad, torch.func.functionalize])
def test_function_transforms_are_refused(transform):
    with pytest.raises(TypeError, match="contiguous: x: "):
        transform(lambda x: tensieve.contiguous(x[1:]).sum())(torch.ones(3, 2))


def test_a_fake_result_is_never_written():
    x = torch.ones(3).as_subclass(Untouched)
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True), pytest.raises(TypeError):
        tensieve.contiguous(x)


def test_a_plain_subclass_stays_one():
    class Tagged(torch.Tensor):
        pass

    result = tensieve.contiguous(torch.ones(2).as_subclass(Tagged))
    assert type(result) is Tagged
    assert result.tolist() == [1, 1]


@pytest.mark.parametrize("name", CALLS)
def test_a_tensor_that_records_a_gradient(name):
    call = CALLS[name].on(Torch("cpu"))
    for argument in call.tensor_names():
        if call.arguments[argument].is_floating_point():
            recording = {argument: torch.nn.Parameter(call.arguments[argument])}
            with pytest.raises(RuntimeError, match=f"{argument}: .*recording a gradient"):
                call(**recording)
            with torch.no_grad():
                assert call(**recording) is not None


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_tensor_that_records_a_forward_gradient():
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level():
        assert tensieve.contiguous(torch.ones(1)).tolist() == [1]
        with pytest.raises(RuntimeError, match="forward gradient"):
            tensieve.contiguous(forward_ad.make_dual(torch.ones(1), torch.ones(1)))


@pytest.mark.parametrize("name", CALLS)
def test_out_counts_as_a_change(name):
    call = CALLS[name].on(Torch("cpu"))
    out = call()
    before = [tensor._version for tensor in tensors_of(out)]
    call(out=out)
    assert all(t._version > v for t, v in zip(tensors_of(out), before, strict=True))


def test_autograd_notices_an_overwritten_input(device):
    logits = torch.randn(2, 5, device=device, requires_grad=True).exp()
    target = torch.tensor([0, 1], device=device)
    with torch.no_grad():
        log_prob, _, stats = tensieve.target_log_prob(logits, target)
        tensieve.target_log_prob_grad(log_prob, logits, target, stats, out=logits)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        logits.sum().backward()


def test_inference_mode(device):
    with torch.inference_mode():
        x = torch.zeros(2, device=device)
        assert tensieve.contiguous(x).is_inference()
        assert tensieve.contiguous(tensieve.fill(x, 3)).tolist() == [3, 3]


@pytest.mark.filterwarnings("ignore")
def test_a_call_inside_a_compiled_function():
    @torch.compile(backend="eager")
    def function(x):
        return tensieve.masked_select(x + 1, x > 0)

    results = [function(torch.tensor(values)) for values in ([0, 1], [2, 0], [3, 0, 4])]
    assert [result.tolist() for result in results] == [[2], [3], [4, 5]]


def test_a_version_without_the_exchange_table():
    run_script("""
        import torch, tensieve
        torch.Tensor.__dlpack_c_exchange_api__ = None
        x = torch.arange(6.0).reshape(2, 3).to(torch.bfloat16).T.requires_grad_()
        with torch.no_grad():
            assert tensieve.masked_select(x, x > 3).tolist() == [4, 5]
            assert tensieve.fill(x, 1).tolist() == [[1, 1]] * 3
        assert tensieve.contiguous(torch.tensor([1j]).conj()).tolist() == [-1j]
    """)


@pytest.mark.parametrize("step", [torch.Tensor.new_empty, torch.Tensor.requires_grad.__get__])
def test_an_interrupt_while_allocating_or_vetting_is_raised(step):
    interrupts = [KeyboardInterrupt]

    class Interrupted(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            if function == step and interrupts:
                raise interrupts.pop()
            return function(*arguments, **options or {})

    x = torch.ones(2)
    with Interrupted(), pytest.raises(KeyboardInterrupt):
        tensieve.contiguous(x)
