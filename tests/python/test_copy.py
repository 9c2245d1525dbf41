import numpy as np
import pytest

import tensieve
from catalogue import copies
from catalogue.bounds import nearest
from kinds import ADDED, MOVED, random_bits, sample


@pytest.mark.parametrize("dtype", MOVED)
def test_moving_keeps_every_bit(kind, dtype):
    x = random_bits((5, 7), dtype)
    kind.check(tensieve.contiguous(kind.put(x.T)), x.T)
    kind.check(tensieve.expand(kind.put(x), (2, -1, 7)), np.broadcast_to(x, (2, 5, 7)))
    kind.check(tensieve.copy(kind.put(x[::-1]), out=kind.put(np.zeros_like(x))), x[::-1])


def test_contiguous_is_always_a_new_row_major_copy(kind):
    for values in (sample((3, 4)), sample((3, 4)).T):
        x = kind.put(values)
        result = tensieve.contiguous(x)
        assert kind.get(result).flags.c_contiguous
        tensieve.fill(result, 9)
        kind.check(x, values)


def test_copy_into_a_column(kind):
    out = kind.full((4, 8), 0)
    tensieve.copy(kind.put([[1], [2], [3], [4]], "float32"), out=out[:, :1])
    kind.check(out, [[row] + [0] * 7 for row in (1, 2, 3, 4)])


def test_copy_broadcasts(kind):
    kind.check(tensieve.copy(kind.put([1, 2], "float32"), out=kind.full((3, 2), 0)), [[1, 2]] * 3)


def test_overlapping_copy_reads_first(kind):
    steps = np.arange(10, dtype="float32")[:, None]
    x = kind.put(np.broadcast_to(steps, (512, 10, 140)).copy())
    tensieve.copy(x[:, :9], out=x[:, 1:])
    kind.check(x, np.broadcast_to(np.maximum(steps - 1, 0), (512, 10, 140)))


def test_copy_neither_casts_nor_shrinks(kind):
    out = kind.full(3, 9)
    with pytest.raises(TypeError, match="float64"):
        tensieve.copy(kind.full(3, 1, "float64"), out=out)
    with pytest.raises(ValueError, match="copy"):
        tensieve.copy(kind.full(4, 1), out=out)
    kind.check(out, [9, 9, 9])


@pytest.mark.parametrize("dtype", MOVED)
def test_fill_writes_only_the_view(kind, dtype):
    out, expected = kind.full((4, 6), 0, dtype), np.zeros((4, 6), dtype)
    tensieve.fill(out[1:3, ::2], 1)
    expected[1:3, ::2] = 1
    kind.check(out, expected)


def test_only_fill_takes_an_output_that_overlaps_itself(kind):
    out = kind.put(np.broadcast_to(np.float32(0), (3, 2)))
    kind.check(tensieve.fill(out, 5), [[5, 5]] * 3)
    with pytest.raises(ValueError, match="overlap"):
        tensieve.copy(kind.full((3, 2), 1), out=out)


def test_fill_takes_a_0d_tensor_for_sliding_windows(kind):
    windows = np.lib.stride_tricks.sliding_window_view(np.zeros(6, np.float32), 3)
    kind.check(tensieve.fill(kind.put(windows), kind.full((), 5)), [[5, 5, 5]] * 4)


@pytest.mark.parametrize("shape", [(3, 3), (-1, 3, 2), (2,), (3, -2)])
def test_expand_refuses_a_shape(kind, shape):
    with pytest.raises(ValueError, match="expand"):
        tensieve.expand(kind.full((3, 2), 1), shape)


@pytest.mark.parametrize("dtype", ADDED)
def test_expand_grad(kind, dtype):
    grad = sample((3, 4, 5), dtype)
    for shape in [(), (5,), (4, 1), (3, 1, 5), (3, 4, 5)]:
        expected = nearest(copies.expand_grad(grad, shape))
        kind.check(tensieve.expand_grad(kind.put(grad), shape), expected)


def test_expand_grad_of_nothing_is_zero(kind):
    out = kind.full((3, 1), np.nan)
    kind.check(tensieve.expand_grad(kind.full((3, 0), 1), (3, 1), out=out), [[0]] * 3)


def test_expand_grad_adds_float16_in_float32(kind):
    kind.check(tensieve.expand_grad(kind.full(4096, 1, "float16"), 1), [4096])


def test_the_highest_rank(kind):
    x = sample((2, 3) + (1,) * 23)
    kind.check(tensieve.contiguous(kind.put(x.T)), x.T)
    assert len(tensieve.expand(kind.put(x), (1,) * 7 + x.shape).shape) == 32
    with pytest.raises(ValueError, match="rank is 33"):
        tensieve.expand(kind.put(x), (1,) * 8 + x.shape)
