"""tensieve.torch.embedding_bag against PyTorch's own."""

# ruff: noqa: E402

import pytest

torch = pytest.importorskip("torch")

from torch.autograd import gradcheck, gradgradcheck
from torch.nn import functional
from torch.testing import assert_close

import tensieve
import tensieve.torch as tt

MODES = ["sum", "mean", "max", "weighted"]
ROWS = [1, 2, 4, 2, 2, 0, 4, 4, 3, 1, 2, 2]
# The shape of the input, the offsets, and `include_last_offset`.
BAGS = {
    "offsets": ((12,), [0, 0, 3, 5, 5, 10, 12], False),
    "last-offset": ((12,), [0, 3, 5, 5, 12], True),
    "matrix": ((6, 2), None, False),
    "matrix-last-offset": ((3, 4), None, True),
}


def problem(device, mode="sum", bags="offsets", index_type=torch.int64, **options):
    shape, offsets, include_last_offset = BAGS[bags]
    floats = {"dtype": torch.float64, "device": device, "requires_grad": True}
    indices = {"dtype": index_type, "device": device}
    return {
        "input": torch.tensor(ROWS, **indices).view(shape),
        "weight": torch.randn(6, 3, **floats),
        "offsets": offsets and torch.tensor(offsets, **indices),
        "include_last_offset": include_last_offset,
        "mode": "sum" if mode == "weighted" else mode,
        "per_sample_weights": torch.randn(shape, **floats) if mode == "weighted" else None,
        **options,
    }


def outcome(function, arguments, dtype=None):
    """The result, the table afterwards, and the gradients."""
    leaves = {
        name: each.detach().to(dtype or each.dtype, copy=True).requires_grad_()
        for name in ("weight", "per_sample_weights")
        if (each := arguments.get(name)) is not None
    }
    result = function(**arguments | leaves)
    upstream = (torch.arange(result.numel(), device=result.device) % 5 - 2).view(result.shape)
    grads = torch.autograd.grad(result, list(leaves.values()), upstream.to(result.dtype))
    return [result, leaves["weight"], *grads]


def by_pytorch(arguments, dtype=None):
    """On the CPU, PyTorch 2.11 divides by the frequency of the wrong row, so that is done here."""
    plain = arguments | {"scale_grad_by_freq": False}
    results = outcome(functional.embedding_bag, plain, dtype)
    if arguments.get("scale_grad_by_freq"):
        uses = arguments["input"].flatten().bincount(minlength=len(arguments["weight"]))
        results[2] = results[2] / uses.clamp(min=1)[:, None]
    return results


@pytest.mark.parametrize("index_type", [torch.int32, torch.int64])
@pytest.mark.parametrize("bags", BAGS)
@pytest.mark.parametrize("mode", MODES)
def test_each_option(device, mode, bags, index_type):
    choices = [{}, {"padding_idx": 2}, {"padding_idx": -2, "max_norm": 1.5, "norm_type": 1}]
    choices += [{"max_norm": 1.0}]
    if mode != "max":
        choices += [{"scale_grad_by_freq": True}, {"scale_grad_by_freq": True, "padding_idx": 4}]
    for options in choices:
        arguments = problem(device, mode, bags, index_type, **options)
        assert_close(outcome(tt.embedding_bag, arguments), by_pytorch(arguments))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_pytorchs_samples(device, op_db, dtype):
    (info,) = [each for each in op_db if each.name == "nn.functional.embedding_bag"]
    samples = list(info.sample_inputs_func(info, device, dtype, False))
    assert samples
    for sample in [*samples, *(each.noncontiguous() for each in samples)]:
        arguments = {"input": sample.args[0], "weight": sample.input, **sample.kwargs}
        arguments["sparse"] = False
        # PyTorch rounds 16-bit sums at each step, so it works in float64, on the rescaled table.
        results = outcome(tt.embedding_bag, arguments)
        table = sample.input.clone()
        functional.embedding_bag(**arguments | {"weight": table})
        assert_close(results[1], table)
        exact = by_pytorch(arguments | {"weight": results[1], "max_norm": None}, torch.float64)
        assert_close(results, [each.to(dtype) for each in exact])


@pytest.mark.parametrize("padding_idx", [None, 2])
@pytest.mark.parametrize("mode", MODES)
def test_derivatives(device, mode, padding_idx):
    arguments = problem(device, mode, padding_idx=padding_idx)
    names = ["weight", "per_sample_weights"][: 1 + (mode == "weighted")]

    def program(*leaves):
        return tt.embedding_bag(**arguments | dict(zip(names, leaves, strict=True)))

    assert gradcheck(program, [arguments[name] for name in names])
    assert gradgradcheck(program, [arguments[name] for name in names])


def test_the_frequency_divides_a_float16_gradient_before_it_is_rounded(device):
    weight = torch.ones(2, 1, dtype=torch.float16, device=device, requires_grad=True)
    input = torch.ones(100, 1, dtype=torch.int64, device=device)
    result = tt.embedding_bag(input, weight, scale_grad_by_freq=True, mode="sum")
    result.backward(torch.full_like(result, 1000))
    assert result.dtype == torch.float16
    assert weight.grad.tolist() == [[0], [1000]]


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_empty_inputs(device, mode):
    weight = torch.randn(4, 3, device=device, requires_grad=True)
    zeros = torch.zeros(2, dtype=torch.int64, device=device)
    for input, offsets, bags in [
        (zeros[:0], zeros, 2),
        (zeros[:0], zeros[:0], 0),
        (zeros[:0].view(2, 0), None, 2),
        (zeros[:0].view(0, 2), None, 0),
    ]:
        result = tt.embedding_bag(input, weight, offsets, mode=mode, max_norm=1.0, padding_idx=1)
        assert_close(result, weight.new_zeros(bags, 3))
        assert_close(torch.autograd.grad(result.sum(), weight)[0], torch.zeros_like(weight))


def test_what_follows_the_last_offset_is_in_no_bag(device):
    arguments = problem(device, "weighted", "last-offset")
    arguments["offsets"] = arguments["offsets"][:-1]
    cut = {name: arguments[name][:5] for name in ("input", "per_sample_weights")}
    expected = by_pytorch(arguments | cut)
    expected[3] = functional.pad(expected[3], (0, 7))
    assert_close(outcome(tt.embedding_bag, arguments), expected)


def test_jagged_and_narrow_inputs(device):
    arguments = problem(device, "weighted", "last-offset")
    expected = functional.embedding_bag(**arguments)
    assert_close(tt.embedding_bag(**arguments | {"input": arguments["input"].byte()}), expected)
    jagged = {
        name: torch.nested.nested_tensor_from_jagged(arguments[name], arguments["offsets"])
        for name in ("input", "per_sample_weights")
    }
    assert_close(tt.embedding_bag(weight=arguments["weight"], mode="sum", **jagged), expected)
    offsets = arguments["offsets"]
    holed = torch.nested.nested_tensor_from_jagged(arguments["input"], offsets, offsets.diff() // 2)
    with pytest.raises(ValueError, match="has holes"):
        tt.embedding_bag(holed, arguments["weight"])


@pytest.mark.parametrize("options", [{}, {"padding_idx": 5}, {"max_norm": 0.1}])
@pytest.mark.parametrize(
    ("name", "place", "value"),
    [("input", 3, 6), ("input", 3, -1), ("offsets", 0, 1), ("offsets", 3, 2), ("offsets", 4, 13)],
)
def test_a_bad_index_or_offset(device, name, place, value, options):
    arguments = problem(device, bags="last-offset", **options)
    arguments[name][place] = value
    before = arguments["weight"].clone()

    def finish():
        try:
            tt.embedding_bag(**arguments)
        finally:
            tensieve.synchronize()

    with pytest.raises(IndexError):
        finish()
    assert device != "cpu" or torch.equal(arguments["weight"], before)


@pytest.mark.parametrize(
    ("name", "change", "error", "words"),
    [
        ("sparse", lambda _: True, NotImplementedError, "gradient is dense"),
        ("mode", lambda _: "min", ValueError, "mode has to be one of"),
        ("mode", lambda _: "mean", NotImplementedError, "only supported for mode='sum'"),
        ("padding_idx", lambda _: 6, ValueError, "padding_idx must be within"),
        ("weight", lambda x: x[0], ValueError, "weight has to be a 2D"),
        ("weight", lambda x: x.long(), TypeError, "must be floating point"),
        ("input", lambda x: x.float(), TypeError, "input is torch.float32"),
        ("offsets", lambda x: None, ValueError, "offsets has to be a 1D"),
        ("offsets", lambda x: x[:0], ValueError, "at least 1 offset"),
        ("offsets", lambda x: x.tolist(), TypeError, "offsets is a list"),
        ("per_sample_weights", lambda x: x[1:], ValueError, "same shape"),
        ("per_sample_weights", lambda x: x.float(), TypeError, "must be torch.float64"),
    ],
)
def test_bad_arguments(device, name, change, error, words):
    arguments = problem(device, "weighted", "last-offset")
    with pytest.raises(error, match=words):
        tt.embedding_bag(**arguments | {name: change(arguments.get(name))})


EVERY_OPTION = {"padding_idx": 2, "max_norm": 1.5, "scale_grad_by_freq": True}
PROGRAMS = [
    ("mean", "offsets", {}),
    ("max", "matrix", {}),
    ("weighted", "last-offset", EVERY_OPTION),
]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("mode", "bags", "options"), PROGRAMS)
def test_compiled(device, mode, bags, options, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(tt.embedding_bag, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    arguments = problem(device, mode, bags, **options)
    assert_close(outcome(compiled, arguments), by_pytorch(arguments))


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize(("mode", "bags", "options"), PROGRAMS)
def test_the_host_does_not_wait(mode, bags, options):
    arguments = problem("cuda", mode, bags, **options)
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = outcome(tt.embedding_bag, arguments)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_close(results, by_pytorch(arguments))
