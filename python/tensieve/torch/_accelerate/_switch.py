"""Turns the overrides on and off, and keeps their counts."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Self

from ._override import install


class accelerate:
    """Routes PyTorch's own operators through Tensieve, in every thread, from now until `close`.

    As a context manager it closes on its outermost exit. A call that Tensieve does not support, or
    would run slower with nothing to accumulate, goes to PyTorch's kernel. With `strict`, an
    accumulation that would do so raises `RuntimeError` instead.

    Several may be open at once. Each then counts every call, and one that is strict is enough.
    """

    def __init__(self, *, strict: bool = False) -> None:
        self._strict = strict
        self._depth = 0
        self._served: defaultdict[str, int] = defaultdict(int)
        self._passed_on: defaultdict[str, int] = defaultdict(int)
        _switch.add(self)

    @property
    def served(self) -> Counter[str]:
        """The calls that Tensieve has run so far, by operator."""
        return Counter(self._served)

    @property
    def passed_on(self) -> Counter[str]:
        """The calls that have gone to PyTorch's kernels so far, by operator."""
        return Counter(self._passed_on)

    def close(self) -> None:
        """Stops counting, and restores PyTorch's kernels unless another is still open."""
        _switch.remove(self)

    def __enter__(self) -> Self:
        _switch.add(self, entries=1)
        return self

    def __exit__(self, *exception: object) -> None:
        _switch.leave(self)

    def __repr__(self) -> str:
        served, passed_on = dict(self._served), dict(self._passed_on)
        return f"<accelerate strict={self._strict} served={served} passed_on={passed_on}>"


class _Switch:
    """Keeps the overrides installed while any `accelerate` is open."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        # Replaced whole, so that kernels read it without the lock.
        self._open: tuple[accelerate, ...] = ()
        self._uninstall: Callable[[], None]

    def add(self, scope: accelerate, entries: int = 0) -> None:
        with self._lock:
            if not self._open:
                self._uninstall = install(self)
            if scope not in self._open:
                self._open += (scope,)
            scope._depth += entries

    def leave(self, scope: accelerate) -> None:
        with self._lock:
            scope._depth -= 1
            if scope._depth <= 0:
                self.remove(scope)

    def remove(self, scope: accelerate) -> None:
        with self._lock:
            scope._depth = 0
            if self._open == (scope,):
                self._uninstall()
            self._open = tuple(other for other in self._open if other is not scope)

    def is_strict(self) -> bool:
        return any(scope._strict for scope in self._open)

    def count(self, name: str, served: bool) -> None:
        for scope in self._open:
            (scope._served if served else scope._passed_on)[name] += 1


_switch = _Switch()
