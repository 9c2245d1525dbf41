"""CUB's DeviceSelect, through the module that CMake builds from native/cub_select.cu."""

import ctypes
from ctypes import POINTER, byref, c_int, c_int64, c_size_t, c_void_p

import torch
from torch import Tensor

from ..contestant import Contestant
from ..machine import Machine

TARGET = "tensieve-bench-cub"


class Cub(Contestant):
    package = "cub"

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        module = machine.build / "lib" / f"{TARGET}.so"
        if not module.exists():
            raise FileNotFoundError(f"run `cmake --build {machine.build} --target {TARGET}` first")
        self.library = ctypes.CDLL(str(module))
        self.flagged = self.library.select_flagged
        self.flagged.argtypes = [c_void_p, POINTER(c_size_t), *[c_void_p] * 5, c_int64, c_int]
        self.forms = {"masked_select": [self.select]}

    def version(self) -> str:
        number = self.library.cub_version()
        return f"{number // 100000}.{number // 100 % 1000}.{number % 100}"

    def select(self, x: Tensor, mask: Tensor) -> Tensor:
        """In one pass, at the price of an output that has room for every element."""
        if mask.shape != x.shape:
            raise NotImplementedError("DeviceSelect takes one flag for each element")
        out, count = x.new_empty(x.numel()), x.new_empty((), dtype=torch.int64)
        pointers = [tensor.data_ptr() for tensor in (x, mask, out, count)]
        problem = *pointers, torch.cuda.current_stream().cuda_stream, x.numel(), x.itemsize
        size = c_size_t()
        self.flagged(None, byref(size), *problem)
        scratch = x.new_empty(size.value, dtype=torch.uint8)
        if status := self.flagged(scratch.data_ptr(), byref(size), *problem):
            raise RuntimeError(f"CUDA error {status}")
        return out[: int(count)]
