"""The kinds of tensor under test. Tests speak NumPy; a kind carries arrays there and back."""

import contextlib
import ctypes
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

import catalogue
import tensieve
from catalogue.bounds import Bounds
from catalogue.samples import ADDED, FLOATS, MOVED, normal, random_bits  # noqa: F401 (for the tests)

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def span_of(array):
    """A copy of the bytes that `array` spans, and where its first element lies in them."""
    if array.size == 0:
        return np.zeros(16, np.uint8), 0
    low, high = byte_bounds(array)
    span = np.zeros(high - low, np.uint8)
    offset = array.ctypes.data - low
    np.ndarray(array.shape, array.dtype, span, offset, array.strides)[...] = array
    return span, offset


class Kind:
    device = "cpu"
    reverses = True  # Whether a stride may be negative.
    types = MOVED

    def put(self, values, dtype=None):
        """A new tensor with the values and, where the framework allows, the strides of an array."""
        return self.from_numpy(np.asarray(values, dtype))

    def full(self, shape, value, dtype="float32"):
        return self.put(np.full(shape, value, dtype))

    def check(self, tensor, expected, tolerance=0):
        """`tensor` is of this kind and meets `expected`: bit for bit, if that is an array."""
        assert self.owns(tensor)
        found = self.get(tensor)
        typed = isinstance(expected, np.ndarray | np.generic)
        assert found.shape == np.shape(expected)
        if isinstance(expected, Bounds):
            expected.check(found)
        elif tolerance:
            found, expected = found.astype(np.float64), np.asarray(expected, np.float64)
            np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
        elif not typed:
            np.testing.assert_array_equal(found, np.array(expected, found.dtype))
        else:
            assert found.dtype == expected.dtype
            assert found.tobytes() == expected.tobytes(), f"{found!r} is not {expected!r}"

    @contextlib.contextmanager
    def raises_late(self, error, match=None):
        with pytest.raises(error, match=match):  # noqa: PT012
            yield
            if self.device != "cpu":
                tensieve.synchronize(self.device)


class NumPy(Kind):
    def view(self, flat, shape, strides, offset):
        """Any view of a dense 1-D tensor; `strides` and `offset` count elements."""
        offset, *strides = (n * flat.itemsize for n in (offset, *strides))
        return np.ndarray(shape, flat.dtype, flat, offset, strides)

    def from_numpy(self, array):
        return np.ndarray(array.shape, array.dtype, *span_of(array), array.strides)

    def get(self, tensor):
        return tensor

    def owns(self, tensor):
        return type(tensor) is np.ndarray

    def dtype(self, name):
        return np.dtype(name)


class Torch(Kind):
    reverses = False

    def __init__(self, device):
        self.torch = pytest.importorskip("torch")
        self.device = device
        if device != "cpu" and not self.torch.cuda.is_available():
            pytest.skip("PyTorch finds no CUDA device")

    def from_numpy(self, array):
        if min(array.strides, default=0) < 0:
            array = array.copy()
        flat = self.torch.from_numpy(span_of(array)[0]).to(self.device)
        strides = [stride // array.itemsize for stride in array.strides]
        return flat.view(self.dtype(array.dtype.name)).as_strided(array.shape, strides)

    def view(self, flat, shape, strides, offset):
        return flat.as_strided(shape, strides, offset)

    def get(self, tensor):
        dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
        if tensor.numel() == 0:
            return np.empty(tensor.shape, dtype)
        storage = tensor.new_empty(0, dtype=self.torch.uint8).set_(tensor.untyped_storage())
        offset, *strides = (n * dtype.itemsize for n in (tensor.storage_offset(), *tensor.stride()))
        return np.ndarray(tensor.shape, dtype, storage.cpu().numpy(), offset, strides)

    def owns(self, tensor):
        return type(tensor) is self.torch.Tensor and str(tensor.device) == self.device

    def dtype(self, name):
        return getattr(self.torch, name)


def import_paddle():
    paddle = pytest.importorskip("paddle")
    paddle.disable_signal_handler()  # It can turn a crash into a hang.
    return paddle


class Paddle(Kind):
    """On the CPU. Bytes move through addresses, since Paddle converts few types and no strides."""

    types = tuple(name for name in MOVED if name not in ("uint16", "uint32", "uint64"))

    def __init__(self):
        self.paddle = import_paddle()

    def from_numpy(self, array):
        if array.ndim > 9:
            pytest.skip("Paddle allows at most 9 axes")
        dtype = self.dtype(array.dtype.name)
        if array.size == 0:
            return self.paddle._C_ops.empty(array.shape, dtype, self.paddle.CPUPlace())
        span, offset = span_of(array)
        flat = self.paddle._C_ops.empty(
            [span.size // array.itemsize], dtype, self.paddle.CPUPlace()
        )
        ctypes.memmove(flat.data_ptr(), span.ctypes.data, span.size)
        strides = [stride // array.itemsize for stride in array.strides]
        return self.view(flat, array.shape, strides, offset // array.itemsize)

    def view(self, flat, shape, strides, offset):
        return flat.as_strided(list(shape), strides, offset * flat.element_size())

    def get(self, tensor):
        dtype = np.dtype(str(tensor.dtype).removeprefix("paddle."))
        if 0 in tensor.shape:
            return np.empty(tensor.shape, dtype)
        memory = (ctypes.c_char * dtype.itemsize).from_address(tensor.data_ptr())
        first = np.frombuffer(memory, f"V{dtype.itemsize}")
        strides = [stride * dtype.itemsize for stride in tensor.strides]
        return np.lib.stride_tricks.as_strided(first, tensor.shape, strides).copy().view(dtype)

    def owns(self, tensor):
        return type(tensor) is self.paddle.Tensor

    def dtype(self, name):
        if name not in self.types:
            pytest.skip(f"Paddle cannot make a tensor of {name}")
        return getattr(self.paddle, name)


class CuPy(Kind):
    """Moves only raw bytes, since CuPy would compile a kernel for anything else."""

    device = "cuda:0"
    dtype = NumPy.dtype
    types = ADDED

    def __init__(self):
        self.cupy = pytest.importorskip("cupy")

    def from_numpy(self, array):
        if array.dtype.name.startswith("float8"):
            pytest.skip("CuPy has no float8")
        flat = self.cupy.asarray(span_of(array)[0])
        return self.from_lowest(flat.data, array.shape, array.dtype, array.strides)

    def view(self, flat, shape, strides, offset):
        lowest = offset + sum(min(0, s * (n - 1)) for n, s in zip(shape, strides, strict=True) if n)
        strides = [stride * flat.itemsize for stride in strides]
        return self.from_lowest(flat.data + lowest * flat.itemsize, shape, flat.dtype, strides)

    def from_lowest(self, address, shape, dtype, strides):
        tensor = self.cupy.ndarray(shape, dtype, address, [abs(stride) for stride in strides])
        return tensor[(*(slice(None, None, -1 if s < 0 else 1) for s in strides), ...)]

    def get(self, tensor):
        if tensor.size == 0:
            return np.empty(tensor.shape, tensor.dtype)
        memory = tensor.data.mem
        flat = self.cupy.ndarray(memory.size, np.uint8, self.cupy.cuda.MemoryPointer(memory, 0))
        offset = tensor.data.ptr - memory.ptr
        return np.ndarray(tensor.shape, tensor.dtype, flat.get(), offset, tensor.strides)

    def owns(self, tensor):
        return type(tensor) is self.cupy.ndarray


def sample(shape, dtype="float32", seed=0):
    """Small whole numbers, which every type holds and adds exactly."""
    values = np.random.default_rng(seed).integers(0, 2 if dtype == "bool" else 4, shape)
    values = values + 1j * (3 - values) if "complex" in str(dtype) else values
    return np.asarray(values).astype(dtype)


def run_python(*arguments, **environment):
    """A fresh process that must succeed. It can import the catalogue."""
    paths = [*filter(None, [os.getenv("PYTHONPATH")]), str(Path(catalogue.__file__).parents[1])]
    process = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert process.returncode == 0, process.stderr
    return process


def run_script(script, **environment):
    return run_python("-c", textwrap.dedent(script), **environment)
