import numpy as np
import pytest

import tensieve
from catalogue import masks
from catalogue.bounds import nearest
from kinds import ADDED, MOVED, random_bits, sample

MASK = sample((4, 1, 9), "bool")


@pytest.mark.parametrize("dtype", MOVED)
def test_moving_keeps_every_bit(kind, dtype):
    x, other = random_bits((5, 9), dtype), random_bits((4, 5, 9), dtype, seed=1)
    arguments = kind.put(x), kind.put(MASK)
    kind.check(tensieve.masked_fill(*arguments, kind.put(other)), np.where(MASK, other, x))
    kind.check(tensieve.masked_select(*arguments), masks.masked_select(x, MASK))
    scattered = tensieve.masked_scatter(*arguments, kind.put(other.T))
    kind.check(scattered, masks.masked_scatter(x, MASK, other.T))


@pytest.mark.parametrize("dtype", ADDED)
def test_gradients(kind, dtype):
    grad, mask = sample((4, 5, 9), dtype), kind.put(MASK)
    x_grad, value_grad = map(nearest, masks.masked_fill_grad(grad, MASK, (5, 9), (4, 1, 1)))
    selected = masks.masked_select(grad, MASK)

    found = tensieve.masked_fill_grad(kind.put(grad), mask, (5, 9), (4, 1, 1))
    kind.check(found[0], x_grad)
    kind.check(found[1], value_grad)
    found = tensieve.masked_scatter_grad(kind.put(grad), mask, (5, 9), (20, 10))
    kind.check(found[0], x_grad)
    kind.check(found[1], masks.pad_to(selected, 200).reshape(20, 10))
    found = tensieve.masked_select_grad(kind.put(selected), mask, (5, 9))
    kind.check(found, nearest(masks.masked_select_grad(selected, MASK, (5, 9))))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_any_non_zero_byte_is_true(kind, dtype):
    x, mask = kind.put([1, 2, 3, 4], "int32"), kind.put(np.array([0, 2, -128, -1]).astype(dtype))
    kind.check(tensieve.masked_fill(x, mask, 0), [1, 0, 0, 0])
    kind.check(tensieve.masked_select(x, mask), [2, 3, 4])


def test_a_bad_mask(kind):
    for operation in (tensieve.masked_select, lambda x, mask: tensieve.masked_fill(x, mask, 0)):
        with pytest.raises(TypeError, match=r"^masked_(select|fill): mask.*int32"):
            operation(kind.full(3, 1), kind.full(3, 1, "int32"))
        with pytest.raises(ValueError, match=r"^masked_(select|fill): .*mask"):
            operation(kind.full(3, 1), kind.full(4, 1, "bool"))


def test_fill_selects_and_never_multiplies(kind):
    mask = kind.put(np.broadcast_to([False, False, True], (2, 2, 1, 3)))
    filled = tensieve.masked_fill(kind.full((2, 2, 3, 3), 1), mask, -np.inf)
    kind.check(filled, np.broadcast_to(np.float32([1, 1, -np.inf]), (2, 2, 3, 3)))
    grad = kind.put([1, np.nan], "float32")
    kind.check(tensieve.masked_fill_grad(grad, kind.put([False, True]), ())[0], 1)


def test_fill_into_reversed_rows(kind):
    if hasattr(kind, "torch"):
        pytest.skip("PyTorch has no negative strides")
    buffer = kind.full((12, 6), 9, "float64")
    x, mask = kind.full((10, 6), 0, "float64"), kind.full((10, 6), 1, "bool")
    tensieve.masked_fill(x, mask, 1, out=buffer[10:0:-1])
    kind.check(buffer, [[9] * 6] + [[1] * 6] * 10 + [[9] * 6])


def test_fill_of_an_expanded_tensor(kind):
    x = kind.put(np.broadcast_to([[0], [1]], (2, 4)))
    mask = kind.put(np.arange(8).reshape(2, 4) == 1)
    kind.check(tensieve.masked_fill(x, mask, 3), [[0, 3, 0, 0], [1, 1, 1, 1]])
    with pytest.raises(ValueError, match="overlap"):
        tensieve.masked_fill(x, mask, 3, out=x)
    kind.check(tensieve.masked_fill(x[:, 1:2], mask[:, 1:2], 3, out=x[:, 1:2]), [[3], [1]])


def test_fill_of_nothing(kind):
    mask = kind.full((2, 0, 3), 1, "bool")
    filled = tensieve.masked_fill(kind.full((2, 1, 3), 1), mask, kind.full((), 5))
    kind.check(filled, np.zeros((2, 0, 3), "float32"))
    out = kind.full((2, 1, 3), np.nan), kind.full((), np.nan)
    tensieve.masked_fill_grad(filled, mask, (2, 1, 3), (), out=out)
    kind.check(out[0], np.zeros((2, 1, 3), "float32"))
    kind.check(out[1], 0)


@pytest.mark.parametrize("gradient", [tensieve.masked_fill_grad, tensieve.masked_scatter_grad])
def test_a_gradient_that_is_not_asked_for_is_none(kind, gradient):
    grad, mask = kind.put([1, 2], "float32"), kind.put([True, False])
    assert gradient(grad, mask) == (None, None)
    x_grad, nothing = gradient(grad, mask, (2,))
    assert nothing is None
    kind.check(x_grad, [0, 2])
    for arguments in ({}, {"out": (None, kind.full(1, 9))}):
        nothing, other = gradient(grad, mask, None, None if arguments else (1,), **arguments)
        assert nothing is None
        kind.check(other, [1])


def test_outputs_must_not_overlap_each_other(kind):
    out = kind.full(2, 9)
    with pytest.raises(ValueError, match="overlap"):
        tensieve.masked_fill_grad(kind.full(2, 1), kind.put([True, False]), 2, 2, out=(out, out))
    kind.check(out, [9, 9])


def test_in_place(kind):
    x, mask = kind.put([1, 2, 3], "float32"), kind.put([True, False, True])
    kind.check(tensieve.masked_fill(x, mask, 7, out=x), [7, 2, 7])
    kind.check(tensieve.masked_scatter(x, mask, kind.put([4, 5], "float32"), out=x), [4, 2, 5])
    kind.check(tensieve.masked_fill_grad(x, mask, 3, (), out=(x, None))[1], 9)
    kind.check(x, [0, 2, 0])


def test_selection_is_in_logical_order(kind):
    x = kind.put(np.arange(6, dtype="float32").reshape(2, 3).T)
    kind.check(tensieve.masked_select(x, kind.put([True, True])), [0, 3, 1, 4, 2, 5])


def test_selection_from_a_broadcast_of_over_2_to_the_31(kind):
    column = np.arange(2**20, dtype="int32")
    mask = np.arange(2049)[None] == 2048
    kind.check(tensieve.masked_select(kind.put(column[:, None]), kind.put(mask)), column)


@pytest.mark.parametrize("shape", [(), (0,), (3,)])
@pytest.mark.parametrize("truth", [False, True])
def test_selection_of_all_or_nothing(kind, shape, truth):
    x = sample(shape)
    selected = tensieve.masked_select(kind.put(x), kind.full(shape, truth, "bool"))
    kind.check(selected, x.ravel()[: x.size * truth])


@pytest.mark.parametrize("size", [0, 2, 3, 5])
def test_padded_selection(kind, size):
    x, mask = kind.put([1, 2, 3, 4], "int16"), kind.put([True, True, False, True])
    for options in ({}, {"fill_value": -7}):
        values, count = tensieve.masked_select_padded(x, mask, size, **options)
        kind.check(values, masks.pad_to(np.int16([1, 2, 4]), size, **options))
        kind.check(count, np.int64(3))
    grad = tensieve.masked_select_grad(values, mask, (4,), padded=True)
    kind.check(grad, {0: [0, 0, 0, 0], 2: [1, 2, 0, 0]}.get(size, [1, 2, 0, 4]))


def test_a_negative_size(kind):
    with pytest.raises(ValueError, match="size is -1"):
        tensieve.masked_select_padded(kind.full(1, 0), kind.put([True]), -1)


@pytest.mark.parametrize("length", [1, 3])
def test_a_length_that_is_not_the_count(kind, length):
    mask = kind.put([True, False, True])
    with kind.raises_late(ValueError, match="masked_select_grad"):
        tensieve.masked_select_grad(kind.full(length, 1), mask, (3,))
    with kind.raises_late(ValueError, match="masked_select"):
        tensieve.masked_select(kind.full(3, 1), mask, out=kind.full(length, 0))


def test_the_gradient_of_selecting_nothing_is_zero(kind):
    out = kind.full(4, np.nan)
    tensieve.masked_select_grad(kind.full(0, 1), kind.full(4, 0, "bool"), (4,), out=out)
    kind.check(out, [0, 0, 0, 0])


def test_a_source_that_is_too_short(kind):
    mask = kind.put([[True], [True], [False], [True]])
    with kind.raises_late(ValueError, match=r"24.*16|16.*24"):
        tensieve.masked_scatter(kind.full((4, 8), 0), mask, kind.full((2, 8), 1))


def test_scatter_gradient(kind):
    grad, mask = kind.put([1, 2, 3, 4], "float32"), kind.put([True, True, False, True])
    x_grad, source_grad = tensieve.masked_scatter_grad(grad, mask, (4,), (4,))
    kind.check(x_grad, [0, 0, 3, 0])
    kind.check(source_grad, [1, 2, 4, 0])
