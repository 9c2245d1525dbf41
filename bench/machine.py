"""The device under test: its clock, its copy bandwidth, and the conditions that all share."""

import ctypes
import os
import platform
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

import tensieve

from .timing import Entrant, race

T = TypeVar("T")

# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8


@dataclass(frozen=True)
class Machine:
    device: str
    threads: int
    budget: float  # seconds of timed calls for one figure
    build: Path  # the CMake build that holds the benchmark's own native parts

    def configure(self) -> None:
        """Gives every contestant the same cores, and a heap that keeps what is freed."""
        if self.device != "cpu":
            return
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: self.threads])
        torch.set_num_threads(self.threads)
        tensieve.set_num_threads(self.threads)
        for option, value in ((M_TRIM_THRESHOLD, -1), (M_MMAP_MAX, 0), (M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)

    def hardware(self) -> str:
        if self.device == "cuda":
            return torch.cuda.get_device_name()
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        return model[1] if model else platform.machine()

    def wait(self, _result: Any = None) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def race(self, entrants: Sequence[Entrant]) -> list[float]:
        """The median wall time of each call, over batches that end with a wait for the device."""
        self.wait()
        return race(entrants, self.budget, on_host=self.device == "cpu")

    def seconds(self, *calls: Callable[[], Any]) -> list[float]:
        """The same for calls that run on this device's own stream."""
        return self.race([Entrant(call, self.wait) for call in calls])

    def peak_bytes(self, call: Callable[[], T]) -> tuple[int, T]:
        """The most memory that `call` holds at once, and its result."""
        if self.device == "cuda":
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_stats()["requested_bytes.all.current"]
            result = call()
            return torch.cuda.memory_stats()["requested_bytes.all.peak"] - before, result
        # With free pages handed back, each page that the call touches raises the resident peak.
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = _resident_peak()
        result = call()
        return _resident_peak() - before, result

    def copy_bandwidths(self, size: int) -> dict[str, float]:
        """Bytes read plus bytes written in a second, by each plain copy of `size` bytes."""
        source = torch.empty(size // 8, dtype=torch.int64, device=self.device).random_()
        out = torch.zeros_like(source)
        with ThreadPoolExecutor(self.threads) as pool:
            copies: dict[str, Callable[[], Any]] = {
                "PyTorch's copy_": lambda: out.copy_(source),
                "an elementwise kernel": lambda: torch.bitwise_not(source, out=out),
                "tensieve.copy": lambda: tensieve.copy(source, out=out),
            }
            if self.device == "cpu":
                shares = out.chunk(self.threads), source.chunk(self.threads)
                copies["memcpy on each thread"] = lambda: list(pool.map(_memcpy, *shares))
            times = zip(copies, self.seconds(*copies.values()), strict=True)
            return {name: 2 * source.nbytes / seconds for name, seconds in times}


def _resident_peak() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def _memcpy(out: Tensor, source: Tensor) -> None:
    ctypes.memmove(out.data_ptr(), source.data_ptr(), source.nbytes)
