"""What the entries make their examples and their random samples from, as NumPy arrays."""

from math import prod

import ml_dtypes
import numpy as np

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
ADDED = ["bool", *INTEGERS, *FLOATS, "complex64", "complex128"]
MOVED = [*ADDED, "float8_e4m3fn", "float8_e5m2"]

EXTENTS = [0, *[1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 16, 17, 33, 64, 129] * 2]
ROW_FORMS = ["normal", "peaked", "flat", "shifted", "mostly -inf"]


def normal(shape, dtype="float32", seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def random_bits(shape, dtype, seed=0):
    """Every pattern, NaN payloads included, which moving must keep."""
    random = np.random.default_rng(seed)
    if dtype == "bool":
        return np.asarray(random.integers(0, 2, shape)).astype(dtype)
    count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return random.integers(0, 256, count, np.uint8).view(dtype).reshape(shape)


class Example:
    """Small arrays that fit together. Other seeds give the same shapes and counts."""

    def __init__(self, seed):
        self.x, self.other = normal((4, 6), seed=seed), normal((4, 6), seed=seed + 100)
        self.mask = np.roll(np.arange(24) % 3 == 0, seed).reshape(4, 6)
        self.index = np.roll([3, 0, 3, -1], seed)
        self.target = np.roll([5, 0, 2, 2], seed)


class Draw:
    """The random choices of one sample."""

    def __init__(self, seed, types=MOVED, index_types=INTEGERS):
        self.random, self.types = np.random.default_rng(seed), types
        self.index_types = [name for name in INTEGERS if name in index_types]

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

    def integer_array(self, values):
        """Indices or targets in any type that holds them; mostly one that the kernels read."""
        values = np.asarray(values)
        fitting = [name for name in self.index_types if (values.astype(name) == values).all()]
        return values.astype(self.pick("int32", "int64", self.pick(*fitting)))

    def integers(self, values):
        """The same, or now and then a list or an int. An empty list can only have one axis."""
        as_list = self.one_in(6) and (np.size(values) > 0 or np.ndim(values) == 1)
        return np.asarray(values).tolist() if as_list else self.integer_array(values)

    def scalar(self, dtype):
        """A Python number that `dtype` can hold."""
        if dtype.kind in "biu":
            return random_bits((), dtype, self.random).item()
        number = self.pick(0, -3, 0.1, -0.0, float(ml_dtypes.finfo(dtype).min))
        return complex(number, 0.7) if dtype.kind == "c" and self.one_in(2) else number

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
