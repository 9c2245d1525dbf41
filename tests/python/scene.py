"""Runs a sample with its tensors laid out at random, and checks every byte around them."""

from math import prod

import numpy as np

import tensieve
from calls import tensors_of
from catalogue.entry import Plan
from kinds import NumPy, random_bits


class Block:
    """Memory of one type that tensors lie in. The rest of it holds junk."""

    def __init__(self, dtype):
        self.dtype, self.length = dtype, 1
        self.inputs = []  # (view, values)


class View:
    """Axes permuted, spaced and reversed, at an offset that suits no vector."""

    def __init__(self, scene, block, shape, repeated=()):
        draw, self.block, self.shape = scene.draw, block, shape
        self.repeats = bool(repeated)
        plain = draw.one_in(2)
        self.strides, self.offset, span = [0] * len(shape), draw.pick(0, 0, 1, 3, 8), 1
        axes = range(len(shape))
        for axis in reversed(axes) if plain else draw.random.permutation(axes).astype(int):
            if axis in repeated:
                continue
            stride = span if plain else draw.pick(span, span, span + 1, 2 * span)
            reach = stride * max(shape[axis] - 1, 0)
            if not plain and scene.kind.reverses and draw.one_in(4):
                stride, self.offset = -stride, self.offset + reach
            self.strides[axis], span = stride, span + reach
        block.length = max(block.length, span + 16)

    def of(self, kind, flat):
        return kind.view(flat, self.shape, self.strides, self.offset)

    def __repr__(self):
        place = f"strides {self.strides}, offset {self.offset} in {id(self.block):#x}"
        return f"<{self.block.dtype} {self.shape}, {place}>"


class Scene:
    def __init__(self, kind, draw, operation):
        self.kind, self.draw, self.name = kind, draw, operation.name
        arguments = operation.sample(draw)
        self.results = operation.expected(arguments)
        supplied = arguments.pop("out", None) is not None or not draw.one_in(4)
        self.blocks = []
        self.arguments = {key: self.place(value) for key, value in arguments.items()}
        unwritten = list(self.blocks)
        self.outs = [
            self.place_output(result, unwritten) if supplied and result is not None else None
            for result in self.results
        ]

    def __repr__(self):
        return f"{self.name}({self.arguments}, out={self.outs})"

    def new_block(self, dtype):
        self.blocks.append(Block(dtype))
        return self.blocks[-1]

    def place(self, value):
        if isinstance(value, Plan):
            return value._replace(indices=self.place(value.indices))
        if not isinstance(value, np.ndarray):
            return value
        repeated = [a for a, stride in enumerate(value.strides) if value.size and stride == 0]
        view = View(self, self.new_block(value.dtype), value.shape, repeated)
        view.block.inputs.append((view, value))
        return view

    def place_output(self, result, unwritten):
        """Apart, over an input, or as the very same view as one."""
        hosts = [block for block in unwritten if block.dtype == result.dtype]
        if not hosts or self.draw.one_in(3):
            return View(self, self.new_block(result.dtype), result.shape)
        block = self.draw.pick(*hosts)
        unwritten.remove(block)
        view = block.inputs[0][0]
        if view.shape == result.shape and not view.repeats and self.draw.one_in(2):
            return view
        return View(self, block, result.shape)

    def image_of(self, block):
        image = random_bits(block.length, block.dtype, self.draw.random)
        for view, values in block.inputs:
            view.of(NumPy(), image)[...] = values
        return image

    def call(self, flats):
        def realize(value):
            if isinstance(value, Plan):
                index = realize(value.indices)
                return tensieve.index_plan(index, value.size, negative=value.negative)
            if isinstance(value, np.dtype):
                return self.kind.dtype(value.name)
            return value.of(self.kind, flats[value.block]) if isinstance(value, View) else value

        arguments = {key: realize(value) for key, value in self.arguments.items()}
        outs = tuple(map(realize, self.outs))
        out = outs if len(outs) > 1 else outs[0]
        return tensors_of(getattr(tensieve, self.name)(**arguments, out=out))

    def run(self):
        """False if the device lacks a kernel, and then nothing may have been written."""
        images = {block: self.image_of(block) for block in self.blocks}
        flats = {block: self.kind.put(image) for block, image in images.items()}
        try:
            tensors = self.call(flats)
        except NotImplementedError:
            tensors = []
        for tensor, expected, out in zip(tensors, self.results, self.outs, strict=bool(tensors)):
            assert (tensor is None) == (expected is None)
            if tensor is not None:
                NumPy().check(found := self.kind.get(tensor), expected)
            if out and prod(out.shape):
                out.of(NumPy(), images[out.block])[...] = found
        for block, image in images.items():
            self.kind.check(flats[block], image)
        return bool(tensors)
