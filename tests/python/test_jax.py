"""tensieve.jax: types, edges, memory and errors."""

import contextlib
import runpy
from pathlib import Path

import numpy as np
import pytest

import tensieve
from jax_cases import assert_close, flags, integers, jax, jnp, platform, tj  # noqa: F401
from kinds import MOVED, normal, random_bits, run_script


def test_every_type_keeps_its_bits():
    mask, index = flags(6), np.int32([5, 0, 0])
    arrays = [random_bits((6,), dtype) for dtype in MOVED]

    def move(x):
        return tj.index_select(x, index), tj.masked_select_padded(x, mask, 2)[0]

    with jax.enable_x64():
        results = jax.jit(lambda arrays: [move(x) for x in arrays])(arrays)
    for x, found in zip(arrays, results, strict=True):
        for ours, expected in zip(found, (x[index], x[mask][:2]), strict=True):
            assert ours.dtype == x.dtype
            assert np.asarray(ours).tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("bfloat16", 2.5), ("int32", 0.5), ("float16", np.float32(3)), ("bool", 7), ("float16", -1e9)],
)
def test_masked_fill_promotes_as_where_does(dtype, value):
    x, mask = np.ones(3, dtype), np.float32([0, 2, 0])
    assert_close(tj.masked_fill(x, mask, value), jnp.where(mask, value, x), 0)


def test_the_count_is_of_the_default_integer_type():
    for wide, dtype in ((False, np.int32), (True, np.int64)):
        with jax.enable_x64(wide):
            values, count = tj.masked_select_padded(np.float32([1, 2, 3]), True, 2)
            assert (values.tolist(), int(count), count.dtype) == ([1, 2], 3, dtype)


def test_a_count_that_may_not_fit_is_refused():
    x, mask = (jax.ShapeDtypeStruct(shape, bool) for shape in [(1 << 16, 1), (1 << 15,)])
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jax.eval_shape(lambda x, mask: tj.masked_select_padded(x, mask, 4), x, mask)


def test_index_add_has_the_bits_of_the_plain_call():
    x, index, source = normal((50, 33)), integers(0, 50, 30000), normal((30000, 33), seed=1)
    found = tj.index_add(x, index, source, alpha=0.3)
    assert np.asarray(found).tobytes() == tensieve.index_add(x, index, source, alpha=0.3).tobytes()


def test_a_large_selection_and_scatter():
    x, mask = normal((700, 900)), flags(900)
    selected = x[:, mask].ravel()
    values, count = tj.masked_select_padded(x, mask, selected.size)
    assert_close((values, count), (selected, np.int32(selected.size)), 0)
    assert_close(tj.masked_scatter(np.zeros_like(x), mask, values), np.where(mask, x, 0), 0)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "uint32"])
def test_an_index_of_any_integer_type_and_a_scalar_source(dtype):
    degrees = tj.index_add(np.zeros(3, "float32"), np.array([[2, 0], [2, 2]], dtype), 1)
    assert degrees.tolist() == [1, 0, 3]


def test_the_largest_unsigned_target_can_be_ignored():
    target = np.uint32([2**32 - 1, 1])
    scores = tj.target_log_prob(np.zeros((2, 4), "float32"), target, ignore_index=2**32 - 1)
    assert scores.log_prob.tolist() == pytest.approx([0, -np.log(4)])


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32"])
@pytest.mark.parametrize("ignore_index", [2**32, -(2**32)])
def test_an_ignore_index_outside_the_type_of_the_target_ignores_nothing(x64, dtype, ignore_index):
    logits, target = np.float32([[0, 1, 2, 3]]), np.zeros(1, dtype)

    def ours(x):
        return tj.target_log_prob(x, target, ignore_index=ignore_index).log_prob

    with jax.enable_x64(x64):
        theirs = jax.jvp(lambda x: jax.nn.log_softmax(x)[:, 0], [logits], [logits])
        for found, expected in zip(jax.jvp(ours, [logits], [logits]), theirs, strict=True):
            assert_close(found, expected)


def test_a_python_number_to_pad_with_leaves_no_weak_type():
    values, _ = tj.masked_select_padded(np.arange(2), np.array([False, True]), 2, 0.5)
    assert values.tolist() == [1, 0.5]
    assert not values.weak_type


def test_log_softmax_takes_what_that_of_jax_does():
    x, where = integers(-3, 3, (4, 5)), np.arange(5) != 2
    assert_close(tj.log_softmax(x, -1, where), jax.nn.log_softmax(x * np.float32(1), -1, where))
    assert tj.log_softmax(3.0) == 0


def test_sixteen_bit_logits_are_widened_in_the_kernel():
    x = normal((3, 40), "bfloat16")

    def both_ways(function):
        y, pull_back = jax.vjp(function, x)
        return y, pull_back(normal((3, 40), seed=1))

    ours = jax.jit(lambda: both_ways(lambda x: tj.log_softmax(x, dtype="float32")))
    theirs = jax.jit(lambda: both_ways(lambda x: jax.nn.log_softmax(x.astype("float32"))))()
    assert "stablehlo.convert" not in ours.lower().as_text()
    assert_close(ours()[0], theirs[0])
    assert_close(ours()[1], theirs[1], 2**-7)


def test_places_left_out_spoil_no_derivative():
    x = np.float32([[0, np.nan, -np.inf, 1], [np.nan] * 4, [np.nan] * 4])
    mask = np.array([[0, 1, 0, 0], [1] * 4, [0] * 4], bool)

    def loss(x):
        scores = tj.target_log_prob(
            x, np.int32([3, 0, -9]), mask=mask, ignore_index=-9, entropy=True
        )
        return (
            scores.log_prob[::2].sum() + scores.entropy.sum() + tj.log_softmax(x, mask=mask)[0, 0]
        )

    def pair(x):
        y = jax.nn.log_softmax(x)
        return y.sum() - (jnp.exp(y) * y).sum()

    def orders(loss, x):
        return jax.grad(loss)(x), jax.jacfwd(loss)(x), jax.hessian(loss)(x)

    first_row = jax.jit(lambda row: orders(lambda row: loss(jnp.vstack([row, x[1:]])), row))(x[0])
    kept = np.array([0, 3])
    assert_close(first_row, jax.jit(lambda row: orders(lambda row: pair(row[kept]), row))(x[0]))


def test_empty_arrays():
    x, index = np.zeros((0, 3), "float32"), np.zeros(0, "int32")

    @jax.jit
    def results(x):
        return (
            tj.masked_fill(x, True, 1),
            *tj.masked_select_padded(x, True, 2, 5),
            tj.masked_scatter(x, True, x),
            tj.index_add(np.ones((1, 3), "float32"), index, x),
            jax.grad(lambda table: tj.index_select(table, index).sum())(np.ones(2, "float32")),
            jax.vmap(tj.index_select)(x, index),
            tj.log_softmax(x),
        )

    assert [part.tolist() for part in results(x)] == [[], [5, 5], 0, [], [[1] * 3], [0, 0], [], []]


def memory_of(function, *shapes, **options):
    specs = [jax.ShapeDtypeStruct(*shape) for shape in shapes]
    return jax.jit(function, **options).lower(*specs).compile().memory_analysis()


def test_a_broadcast_mask_is_never_written_out():
    def attend(scores, mask):
        return jax.vmap(lambda x: tj.log_softmax(x, mask=mask))(scores)

    for function in (attend, jax.vmap(lambda x, mask: tj.masked_fill(x, mask, 0), (0, None))):
        memory = memory_of(function, ((64, 64, 256), "float32"), ((256,), bool))
        assert memory.temp_size_in_bytes < 64 * 256


def test_index_add_works_in_a_donated_buffer():
    table = jnp.zeros((4096, 8))
    address = table.unsafe_buffer_pointer()
    update = jax.jit(lambda table: tj.index_add(table, 5, 1), donate_argnums=0)
    assert " copy(" not in update.lower(table).compile().as_text()
    table = update(table)
    assert (table.unsafe_buffer_pointer(), np.asarray(table).sum()) == (address, 8)


def test_inplace_backward_reuses_the_logits_and_harms_nothing():
    def gradient(inplace):
        def loss(logits, target):
            return tj.target_log_prob(logits, target, inplace_backward=inplace).log_prob.sum()

        return jax.grad(loss)

    memory = memory_of(gradient(True), ((64, 999), "float32"), ((64,), "int32"), donate_argnums=0)
    assert memory.temp_size_in_bytes < 64 * 999
    logits, target = jnp.asarray(normal((4, 3))), integers(0, 3, 4)
    assert_close(
        jax.jit(gradient(True))(logits, target), jax.jit(gradient(False))(logits, target), 0
    )
    assert_close(logits, normal((4, 3)), 0)


@pytest.mark.parametrize("leading", [(512,), (8, 64)])
def test_inplace_backward_holds_the_logits_of_a_product_once(platform, leading):  # noqa: F811
    def loss(hidden, weight, target):
        return tj.target_log_prob(hidden @ weight.T, target, inplace_backward=True).log_prob.sum()

    shapes = ((*leading, 32), "float32"), ((4096, 32), "float32"), (leading, "int32")
    # For the weight's gradient over two leading axes, XLA's CPU product makes a transposed copy.
    wanted = 0 if platform == "cpu" and len(leading) > 1 else (0, 1)
    assert memory_of(jax.grad(loss, wanted), *shapes).temp_size_in_bytes < 1.5 * 512 * 4096 * 4


def test_a_forward_derivative_at_a_bad_target_is_not_a_number(platform):  # noqa: F811
    derivative = jax.jit(jax.jacfwd(lambda x: tj.target_log_prob(x, 7).log_prob))
    if platform == "cpu":
        with pytest.raises(jax.errors.JaxRuntimeError, match="is 7"):
            derivative(jnp.zeros(3)).block_until_ready()
        return
    with contextlib.suppress(jax.errors.JaxRuntimeError):  # A later kernel may find the error.
        assert np.isnan(derivative(jnp.zeros(3))).all()
    with contextlib.suppress(IndexError):
        tensieve.synchronize()


@pytest.mark.parametrize("row", [[1, 2, np.finfo("float32").min], [3e38, 3e38, -3e38]])
@pytest.mark.parametrize("part", ["log_prob", "entropy", "stats"])
def test_the_derivatives_of_extreme_logits_agree(row, part):
    def score(x):
        return getattr(tj.target_log_prob(x, 1, temperature=0.7, entropy=True), part).sum()

    x = np.float32(row)
    reverse, forward, second = jax.jit(
        lambda x: (jax.grad(score)(x), jax.jacfwd(score)(x), jax.hessian(score)(x))
    )(x)
    assert np.isfinite(reverse).all()
    assert np.isfinite(second).all()
    assert_close(forward, reverse)


def test_a_plan_stands_in_for_the_index():
    x, index = normal((2, 4)), integers(-2, 4, (2, 3))

    def loss(x, index):
        rows = tj.index_select(x, index, 1, negative="skip")
        return jnp.sin(tj.index_add(x, index, rows, 1, alpha=2, negative="skip")).sum()

    both = jax.jit(jax.vmap(jax.value_and_grad(loss), (0, None)))
    plan, batch = tj.index_plan(index, 4, negative="skip"), np.stack([x, -x])
    assert_close(both(batch, plan), both(batch, index), 0)
    inside = jax.jit(lambda x, index: loss(x, tj.index_plan(index, 4, negative="skip")))
    assert_close(inside(x, index), jax.jit(loss)(x, index), 0)
    with pytest.raises(ValueError, match="size 4, but the axis has 2"):
        tj.index_select(x, plan)


def test_a_plan_is_refused_on_another_kind_of_device(platform):  # noqa: F811
    if platform == "cpu":
        pytest.skip("it takes two kinds of device")
    plan, cpu = tj.index_plan(np.int32([1, 0]), 2), jax.devices("cpu")[0]
    with pytest.raises(jax.errors.JaxRuntimeError, match="plan"):
        tj.index_select(*jax.device_put((np.ones(2), plan), cpu)).block_until_ready()


def test_logsumexp_takes_what_that_of_jax_does():
    x, where = normal((3, 4)), np.arange(4) != 2
    for options in [{}, {"axis": ()}, {"axis": [1, 0], "keepdims": True}, {"b": 2.0}]:
        assert_close(*(m.logsumexp(x, where=where, **options) for m in (tj, jax.nn)))
    assert tj.logsumexp(3.0) == 3


X, INDEX = np.zeros((2, 3), "float32"), np.int32([0, 1])


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, r"x \(2, 3\), mask \(2,\)", lambda: tj.masked_fill(X, INDEX, 0)),
        (ValueError, "size is -1", lambda: tj.masked_select_padded(X, True, -1)),
        (TypeError, "does not promote", lambda: tj.masked_scatter(INDEX, True, X)),
        (TypeError, "must hold integers", lambda: tj.index_select(X, X)),
        (TypeError, "x has type int4", lambda: tj.index_select(INDEX.astype(jnp.int4), 0)),
        (ValueError, r"axis is 2.*\[-2, 2\)", lambda: tj.index_select(X, INDEX, 2)),
        (ValueError, "negative is 'clip'", lambda: tj.index_select(X, INDEX, negative="clip")),
        (ValueError, r"source has shape \(2,\)", lambda: tj.index_add(X, INDEX, INDEX)),
        (TypeError, "alpha is 1j", lambda: tj.index_add(X, INDEX, X, alpha=1j)),
        (TypeError, "x has type complex64", lambda: tj.log_softmax(1j * X)),
        (ValueError, "both", lambda: tj.log_softmax(X, where=True, mask=False)),
        (ValueError, "rank is 33", lambda: tj.log_softmax(np.zeros((1,) * 33))),
        (ValueError, r"target has shape \(\)", lambda: tj.target_log_prob(X, 0)),
        (ValueError, "temperature is 0", lambda: tj.target_log_prob(X, INDEX, temperature=0)),
        (ValueError, "is -1", lambda: tj.target_log_prob(X, INDEX, temperature=np.float32(-1))),
    ],
)
def test_what_tracing_can_tell_is_refused_then(error, message, call):
    with pytest.raises(error, match=message):
        jax.eval_shape(call)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("index_select: .*7", lambda: tj.index_select(X, 7)),
        ("index_select: .*2147483647", lambda: tj.index_select(X, np.uint32(2**32 - 1))),
        ("index_select: ", lambda: jax.vmap(tj.index_select)(X, np.int32([3, 0]))),
        ("index_select: ", lambda: jax.vmap(tj.index_select)(X, np.int32([0, -4]))),
        ("index_add: .*-1", lambda: tj.index_add(X, -1, 1, negative="error")),
        ("masked_scatter: .*6", lambda: tj.masked_scatter(X, True, X[0])),
        ("target_log_prob: .*3", lambda: tj.target_log_prob(X, INDEX + 2)),
    ],
)
def test_a_bad_value_is_raised(platform, message, call):  # noqa: F811
    if platform == "cuda":
        jax.block_until_ready(call())
        call = lambda: tj.log_softmax(X)  # noqa: E731
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        jax.block_until_ready(call())
    assert tj.index_select(INDEX, 1) == 1


def test_a_late_error_cannot_pass_unseen(platform):  # noqa: F811
    if platform == "cpu":
        pytest.skip("the CPU finds no error late")
    script = """
        import jax, pytest, tensieve, tensieve.jax as tj
        assert jax.numpy.isnan(tj.index_select(jax.numpy.ones(3), 5))
        with pytest.raises(IndexError, match="5"):
            tensieve.synchronize()
        assert jax.numpy.isnan(tj.index_select(jax.numpy.ones(3), 6))
    """
    assert "an error was never raised: index_select" in run_script(script).stderr


def test_each_call_can_fail_for_itself(platform):  # noqa: F811
    if platform == "cpu":
        pytest.skip("it always does on the CPU")
    script = """
        import jax, pytest, tensieve.jax as tj
        with pytest.raises(jax.errors.JaxRuntimeError, match="index_select"):
            tj.index_select(jax.numpy.ones(3), 5).block_until_ready()
    """
    run_script(script, TENSIEVE_SYNC="1")


def test_the_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "jax_training.py"))
    lines = capsys.readouterr().out.splitlines()
    first, last = (float(line.split()[-1]) for line in (lines[0], lines[-2]))
    assert last < first / 2
    assert lines[-1] == "a second run gave the same bits: True"
