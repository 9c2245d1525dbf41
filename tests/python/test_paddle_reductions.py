"""The reductions by index in tensieve.paddle."""

import numpy as np
import pytest

from paddle_cases import paddle, tp
from reduction_cases import CASES, INDEX, SKIP, SOURCE, derivative_along, floats, plain


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("planned", [False, True])
def test_values_and_two_derivatives(name, planned):
    index, source = paddle.to_tensor(INDEX), paddle.to_tensor(SOURCE)
    if planned:
        index, source = tp.index_plan(index, 4, **SKIP), tp.index_plan(source, 5, **SKIP)
    inputs = [paddle.to_tensor(each, stop_gradient=False) for each in floats(name)]
    out, directions = CASES[name][0](tp, index, source, *inputs), floats(name, seed=9)
    np.testing.assert_array_equal(out.numpy(), plain(name, *floats(name)))
    found = out.sin().sum()
    for order in (1, 2):
        pairs = zip(paddle.grad(found, inputs, create_graph=True), directions, strict=True)
        found = sum((grad * paddle.to_tensor(direction)).sum() for grad, direction in pairs)
        assert found.item() == pytest.approx(derivative_along(name, directions, order), 1e-5, 1e-5)


def test_a_plan_from_offsets_and_the_positions():
    x = paddle.to_tensor([1.0, 3, 2], stop_gradient=False)
    plan = tp.index_plan_from_offsets(paddle.to_tensor([0, 2, 2, 3]), 3)
    values, positions = tp.aggregate(x, plan, reduce="max", return_positions=True)
    values.sum().backward()
    assert (values.tolist(), positions.tolist(), x.grad.tolist()) == (
        [3, 0, 2],
        [1, -1, 2],
        [0, 1, 1],
    )
