"""The reductions by index in tensieve.jax."""

import numpy as np
import pytest

from jax_cases import assert_close, jax, jnp, platform, tj  # noqa: F401
from reduction_cases import CASES, INDEX, SKIP, SOURCE, derivative_along, floats, plain

each_case = pytest.mark.parametrize("name", CASES)


@each_case
def test_values_and_derivatives_in_both_modes(name):
    def call(*inputs):
        return CASES[name][0](tj, tj.index_plan(INDEX, 4, **SKIP), SOURCE, *inputs)

    def loss(inputs):
        return jnp.sin(call(*inputs)).sum()

    def reverse(function):
        return lambda inputs: sum(map(jnp.vdot, jax.grad(function)(inputs), directions))

    def forward(function):
        return lambda inputs: jax.jvp(function, [inputs], [directions])[1]

    directions = floats(name, seed=9)
    derivatives = [reverse(loss), forward(loss), reverse(reverse(loss)), forward(reverse(loss))]
    with jax.enable_x64():
        out, *found = jax.jit(lambda x: [call(*x), *(each(x) for each in derivatives)])(
            floats(name)
        )
    assert_close(out, plain(name, *floats(name)), 1e-12)
    expected = [derivative_along(name, directions, order) for order in (1, 1, 2, 2)]
    assert list(map(float, found)) == pytest.approx(expected, 1e-5, 1e-5)


@pytest.mark.parametrize("name", ["sum-gathered-(7,)", "min", "dot", "softmax"])
@pytest.mark.parametrize("planned", [False, True])
def test_vmap_over_the_first_tensor_and_over_an_index(name, planned):
    x, *others = (each.astype("float32") for each in floats(name))

    def loss(x, index):
        groups = tj.index_plan(index, 4, **SKIP) if planned else index
        return jnp.sin(CASES[name][0](tj, groups, SOURCE, x, *others)).sum()

    step = jax.jit(jax.value_and_grad(loss))
    examples = [(x, INDEX), (2 * x, INDEX[::-1])]
    expected = jax.tree.map(lambda *parts: jnp.stack(parts), *(step(*each) for each in examples))
    assert_close(jax.vmap(step)(*map(np.stack, zip(*examples, strict=True))), expected)


@pytest.mark.parametrize("reduce", ["max", "logsumexp"])
def test_a_skipped_term_with_an_infinite_weight_has_no_curvature(reduce):
    def hessian(last):
        weight = jnp.array([1, 2, last])
        return jax.hessian(
            lambda x: tj.aggregate(x, [0, 0, -1], 1, reduce, weight=weight, **SKIP).sum() ** 2
        )(jnp.arange(3.0))

    np.testing.assert_array_equal(hessian(np.inf), hessian(1.0))


@pytest.mark.parametrize(
    "call",
    [
        lambda x, index: tj.aggregate(x, index, 2),
        lambda x, index: tj.aggregate(x, [0, 1], 2, source_index=index),
        lambda x, index: tj.index_select(x, index),
        lambda x, index: tj.index_plan(index, 2),
        lambda x, index: tj.target_log_prob(x, index),
    ],
)
def test_a_numpy_index_does_not_lose_its_high_bits(call):
    with pytest.raises(ValueError, match="do not fit int32"):
        call(jnp.ones((2, 2)), np.array([0, 2**32]))


def test_a_plan_from_offsets_and_the_positions():
    plan = tj.index_plan_from_offsets([0, 2, 2, 3], 3)
    values, positions = tj.aggregate(
        np.float32([1, 3, 2]), plan, reduce="max", return_positions=True
    )
    assert (values.tolist(), positions.tolist()) == ([3, 0, 2], [1, -1, 2])
    assert positions.dtype == jnp.int32
