"""The linear forms in a training step: what they cost, and under autograd and the compilers."""

import pytest

torch = pytest.importorskip("torch")

from torch.testing import assert_close  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import linear_cases as cases  # noqa: E402
from linear_cases import (  # noqa: E402
    ALL,
    BOTH_WAYS,
    CLASSES,
    EACH_FORM,
    FORMS,
    FROZEN,
    IGNORED,
    WIDTH,
    WITH_TEACHER,
    assert_same_bits,
    draw,
    problem,
    run,
    teacher_for,
)
from tensieve.torch._linear import _layer  # noqa: E402
from test_torch_faults import peak_bytes  # noqa: E402


@pytest.fixture(autouse=True)
def tiles():
    with cases.small_tiles():
        yield


# ---- What a call costs ----


@pytest.fixture
def products(monkeypatch):
    """The sizes of the matrix products so far, each as its number of multiplications."""
    sizes, multiply = [], _layer.multiply

    def counting(out, a, b, *, add):
        sizes.append(out.numel() * len(b))
        multiply(out, a, b, add=add)

    monkeypatch.setattr(_layer, "multiply", counting)
    return sizes


@pytest.mark.parametrize(
    ("form", "trains", "count"),
    [
        ("mean", ALL, 3),
        ("mean", FROZEN, 2),
        ("log_prob", ALL, 4),
        ("log_prob", FROZEN, 2),
        ("divergence", ALL, 6),
        ("divergence", FROZEN, 3),
        ("mean_divergence", ALL, 4),
        ("mean_divergence", FROZEN, 3),
    ],
)
def test_the_number_of_products(device, products, form, trains, count):
    """Ignored rows cost none, since the target is on the host."""
    ours, theirs, (hidden, weight, _), target = problem(form, device)
    layer, rows = [hidden, weight, None], hidden.shape[:-1].numel()
    if form in WITH_TEACHER:
        other = given = [hidden + 1, weight + 1, None]
    else:
        other, given, rows = target, target.cpu(), int((target != IGNORED).sum())
    found = run(ours, layer, given, trains=trains)
    assert sum(products) == count * rows * WIDTH * CLASSES
    if form not in WITH_TEACHER:
        assert_close(found, run(theirs, layer, other, trains=trains))
    products.clear()
    with torch.no_grad():
        ours(hidden.requires_grad_(), weight.requires_grad_(), None, given)
    assert sum(products) == (2 if form in WITH_TEACHER else 1) * rows * WIDTH * CLASSES


@BOTH_WAYS
@EACH_FORM
def test_memory_does_not_grow_with_the_logits(device, form, trains):
    rows, classes = 16, 512

    def peak(count):
        shape = {"rows": (count,), "width": 2, "classes": classes}
        ours, _, layer, other = problem(form, device, **shape)
        other = other if form in WITH_TEACHER else other.clamp(min=0)
        return peak_bytes(lambda: run(ours, layer, other, trains=trains), device)

    if device == "cuda":
        peak(rows)  # cuBLAS takes its workspaces.
    assert peak(2 * rows) - peak(rows) < 0.1 * rows * classes * 8


@pytest.mark.gpu
@BOTH_WAYS
@EACH_FORM
def test_no_call_waits_and_a_graph_can_capture_it(form, trains):
    ours, _, layer, other = problem(form, "cuda", torch.bfloat16)
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        run(ours, layer, other, trains=trains)
    with torch.cuda.graph(graph, stream=side):
        found = run(ours, layer, other, trains=trains)
    layer[0].mul_(2)
    graph.replay()
    assert_same_bits(found, run(ours, layer, other, trains=trains))


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["log_prob", "mean"])
def test_a_target_on_the_host_takes_no_wait(form):
    ours, theirs, layer, target = problem(form, "cuda")
    on_host = target.cpu()
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = run(ours, layer, on_host)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_close(found, run(theirs, layer, target))


# ---- Autograd and the compilers ----


@BOTH_WAYS
@EACH_FORM
def test_retain_graph(device, form, trains):
    ours, _, layer, other = problem(form, device)
    expected = run(ours, layer, other, trains=trains)[1:]
    leaves = [x.requires_grad_() for x, wanted in zip(layer, trains, strict=True) if wanted]
    loss = cases.weighted(*ours(*layer, other))
    for factor in (1, -4, 1):
        found = torch.autograd.grad(factor * loss, leaves, retain_graph=True)
        assert_same_bits([each.mul_(1 / factor) for each in found], expected)
        for each in found:
            each.zero_()


@BOTH_WAYS
@EACH_FORM
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(device, reentrant, form, trains):
    ours, _, layer, other = problem(form, device)
    expected = run(ours, layer, other, trains=trains)[1:]
    leaves = [x.requires_grad_() for x, wanted in zip(layer, trains, strict=True) if wanted]
    results = checkpoint(lambda *x: ours(*x, other), *layer, use_reentrant=reentrant)
    cases.weighted(*results).backward()
    assert_same_bits([each.grad for each in leaves], expected)


@BOTH_WAYS
@EACH_FORM
def test_compile(device, form, trains):
    torch.compiler.reset()
    compiled = torch.compile(FORMS[form][0], fullgraph=True, dynamic=True, backend="aot_eager")
    for length, stance in ((7, "default"), (11, "fail_on_recompile")):
        ours, _, layer, other = problem(form, device, torch.bfloat16, rows=(3, length))
        with torch.compiler.set_stance(stance):
            found = run(compiled, layer, other, trains=trains)
        assert_same_bits(found, run(ours, layer, other, trains=trains))


@pytest.mark.parametrize("count", [0, 9])
def test_a_compiled_mean_of_the_rows_that_a_mask_keeps(device, count):
    """The compiler cannot know how many there are."""
    ours, theirs, layer, teacher = problem("mean_divergence", device, rows=(20,))
    keep = torch.arange(20, device=device) < count

    def masked(function):
        return lambda x, *rest: function(x[keep], *rest, [teacher[0][keep], *teacher[1:]])

    torch.compiler.reset()
    compiled = torch.compile(masked(ours), fullgraph=True, backend="aot_eager")
    assert_close(run(compiled, layer), run(masked(theirs), layer), equal_nan=True)


def test_inductor_with_autocast(device):
    layer, target = draw(device, torch.float32)
    teacher = teacher_for(*layer[:2])

    def everything(hidden, weight, bias):
        with torch.autocast(device, torch.bfloat16):
            return [
                *cases.log_prob(hidden, weight, bias, target, entropy=True),
                *cases.cross_entropy(hidden, weight, bias, target, label_smoothing=0.1),
                *cases.divergence(hidden, weight, bias, teacher, beta=0.5),
                *cases.divergence(hidden, weight, bias, teacher, reduction="mean"),
            ]

    torch.compiler.reset()
    assert_close(run(torch.compile(everything, fullgraph=True), layer), run(everything, layer))


@BOTH_WAYS
@EACH_FORM
def test_the_operators_describe_their_results(device, form, trains):
    calls = []

    class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, arguments=(), options=None):
            if op.namespace == "tensieve":
                calls.append((op, arguments))
            return op(*arguments, **(options or {}))

    ours, _, layer, other = problem(form, device, torch.bfloat16)
    with Recorder():
        run(ours, layer, other, trains=trains)
    assert len(calls) == 2
    for op, arguments in calls:
        detached = tuple(each.detach() if torch.is_tensor(each) else each for each in arguments)
        torch.library.opcheck(op, detached, test_utils=("test_schema", "test_faketensor"))


@BOTH_WAYS
@EACH_FORM
def test_meta_tensors(form, trains):
    def describe(device):
        ours, _, layer, other = problem(form, device, torch.bfloat16)
        results = run(ours, layer, other, trains=trains)
        assert {each.device.type for each in results} == {device}
        return [(each.shape, each.dtype) for each in results]

    assert describe("meta") == describe("cpu")


@EACH_FORM
def test_torch_func(device, form):
    ours, theirs, (hidden, *parameters), other = problem(form, device)

    def per_sample(function):
        def loss(weight, bias, hidden):
            return cases.weighted(*function(hidden, weight, bias, other))

        gradient = torch.func.grad(loss, (0, 1, 2))
        return torch.vmap(gradient, (None, None, 0))(*parameters, torch.stack([hidden, -hidden]))

    assert_close(per_sample(ours), per_sample(theirs))


@BOTH_WAYS
@EACH_FORM
def test_other_derivatives_raise(device, form, trains):
    ours, _, layer, other = problem(form, device)
    hidden, *parameters = (x.requires_grad_(each) for x, each in zip(layer, trains, strict=True))

    def loss(hidden):
        return ours(hidden, *parameters, other)[0].sum()

    (gradient,) = torch.autograd.grad(loss(hidden), hidden, create_graph=True)
    for second in (
        lambda: gradient.square().sum().backward(),
        lambda: torch.autograd.functional.jvp(loss, hidden, hidden),
        lambda: torch.func.grad(lambda x: torch.func.grad(loss)(x).square().sum())(hidden),
    ):
        with pytest.raises(NotImplementedError, match="no second derivative"):
            second()
    with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        torch.func.jvp(loss, (hidden,), (hidden,))


@EACH_FORM
def test_a_weight_that_changed_or_was_freed_raises(device, form):
    ours, _, (hidden, weight, bias), other = problem(form, device)
    loss = ours(hidden.requires_grad_(), weight, bias.requires_grad_(), other)[0].sum()
    weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    weight.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="has been freed"):
        ours(hidden, weight, bias, other)
