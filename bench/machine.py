"""The device under test: its clock, its copy bandwidth, and the conditions that all share."""

import ctypes
import math
import os
import platform
import re
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

import tensieve

T = TypeVar("T")

# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8

MOST_SAMPLES = 9
FEWEST_SAMPLES = 3
MOST_WARM_UPS = 8
STRAY_FAULTS = 16
# Some peers take minutes on a row. A call that lasts this long is not repeated.
LONG_CALL_SECONDS = 1.0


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

    def seconds(self, call: Callable[[], Any], wait: Callable[[Any], Any] | None = None) -> float:
        """The median wall time of a call, over batches that each end with a wait for the device."""
        finish = wait or self.wait

        def batch(calls: int) -> float:
            start = time.perf_counter()
            for _ in range(calls - 1):
                call()
            finish(call())
            return (time.perf_counter() - start) / calls

        self._let_pools_sleep()
        if (once := self._warm_heap(lambda: batch(1))) > LONG_CALL_SECONDS:
            return once
        deadline = time.perf_counter() + self.budget
        span = self.budget / MOST_SAMPLES
        samples: list[float] = []
        calls = 1
        while len(samples) < (MOST_SAMPLES if time.perf_counter() < deadline else FEWEST_SAMPLES):
            samples.append(batch(calls))
            if samples[-1] * calls < span / 2:  # too short to hide the clock and the last wait
                calls, samples = math.ceil(span / samples[-1]), []
        return statistics.median(samples)

    def _warm_heap(self, timed_call: Callable[[], float]) -> float:
        """An aligned block is not reused at once, so the first calls grow the heap and fault."""
        seconds = 0.0
        for earlier in range(MOST_WARM_UPS if self.device == "cpu" else 0):
            before = _page_faults()
            seconds = timed_call()
            slow_anyway = earlier > 0 and seconds > LONG_CALL_SECONDS
            if _page_faults() - before <= STRAY_FAULTS or slow_anyway:
                break
        return seconds

    def _let_pools_sleep(self) -> None:
        """The last contestant's threads may still spin, on cores that the next one needs."""
        self.wait()
        pause = min(0.01, self.budget)
        for _ in range(50 if self.device == "cpu" else 0):
            used = time.process_time()
            time.sleep(pause)
            if time.process_time() - used < pause / 4:
                return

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
            return {name: 2 * source.nbytes / self.seconds(copy) for name, copy in copies.items()}


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def _resident_peak() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def _memcpy(out: Tensor, source: Tensor) -> None:
    ctypes.memmove(out.data_ptr(), source.data_ptr(), source.nbytes)
