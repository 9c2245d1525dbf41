"""A workload's random tensors, made on the device when first needed.

Every description of an operation (its floor, its reference, each contestant's form) is a plain
function whose parameters are named after attributes of `Inputs`.
"""

import inspect
import math
import zlib
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

import tensieve

from .workloads import Shape, Workload

T = TypeVar("T")
Form = Callable[..., Any]

# Drawing every value takes a CPU longer than the timing does, so there they repeat. No stride is
# a multiple of this prime, so an element from a wrong place still shows.
PERIOD = 262139


class Inputs:
    def __init__(self, workload: Workload, device: str) -> None:
        self.workload = workload
        self.device = device
        self.dtype: torch.dtype = getattr(torch, workload.dtype)
        self.shape = workload.shape
        self.x_shape = workload.x or workload.shape
        self.value_shape = workload.value
        self.axis = workload.axis % len(workload.shape)
        self.permute = workload.permute
        self.entropy = workload.entropy

    def arguments(self, form: Form) -> list[Any]:
        return [getattr(self, name) for name in inspect.signature(form).parameters]

    def apply(self, form: Callable[..., T]) -> T:
        return form(*self.arguments(form))

    def _empty(self, shape: Shape, dtype: torch.dtype) -> Tensor:
        offset = self.workload.offset
        flat = torch.empty(offset + math.prod(shape), dtype=dtype, device=self.device)
        return flat[offset:].view(shape)

    def _placed(self, values: Tensor) -> Tensor:
        return self._empty(values.shape, values.dtype).copy_(values)

    @staticmethod
    def _seed(name: str) -> None:
        """A tensor's values must not depend on which other rows run."""
        torch.manual_seed(zlib.crc32(name.encode()))

    def _random(self, name: str, shape: Shape, dtype: torch.dtype | None = None) -> Tensor:
        self._seed(name)
        values = self._empty(shape, dtype or self.dtype)
        flat = values.view(-1)
        drawn = flat[:PERIOD] if self.device == "cpu" else flat
        drawn.normal_() if values.is_floating_point() else drawn.random_(1, 128)
        for start in range(PERIOD, len(flat), PERIOD) if len(drawn) < len(flat) else ():
            flat[start : start + PERIOD] = drawn[: len(flat) - start]
        return values

    @cached_property
    def x(self) -> Tensor:
        return self._random("x", self.x_shape)

    @cached_property
    def grad(self) -> Tensor:
        return self._random("grad", self.shape)

    @property
    def writable_x(self) -> Tensor:
        """A fresh copy for each contestant, so that none inherits another's result."""
        return self._placed(self.x)

    # Copies

    @cached_property
    def permuted(self) -> Tensor:
        return self.x.permute(self.permute)

    @property
    def window(self) -> Tensor:
        return self.writable_x[..., : self.workload.window]

    @cached_property
    def patch(self) -> Tensor:
        return self._random("patch", (*self.shape[:-1], self.workload.window))

    # Masks

    @cached_property
    def mask(self) -> Tensor:
        self._seed("mask")
        draws = torch.rand(self.workload.mask or self.shape, device=self.device)
        return self._placed(draws < self.workload.density)

    @cached_property
    def density(self) -> float:
        return int(self.mask.count_nonzero()) / self.mask.numel()

    @cached_property
    def count(self) -> int:
        return round(self.density * math.prod(self.shape))

    @cached_property
    def value(self) -> Tensor:
        return self._random("value", self.value_shape)

    @cached_property
    def packed(self) -> Tensor:
        """One value for each selected element."""
        return self._random("packed", (self.count,))

    # Indices

    @cached_property
    def index(self) -> Tensor:
        self._seed("index")
        draw = INDEX_DISTRIBUTIONS[self.workload.index]
        with torch.device(self.device):
            return self._placed(draw(self.shape[self.axis], self.workload.indices))

    @cached_property
    def plan(self) -> Any:
        return tensieve.index_plan(self.index, self.shape[self.axis])

    @cached_property
    def source(self) -> Tensor:
        before, after = self.shape[: self.axis], self.shape[self.axis + 1 :]
        return self._random("source", (*before, self.workload.indices, *after))

    # Softmax

    @cached_property
    def y(self) -> Tensor:
        logits = self.x if self.left_out is None else self.x.masked_fill(self.left_out, -math.inf)
        return self._placed(logits.log_softmax(self.axis))

    @cached_property
    def target(self) -> Tensor:
        self._seed("target")
        return torch.randint(self.shape[-1], self.shape[:-1], device=self.device)

    @cached_property
    def left_out(self) -> Tensor | None:
        """The mask of a softmax, which spares each row's target."""
        if self.workload.mask is None:
            return None
        return self._placed(self.mask.scatter(-1, self.target[..., None], False))

    @cached_property
    def stats(self) -> Any:
        forward = tensieve.target_log_prob
        return forward(self.x, self.target, mask=self.left_out, entropy=self.entropy).stats

    @cached_property
    def row_grad(self) -> Tensor:
        return self._random("row_grad", self.shape[:-1], computing_type(self.dtype))

    @cached_property
    def entropy_grad(self) -> Tensor | None:
        if not self.entropy:
            return None
        return self._random("entropy_grad", self.shape[:-1], computing_type(self.dtype))


def computing_type(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def _zipf(size: int, count: int) -> Tensor:
    cumulative = torch.arange(1, size + 1, dtype=torch.float64).reciprocal().cumsum(0)
    draws = torch.rand(count, dtype=torch.float64) * cumulative[-1]
    return torch.randperm(size)[torch.searchsorted(cumulative, draws)]


INDEX_DISTRIBUTIONS: dict[str, Callable[[int, int], Tensor]] = {
    "uniform": lambda size, count: torch.randint(size, (count,)),
    "sorted": lambda size, count: torch.randint(size, (count,)).sort().values,
    "even": lambda size, count: torch.randperm(count) % size,
    "zipf": _zipf,
}
