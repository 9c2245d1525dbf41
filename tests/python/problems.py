"""A random problem for each operation: its arguments as NumPy arrays, and what must come out."""

from math import prod
from typing import NamedTuple

import ml_dtypes
import numpy as np

import bounds
import model
from kinds import ADDED, FLOATS, MOVED, random_bits

EXTENTS = [0, *[1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 16, 17, 33, 64, 129] * 2]
ROW_FORMS = ["normal", "peaked", "flat", "shifted", "mostly -inf"]


class Problem(NamedTuple):
    arguments: dict
    results: list  # Each an array to match bit for bit, a Near, or None.


class Plan(NamedTuple):
    """An argument that index_plan makes from these."""

    index: np.ndarray
    size: int
    negative: str


class Draw:
    """The random choices of one problem."""

    def __init__(self, seed, types=MOVED):
        self.random, self.types = np.random.default_rng(seed), types

    def pick(self, *choices):
        return choices[self.below(len(choices))]

    def below(self, end):
        return int(self.random.integers(end))

    def one_in(self, count):
        return self.below(count) == 0

    def dtype(self, among):
        return np.dtype(self.pick(*(name for name in among if name in self.types)))

    def shape(self, least_rank=0):
        if self.one_in(8):  # One long axis.
            shape = self.pick([], [self.pick(1, 2, 3)], [2, 2])
            shape.insert(self.below(len(shape) + 1), 1 + self.below(3000))
            return tuple(shape)
        shape = [self.pick(*EXTENTS) for _ in range(least_rank + self.below(6 - least_rank))]
        while prod(extent or 1 for extent in shape) > 5000:
            shape[self.below(len(shape))] = self.pick(1, 2, 3)
        return tuple(shape)

    def part_of(self, shape):
        """A shape that broadcasts to `shape`."""
        if self.one_in(2):
            return shape
        return tuple(self.pick(n, n, 1) for n in shape[self.below(len(shape) + 1) :])

    def axis(self, shape):
        return self.below(2 * len(shape)) - len(shape)

    def expanded(self, shape, make):
        """`make(shape)`, but now and then repeated along some axes, with stride 0."""
        return np.broadcast_to(make(self.part_of(shape) if self.one_in(4) else shape), shape)

    def bits(self, shape, dtype):
        return self.expanded(shape, lambda part: random_bits(part, dtype, self.random))

    def numbers(self, shape, dtype):
        """Finite, and of sizes so unlike that the order of additions shows."""
        if dtype.kind in "biu":
            return self.bits(shape, dtype)

        def make(part):
            parts = self.random.normal(size=(2, *part)) * 4.0 ** self.random.integers(-3, 2, part)
            return np.asarray(parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0], dtype)

        return self.expanded(shape, make)

    def mask(self, shape):
        density, dtype = self.pick(0, 0.03, 0.5, 0.5, 0.97, 1), self.pick("bool", "int8", "uint8")

        def make(part):
            codes = self.random.integers(1, 256, part) * (self.random.random(part) < density)
            return np.asarray(codes).astype(dtype)

        return self.expanded(shape, make)

    def scalar(self, dtype):
        """A Python number, and what it converts to."""
        if dtype.kind in "biu":
            stored = random_bits((), dtype, self.random)
            return stored.item(), stored
        number = self.pick(0, -3, 0.1, -0.0, float(ml_dtypes.finfo(dtype).min))
        number = complex(number, 0.7) if dtype.kind == "c" and self.one_in(2) else number
        return number, np.asarray(number).astype(dtype)

    def rows(self, shape, dtype, axis=-1, form=None):
        form = form or self.pick(*ROW_FORMS)
        x = np.asarray(self.random.normal(size=shape))
        lucky = np.asarray(self.random.random(shape))
        lucky = lucky == lucky.max(axis, keepdims=True, initial=0)
        return {
            "normal": x * self.pick(1, 5, 40),
            "peaked": x / 8 + lucky * self.pick(8, 14, 17, 37),
            "flat": np.full(shape, self.random.normal()),
            "shifted": x + self.pick(-1, 1) * self.pick(100, 30_000),
            "mostly -inf": np.where(lucky | (x > 2), x, -np.inf),
        }[form].astype(dtype)


# Copies


def copy(draw):
    shape = draw.shape()
    source = draw.bits(draw.part_of(shape), draw.dtype(MOVED))
    return Problem({"source": source}, [np.broadcast_to(source, shape)])


def fill(draw):
    value, stored = draw.scalar(draw.dtype(MOVED))
    return Problem({"value": draw.pick(value, stored)}, [np.broadcast_to(stored, draw.shape())])


def contiguous(draw):
    x = draw.bits(draw.shape(), draw.dtype(MOVED))
    return Problem({"x": x}, [x])


def expand(draw):
    (x,), (out,) = (problem := copy(draw)).arguments.values(), problem.results
    kept = (None,) * (out.ndim - x.ndim) + x.shape
    shape = [draw.pick(n, -1) if n == own else n for n, own in zip(out.shape, kept, strict=True)]
    return Problem({"x": x, "shape": shape}, [out])


def expand_grad(draw):
    grad = draw.numbers(draw.shape(), draw.dtype(ADDED))
    x_shape = draw.part_of(grad.shape)
    return Problem({"out_grad": grad, "x_shape": x_shape}, [bounds.sum_to(grad, x_shape)])


# Masks


def masked(draw):
    """The arguments `x` and `mask`, and the shape that they broadcast to."""
    shape = draw.shape()
    x, mask = draw.bits(draw.part_of(shape), draw.dtype(MOVED)), draw.mask(draw.part_of(shape))
    return x, mask, np.broadcast_shapes(x.shape, mask.shape)


def masked_fill(draw):
    x, mask, shape = masked(draw)
    tensor = draw.bits(draw.part_of(shape), x.dtype)
    value, stored = draw.pick(draw.scalar(x.dtype), (tensor, tensor))
    return Problem({"x": x, "mask": mask, "value": value}, [np.where(mask, stored, x)])


def masked_gradient(draw):
    """The first arguments of a masked gradient, and a list of the gradient of `x`."""
    grad = draw.numbers(draw.shape(), draw.dtype(ADDED))
    mask, x_shape = draw.mask(draw.part_of(grad.shape)), draw.part_of(grad.shape)
    if draw.one_in(4):
        return Problem({"out_grad": grad, "mask": mask}, [None])
    x_grad = bounds.sum_to(np.where(mask, np.zeros((), grad.dtype), grad), x_shape)
    return Problem({"out_grad": grad, "mask": mask, "x_shape": x_shape}, [x_grad])


def masked_fill_grad(draw):
    arguments, results = masked_gradient(draw)
    grad, mask = arguments["out_grad"], arguments["mask"]
    if draw.one_in(4):
        return Problem(arguments, [*results, None])
    shape = draw.part_of(grad.shape)
    value_grad = bounds.sum_to(np.where(mask, grad, np.zeros((), grad.dtype)), shape)
    return Problem(arguments | {"value_shape": shape}, [*results, value_grad])


def masked_select(draw):
    x, mask, _ = masked(draw)
    return Problem({"x": x, "mask": mask}, [model.masked_select(x, mask)])


def masked_select_padded(draw):
    arguments, (values,) = masked_select(draw)
    size, (value, stored) = draw.below(2 * values.size + 2), draw.scalar(values.dtype)
    results = [model.padded(values, size, stored), np.asarray(values.size, "int64")]
    return Problem(arguments | {"size": size, "fill_value": value}, results)


def masked_select_grad(draw):
    x, mask, _ = masked(draw)
    count, padded = model.masked_select(x, mask).size, draw.one_in(2)
    grad = draw.numbers((draw.below(2 * count + 2) if padded else count,), draw.dtype(ADDED))
    whole = model.masked_scatter(np.zeros(x.shape, grad.dtype), mask, model.padded(grad, count))
    arguments = {"out_grad": grad, "mask": mask, "x_shape": x.shape, "padded": padded}
    return Problem(arguments, [bounds.sum_to(whole, x.shape)])


def shape_of_at_least(draw, count):
    columns = draw.pick(1, 2, 7)
    return draw.pick((count,), (count + 3,), (-(-count // columns), columns))


def masked_scatter(draw):
    x, mask, _ = masked(draw)
    source = draw.bits(shape_of_at_least(draw, model.masked_select(x, mask).size), x.dtype)
    result = model.masked_scatter(x, mask, source)
    return Problem({"x": x, "mask": mask, "source": source}, [result])


def masked_scatter_grad(draw):
    arguments, results = masked_gradient(draw)
    if draw.one_in(4):
        return Problem(arguments, [*results, None])
    used = model.masked_select(arguments["out_grad"], arguments["mask"])
    shape = shape_of_at_least(draw, used.size)
    source_grad = model.padded(used, prod(shape)).reshape(shape)
    return Problem(arguments | {"source_shape": shape}, [*results, source_grad])


# Indices


class Indexing:
    """Indices into one axis of a table, with so many duplicates at times that runs of 256 show."""

    def __init__(self, draw):
        self.table = draw.shape(least_rank=1)
        self.axis = draw.axis(self.table)
        negative, size = draw.pick("wrap", "error", "skip"), self.table[self.axis]
        self.skip = negative == "skip"
        slices = list(self.table)
        slices[self.axis] = 1
        most = min(draw.pick(4, 40, 3000), 20_000 // max(1, prod(slices)))
        lowest = {"wrap": -size, "error": 0, "skip": -2}[negative]
        end = min(size, draw.pick(2, size))
        lowest = max(lowest, -end - 2)
        slices[self.axis] = count = draw.below(most) if lowest < end else 0
        self.slices = tuple(slices)
        index = draw.random.integers(lowest, max(end, lowest + 1), count, draw.pick("i4", "i8"))
        self.index = np.sort(index) if draw.one_in(4) else index
        self.arguments = {"index": self.index, "axis": self.axis, "negative": negative}
        if draw.one_in(4):
            self.arguments = {"index": Plan(self.index, size, negative), "axis": self.axis}

    def select(self, x):
        return model.index_select(x, self.index, self.axis, self.skip)

    def add(self, x, source, alpha=1):
        return model.index_add(x, self.index, source, self.axis, alpha, self.skip)


def draw_alpha(draw, dtype):
    return draw.pick(*{"b": [1, 0], "u": [1, 3], "i": [1, -3]}.get(dtype.kind, [1, -1, 0.3]))


def index_select(draw):
    how = Indexing(draw)
    x = draw.bits(how.table, draw.dtype(MOVED))
    return Problem({"x": x, **how.arguments}, [how.select(x)])


def index_select_grad(draw):
    how = Indexing(draw)
    grad = draw.numbers(how.slices, draw.dtype(ADDED))
    x_grad = how.add(np.zeros(how.table, grad.dtype), grad)
    return Problem({"out_grad": grad, "x_shape": how.table, **how.arguments}, [x_grad])


def index_add(draw):
    how, dtype = Indexing(draw), draw.dtype(ADDED)
    x, source = draw.numbers(how.table, dtype), draw.numbers(how.slices, dtype)
    alpha = draw_alpha(draw, dtype)
    arguments = {"x": x, "source": source, "alpha": alpha, **how.arguments}
    return Problem(arguments, [how.add(x, source, alpha)])


def index_add_grad(draw):
    how, dtype = Indexing(draw), draw.dtype(ADDED)
    grad, alpha = draw.numbers(how.table, dtype), draw_alpha(draw, dtype)
    source_grad = how.select(model.scaled(grad, alpha).astype(dtype))
    return Problem({"out_grad": grad, "alpha": alpha, **how.arguments}, [source_grad])


# Softmax


def leave_out(draw, x):
    """An optional mask, as an argument and as truths, and `x` with NaN where it is left out."""
    if draw.one_in(2):
        return None, False, x
    mask = draw.mask(draw.part_of(x.shape))
    return mask, mask != 0, np.where(mask, np.asarray(np.nan, x.dtype), x)


def log_softmax(draw):
    shape, dtype = draw.shape(least_rank=1), draw.dtype(FLOATS)
    axis = draw.axis(shape)
    mask, left_out, x = leave_out(draw, draw.rows(shape, dtype, axis))
    wide = draw.pick(dtype, bounds.computing_type(dtype))
    arguments = {"x": x, "axis": axis, "mask": mask, "dtype": wide}
    return Problem(arguments, [bounds.log_softmax(x, axis, left_out, wide)])


def log_softmax_grad(draw):
    shape, dtype = draw.shape(least_rank=1), draw.dtype(FLOATS)
    axis, wide = draw.axis(shape), draw.pick(dtype, bounds.computing_type(dtype))
    y = model.log_softmax(draw.rows(shape, dtype, axis), axis).astype(wide)
    mask, left_out, grad = leave_out(draw, draw.numbers(shape, wide))
    arguments = {"y": y, "y_grad": grad, "axis": axis, "mask": mask, "dtype": dtype}
    return Problem(arguments, [bounds.log_softmax_grad(y, grad, axis, left_out, dtype)])


def scoring(draw, form=None):
    """The arguments that target_log_prob shares with its gradient, and their rows."""
    *batch, width = draw.shape(least_rank=1)
    batch, width, dtype = tuple(batch), width or 1, draw.dtype(FLOATS)
    mask, left_out, logits = leave_out(draw, draw.rows((*batch, width), dtype, form=form))
    target = np.asarray(draw.random.integers(0, width, batch, draw.pick("i4", "i8")))
    ignore_index = draw.pick(None, -100, 0)
    if ignore_index is not None:
        target[draw.random.random(batch) < 0.3] = ignore_index
    each = draw.random.uniform(0.2, 3, draw.part_of(batch))
    temperature = draw.pick(1, 0.7, np.asarray(each, bounds.computing_type(dtype)))
    arguments = {"logits": logits, "target": target, "mask": mask}
    arguments |= {"temperature": temperature, "ignore_index": ignore_index}
    return arguments, bounds.Rows(logits, left_out, temperature, target == ignore_index)


def target_log_prob(draw):
    (arguments, rows), entropy = scoring(draw), draw.one_in(2)
    if arguments["ignore_index"] is None and draw.one_in(3):
        arguments["target"] = None
    log_prob = None if arguments["target"] is None else rows.log_prob(arguments["target"])
    results = [log_prob, rows.entropy() if entropy else None, rows.stats(entropy)]
    return Problem(arguments | {"entropy": entropy}, results)


def target_log_prob_grad(draw):
    arguments, rows = scoring(draw)
    if ((rows.sum == 0) & ~rows.left_out).any():  # A mask has left a row with only -inf.
        return target_log_prob_grad(draw)
    target, entropy = arguments["target"], draw.one_in(2)
    by_target, by_entropy = (draw.numbers(target.shape, rows.computing) for _ in range(2))
    arguments |= {"log_prob_grad": by_target, "entropy_grad": by_entropy if entropy else None}
    arguments["stats"] = rows.stats(entropy).value.astype(rows.computing)
    gradient = rows.gradient(target, by_target, by_entropy if entropy else 0)
    if draw.one_in(3):
        return last_shard(arguments, gradient, draw.below(gradient.shape[-1]))
    return Problem(arguments, [gradient])


def last_shard(arguments, gradient, start):
    """The same problem for the columns from `start`, as one shard of a vocabulary."""
    shard = {"logits": arguments["logits"][..., start:], "vocab_start": start}
    if arguments["mask"] is not None:
        mask, target = np.broadcast_to(arguments["mask"], gradient.shape), arguments["target"]
        dropped = np.take_along_axis(mask, target.clip(0)[..., None], -1)[..., 0]
        shard["mask"] = mask[..., start:]
        shard["log_prob_grad"] = np.where(dropped, 0, arguments["log_prob_grad"])
    part = bounds.Near(gradient.value[..., start:], gradient.error[..., start:], gradient.dtype)
    return Problem(arguments | shard, [part])
