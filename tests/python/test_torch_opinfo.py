"""tensieve.torch on PyTorch's own samples and error inputs for these operators."""

# ruff: noqa: E402

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest", reason="PyTorch's samples need the package expecttest")

from torch.testing import assert_close

import tensieve.torch as tt
from torch_cases import DEVICES, count_kernels

pytestmark = pytest.mark.parametrize("device", DEVICES)

# For each of our functions: PyTorch's name for its samples, and the plain call that it must make.
FUNCTIONS = {
    "masked_fill": ("masked_fill", "masked_fill"),
    "masked_fill_": ("masked_fill", "masked_fill"),
    "masked_select": ("masked_select", "masked_select"),
    "masked_scatter": ("masked_scatter", "masked_scatter"),
    "masked_scatter_": ("masked_scatter", "masked_scatter"),
    "index_add": ("index_add", "index_add"),
    "index_add_": ("index_add", "index_add"),
    "index_select": ("index_select", "index_select"),
    "log_softmax": ("log_softmax", "log_softmax"),
    "softmax": ("softmax", "softmax"),
    "contiguous": ("contiguous", "contiguous"),
    "fill_": ("fill", "fill"),
}
WITH_ERRORS = [name for name in FUNCTIONS if name.startswith(("masked", "index"))]


@pytest.fixture(scope="module")
def infos_of():
    """The import takes seconds, so only the process that runs these tests makes it."""
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db
    return lambda name: [info for info in op_db if info.name == FUNCTIONS[name][0]]


def as_leaf(value):
    return value.detach().requires_grad_(value.requires_grad) if torch.is_tensor(value) else value


def samples(info, device, contiguous):
    # These are what `info.sample_inputs` wraps, in a slow inspection of the stack.
    listing = info.sample_inputs_func
    if info.name != "fill":  # Its larger set is of values, which it does not read.
        listing = info.reference_inputs_func or listing
    torch.manual_seed(0)
    dtypes = [d for d in info.supported_dtypes(device) if not d.is_complex or d.itemsize > 4]
    for dtype in sorted(dtypes, key=str):
        grad = dtype in info.supported_backward_dtypes(device)
        for sample in listing(info, device, dtype, grad):
            yield (sample if contiguous else sample.noncontiguous()).transform(as_leaf)


def outcome(function, sample, in_place):
    """The result, and the gradients of whatever has one."""
    x = sample.input
    if in_place:
        x = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device).copy_(x)
    result = function(x, *sample.args, **sample.kwargs)
    assert result is x or not in_place
    leaves = [a for a in (sample.input, *sample.args) if torch.is_tensor(a) and a.requires_grad]
    if not leaves or result is sample.input:
        return [result]
    # Small whole numbers, which every order of adding sums exactly.
    weights = (torch.arange(result.numel(), device=x.device) % 3).view(result.shape)
    return [result, *torch.autograd.grad(result, leaves, weights.to(result.dtype))]


def tolerance(name, dtype):
    if not name.startswith(("log_softmax", "softmax", "index_add")):
        return {"rtol": 0, "atol": 0}
    # PyTorch rounds 16-bit numbers at each step, where the library rounds once.
    short = dtype in (torch.float16, torch.bfloat16)
    return dict.fromkeys(("rtol", "atol"), 4 * torch.finfo(dtype).eps) if short else {}


@pytest.mark.parametrize("contiguous", [True, False])
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.filterwarnings("ignore:Casting complex values")
def test_samples(device, infos_of, name, contiguous, monkeypatch):
    calls, in_place = count_kernels(monkeypatch, FUNCTIONS[name][1]), name.endswith("_")
    copies = 0
    for info in infos_of(name):
        for sample in samples(info, device, contiguous):
            if in_place and (sample.broadcasts_input or 0 in sample.input.stride()):
                continue
            expected = outcome(getattr(torch.Tensor, name), sample, in_place)
            results = outcome(getattr(tt, name), sample, in_place)
            assert_close(results, expected, equal_nan=True, **tolerance(name, sample.input.dtype))
            assert (results[0] is sample.input) == (expected[0] is sample.input)
            copies += expected[0] is not sample.input
    assert len(calls) == copies > 0


@pytest.mark.parametrize("name", WITH_ERRORS)
def test_error_inputs(device, infos_of, name):
    (info,) = infos_of(name)
    errors = list(info.error_inputs(device))
    assert errors
    for error in errors:
        sample = error.sample_input
        with pytest.raises(error.error_type, match=error.error_regex):
            getattr(tt, name)(sample.input, *sample.args, **sample.kwargs)
