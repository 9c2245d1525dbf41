"""How tensieve.paddle records a call: hooks, leaks, threads, and the casts of numbers."""

import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensieve
from paddle_cases import INDEX, MASK, amp, assert_close, leaves, paddle, tp

ROWS = paddle.to_tensor([2, 0, 2])
WARMTH = paddle.to_tensor([0.5, 1, 2])

# Each takes two (3, 4) tables.
USUAL = {
    "fill a number": lambda x, v: tp.masked_fill(x, MASK, 0.1),
    "fill a tensor": lambda x, v: tp.masked_fill(x, MASK, v),
    "select": lambda x, v: tp.masked_select(x, MASK),
    "gather": lambda x, v: tp.index_select(x, INDEX, -1),
    "add": lambda x, v: tp.index_add(x, ROWS, 0, v, 0.5),
    "add to itself": lambda x, v: tp.index_add(x, ROWS, 0, x),
    "expand": lambda x, v: tp.expand(x, (2, -1, 4)),
    "log_softmax": lambda x, v: tp.log_softmax(x, 0),
    "softmax": lambda x, v: tp.softmax(x, mask=MASK),
    "logsumexp": lambda x, v: tp.logsumexp(x, 1, True),
    "scatter": lambda x, v: tp.masked_scatter(x, MASK, v),
    "log_prob": lambda x, v: tp.target_log_prob(x, ROWS, ignore_index=0).log_prob,
    "entropy": lambda x, v: tp.target_log_prob(
        x, ROWS, mask=MASK, temperature=WARMTH, entropy=True
    )[1],
}
NARROW = {
    "round a number": lambda x, v: tp.masked_fill(x.astype("float16"), MASK, 0.1).astype("float32"),
    "widen": lambda x, v: tp.log_softmax(x.astype("bfloat16"), 0, "float32"),
}
each_usual_call = pytest.mark.parametrize("call", USUAL.values(), ids=USUAL)


def tables():
    return leaves([(3, 4), (3, 4)], "float32")


def outcome(call, inputs):
    out = call(*inputs)
    grads = paddle.grad(out.sin().sum(), inputs, allow_unused=True)
    return [out, *(each for each in grads if each is not None)]


@pytest.mark.parametrize("name", USUAL | NARROW)
@pytest.mark.parametrize("grad", [False, True])
def test_a_call_on_a_parameter_is_recorded_only_with_gradients_on(name, grad):
    inputs = [paddle.create_parameter([3, 4], "float32"), tables()[1]]
    with paddle.set_grad_enabled(grad):
        assert (USUAL | NARROW)[name](*inputs).stop_gradient != grad


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int64"])
@pytest.mark.parametrize("value", [True, 3, 2**53 + 2**29 + 1, 1 + 2**-11 + 2**-30, 1e-42, -1e18])
def test_a_number_gets_paddles_bits(dtype, value):
    x = paddle.zeros([3, 4], dtype)
    ours, theirs = (module.masked_fill(x, MASK, value).numpy() for module in (tp, paddle))
    assert ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_number_is_rounded_to_sixteen_bits_as_in_paddle(dtype):
    near_ties = [1 + 2**-8 + 2**-30, 2**30 + 2**22 + 1, 2**-25 + 2**-60, 65520 - 2**-20]
    edges = [-0.0, -np.inf, -1e9, 65504, 3.39e38, 3.4e38, 1e300, 2**-133, np.nan]
    edges += [2**60 + 2**52 + 2**36 + 1]
    x = paddle.zeros([3, 4], dtype).requires_grad_()
    for value in near_ties + edges:
        ours, theirs = (module.masked_fill(x, MASK, value) for module in (tp, paddle))
        assert ours.numpy().tobytes() == theirs.numpy().tobytes(), value
        (grad,) = paddle.grad(ours, x, paddle.ones_like(ours))
        assert grad.astype("bool").tolist() == (~MASK).expand_as(x).tolist()


@pytest.mark.parametrize("mask_type", ["bool", "int32"])
@pytest.mark.parametrize("number", [float, complex, np.float64, np.float32])
def test_a_number_too_small_for_float16_is_zero(number, mask_type):
    """Paddle's cast gives 1.85e-6 for 1e-25."""
    x, mask = paddle.ones([1], "float16"), paddle.ones([1], mask_type)
    for value in [sign * 1.3 * 2.0**power for sign in (1, -1) for power in range(-95, -20)]:
        found = tp.masked_fill(x, mask, number(value)).numpy()
        assert found.tobytes() == np.float16(value).tobytes(), value


@pytest.mark.parametrize("wanted", ["float32", paddle.float32])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_log_softmax_to_float32_by_any_name(dtype, wanted):
    def run(name):
        (x,) = leaves([(3, 4)], dtype)
        y = tp.log_softmax(x, 0, name)
        return [y, *paddle.grad(y[0].sum(), x)]

    found = run(wanted)
    assert [each.dtype for each in found] == [paddle.float32, getattr(paddle, dtype)]
    assert_close(found, run(np.float32), 0)


def test_each_thread_has_its_own_amp():
    (x,) = leaves([(3, 4)], "bfloat16")

    def result_type():
        return tp.log_softmax(x).dtype

    with ThreadPoolExecutor(1) as pool:
        with amp("O1"):
            assert pool.submit(result_type).result() == paddle.bfloat16
        assert pool.submit(amp("O1")(result_type)).result() == paddle.float32


def test_amp_casts_a_second_source():
    x, value = leaves([(3, 4)], "float32")[0], leaves([(3, 4)], "bfloat16")[0]
    with amp("O1"):
        found = tp.index_add(x, ROWS, 0, value)
    assert_close([found], [tp.index_add(x, ROWS, 0, value.astype("float32"))], 0)


@each_usual_call
def test_a_gradient_that_never_arrives_is_an_error(call):
    """On the result of one of Paddle's own operators it is a crash."""

    class Drop(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, dropped):
            return dropped.sum()

        @staticmethod
        def backward(ctx, grad):
            return None

    x, value = tables()
    with pytest.raises(OSError, match="gave None for the gradient"):
        Drop.apply(call(x.sin(), value)).backward()


@pytest.mark.parametrize("dtype", ["complex64", "float32"])
@pytest.mark.parametrize("count", [0, 2])
def test_a_complex_or_empty_tensor_is_recorded(dtype, count):
    x = paddle.ones([count, 2], dtype).requires_grad_()
    out = tp.index_select(x, paddle.to_tensor([1, 1]), 1)
    (grad,) = paddle.grad(out, x, paddle.ones_like(out))
    assert grad.tolist() == [[0, 2]] * count
    with pytest.raises(RuntimeError, match="recording a gradient"):
        tensieve.contiguous(x)


CAST = {"a mask of floats": lambda x, v: tp.masked_fill(x, MASK.astype("float32"), v)}


@pytest.mark.parametrize("name", USUAL | NARROW | CAST)
def test_nothing_is_leaked(name):
    call, inputs = (USUAL | NARROW | CAST)[name], tables()

    def run(count):
        for _ in range(count):
            call(*inputs)
            call(*inputs).sum().backward()
        sys._clear_type_cache()  # Paddle fills it with new strings.

    run(50)
    held = (*inputs, MASK, INDEX, ROWS, WARMTH)
    references, blocks = [sys.getrefcount(each) for each in held], sys.getallocatedblocks()
    run(300)
    assert sys.getallocatedblocks() - blocks < 150
    assert [sys.getrefcount(each) for each in held] == references


@pytest.mark.parametrize("name", ["log_softmax", "gather", "entropy"])
def test_what_a_hook_has_packed_is_let_go(name):
    given = []

    def pack(tensor):
        given.append(weakref.ref(tensor))
        return tensor.clone()

    x, value = tables()
    held = (x, MASK, INDEX, ROWS, WARMTH)
    references = [sys.getrefcount(each) for each in held]
    with paddle.autograd.saved_tensors_hooks(pack, lambda t: t):
        outs = [USUAL[name](x, value) for _ in range(20)]
    assert [sys.getrefcount(each) for each in held] == references
    assert all(each() is None or any(each() is one for one in held) for each in given)
    assert_close(outcome(lambda *_: outs[0], [x, value]), outcome(USUAL[name], [x, value]), 0)


def test_a_change_is_noticed_behind_a_hook():
    index = INDEX.clone()
    with paddle.autograd.saved_tensors_hooks(paddle.Tensor.detach, lambda t: t):
        out = tp.index_select(tables()[0], index)
    tensieve.fill(index, 0)
    with pytest.raises(OSError, match="modified in place"):
        out.sum().backward()


def test_a_hook_that_fails_or_calls_the_library():
    def refuse(_):
        raise ValueError("no room")

    x, value = tables()
    hooks = paddle.autograd.saved_tensors_hooks
    with hooks(refuse, refuse), pytest.raises(OSError, match="no room"):
        tp.log_softmax(x)
    with hooks(lambda t: tp.expand(t, t.shape), lambda t: t):
        out = USUAL["entropy"](x, value)
    assert_close(outcome(lambda *_: out, [x, value]), outcome(USUAL["entropy"], [x, value]), 0)


@pytest.mark.parametrize("name", USUAL)
def test_a_hook_replaces_the_gradient_of_a_result(name):
    def doubled(*inputs):
        out = USUAL[name](*inputs)
        out.register_hook(lambda grad: grad * 2)
        return out

    _, *grads = outcome(USUAL[name], tables())
    _, *hooked = outcome(doubled, tables())
    assert_close(hooked, [2 * each for each in grads], 0)


def test_hooks_chain_as_on_an_operator_of_paddle():
    def run(module):
        def scale_by_a_pass_of_its_own(grad):
            with paddle.enable_grad():
                other = paddle.ones([1]).requires_grad_()
                module.expand(other, [5]).sum().backward()
            return grad * other.grad

        x, seen = paddle.ones([2]).requires_grad_(), []
        first = module.expand(x, [2, 2])
        second = module.expand(first, [3, 2, 2])
        total = second + paddle.assign(second)
        total.register_hook(lambda grad: grad * 7)
        second.register_hook(lambda grad: grad + 1)
        second.register_hook(scale_by_a_pass_of_its_own)
        second.register_hook(lambda grad: seen.append(grad.tolist()))
        second.register_hook(lambda grad: grad * 0).remove()
        first.register_hook(lambda grad: grad)
        x.register_hook(lambda grad: grad + 1)
        total.sum().backward()
        return x.grad.tolist(), seen

    assert run(tp) == run(paddle)


def rebound_to(change):
    def hook(grad):
        grad.data = change(grad)
        return grad

    return hook


@pytest.mark.parametrize("change", [lambda grad: grad * 2, lambda grad: grad.T])
@pytest.mark.parametrize("earlier", [lambda _: None, lambda grad: grad * 5])
def test_a_hook_returns_its_argument_with_other_data(earlier, change):
    def run(module):
        x = paddle.ones([2]).requires_grad_()
        out = module.expand(x, [2, 2])
        out.register_hook(earlier)
        out.register_hook(rebound_to(change))
        (out * paddle.to_tensor([[1.0, 2], [3, 4]])).sum().backward()
        return x.grad.tolist()

    assert run(tp) == run(paddle)


def test_a_pass_that_stops_at_a_result_does_not_hoard_later_gradients():
    def doubled(grad):
        returned.append(weakref.ref(twice := grad * 2))
        return twice

    x, returned = paddle.ones([2]).requires_grad_(), []
    out = tp.expand(x, [2, 2])
    paddle.grad(out.sum(), [out])
    for _ in range(5):
        other = x * 3
        other.register_hook(doubled)
        other.sum().backward()
    assert [each() for each in returned[:-1]] == [None] * 4
    assert paddle.grad(tp.expand(x, [3, 2]).sum(), [x])[0].tolist() == [3, 3]


@pytest.mark.parametrize("hook", [lambda grad: grad * 2, rebound_to(lambda grad: grad * 2)])
def test_a_hook_on_one_of_several_results(hook):
    hooked, scaled = tables()[0], tables()[0]
    log_prob, entropy, _ = tp.target_log_prob(hooked, ROWS, entropy=True)
    entropy.register_hook(hook)
    (log_prob + entropy).sum().backward()
    log_prob, entropy, _ = tp.target_log_prob(scaled, ROWS, entropy=True)
    (log_prob + 2 * entropy).sum().backward()
    assert_close([hooked.grad], [scaled.grad], 0)


def test_a_second_derivative_is_refused_where_a_hook_has_cut_the_graph():
    x = tables()[0]
    with paddle.autograd.saved_tensors_hooks(lambda each: each.numpy(), paddle.to_tensor):
        out = tp.logsumexp(x * 1)
    with pytest.raises(OSError, match="under saved-tensor hooks"):
        paddle.grad(out, x, create_graph=True)


def test_the_input_of_a_softmax_is_not_kept():
    x = np.zeros((3, 4), "float32")
    alive, leaf = weakref.ref(x), paddle.from_dlpack(x).requires_grad_()
    out = tp.softmax(leaf)
    del x, leaf
    assert alive() is None
    out.sum().backward()


@pytest.mark.parametrize("after", [lambda out: out, paddle.assign])
def test_registering_a_hook_keeps_no_graph_alive(after):
    index = INDEX.clone()
    saved = weakref.ref(index)
    after(tp.index_select(tables()[0], index, -1)).register_hook(print)
    del index
    assert saved() is None


def test_threads_record_their_own_calls():
    """Paddle's own backward pass crashes if several threads run it at once."""

    def record(copies):
        x = paddle.ones([1 << 15]).requires_grad_()  # long enough to release the GIL
        return copies, x, tp.expand(x, [copies, -1])

    with ThreadPoolExecutor(4) as pool:
        records = list(pool.map(record, [1, 2, 3, 4] * 10))
    for copies, x, out in records:
        np.testing.assert_array_equal(paddle.grad(out.sum(), x)[0].numpy(), copies)
