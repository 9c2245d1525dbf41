"""Checks and times the rows of some workloads."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import tensieve
from catalogue.entry import Form

from .check import Expected, all_hold, relative_miss
from .contestant import Contestant, Tensieve
from .inputs import Inputs
from .machine import Machine
from .opencl import OnOpenCL, OpenCLMachine
from .timing import Entrant
from .workloads import Workload, row_name

OURS = "tensieve"
# Peers promise less, and some round at each step: only a miss beyond this share is remarked on.
PEER_MISS = 0.02
# A form that would take longer than this for one call is not run.
HOPELESS_SECONDS = {"cpu": 10, "cuda": 1}
SLIVERS = (256, 32)
LEAST_PROBED_ELEMENTS = 1 << 24


class WrongResultError(Exception):
    pass


@dataclass
class Row:
    name: str
    headline: bool = False
    floor_bytes: float = 0
    seconds: dict[str, float] = field(default_factory=dict)
    seconds_by_form: dict[str, list[float]] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)
    failure: str = ""

    def fastest_peer(self) -> str | None:
        peers = (name for name in self.seconds if name != OURS)
        return min(peers, key=self.seconds.__getitem__, default=None)

    def speed_up(self, peer: str) -> float:
        return self.seconds[peer] / self.seconds[OURS]

    def share(self, bandwidth: float, contestant: str = OURS) -> float:
        return self.floor_bytes / bandwidth / self.seconds[contestant]


def progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def checked_call(
    op: str, inputs: Inputs, machine: Machine, expected: Expected
) -> Callable[[], Any]:
    """Tensieve's call, once its result has proved right."""
    ours = OnOpenCL(machine) if isinstance(machine, OpenCLMachine) else Tensieve(machine)
    call = ours.plain_call(op, inputs)
    results = ours.outputs(call())
    tensieve.synchronize(machine.device)
    if not all_hold(expected, results):
        raise WrongResultError("the result differs from the reference")
    return call


def _sliver_seconds(peer: Contestant, form: Form, op: str, sliver: Inputs) -> float:
    """The time of a call with its set-up, though not with a compilation."""
    sliver.named_by(form, op, **peer.modules)
    compiled = peer.bind(form, op, sliver) if peer.compiles else None

    def once() -> float:
        start = time.perf_counter()
        peer.wait((compiled or peer.bind(form, op, sliver))())
        return time.perf_counter() - start

    return min(once(), once())  # the first may load code


def _may_be_hopeless(peer: Contestant, inputs: Inputs) -> bool:
    """Whether a form should first be timed on slivers of the workload.

    For a compiler each sliver costs a compilation, so only its one known cliff is probed: on a GPU
    it adds 16-bit floats by compare-and-swap, which takes seconds under skewed indices.
    """
    workload = inputs.workload
    contended = inputs.device == "cuda" and inputs.dtype.itemsize == 2 and workload.index == "zipf"
    return contended or (not peer.compiles and math.prod(workload.shape) >= LEAST_PROBED_ELEMENTS)


def _foreseen_seconds(peer: Contestant, form: Form, op: str, inputs: Inputs) -> float:
    """A call cannot be interrupted, so a form first runs on growing slivers of a large workload."""
    workload = inputs.workload
    if not _may_be_hopeless(peer, inputs):
        return 0
    foreseen, last_length, last_seconds = 0.0, 0, 0.0
    for divisor in SLIVERS:
        sliver = Inputs(workload.divided(divisor), inputs.device)
        length, seconds = sliver.shape[0], _sliver_seconds(peer, form, op, sliver)
        power = 1.0
        if 0 < last_length < length:  # the time may grow with the square of the length
            power = min(max(math.log(seconds / last_seconds, length / last_length), 1), 2)
        foreseen = seconds * (workload.shape[0] / length) ** power
        if foreseen > HOPELESS_SECONDS[inputs.device]:
            break
        last_length, last_seconds = length, seconds
    return foreseen


class Entry(NamedTuple):
    """A form that is ready to be timed."""

    contestant: str
    entrant: Entrant
    miss: float = 0


def _peer_entries(
    row: Row, name: str, peer: Contestant, op: str, inputs: Inputs, expected: Expected
) -> Iterator[Entry]:
    for form in peer.forms.get(op, ()):
        try:
            with peer.settings():
                seconds = _foreseen_seconds(peer, form, op, inputs)
                if seconds > HOPELESS_SECONDS[inputs.device]:
                    row.remarks[name] = (
                        f"skipped: set-up and one call would take about {seconds:.0f} s"
                    )
                    continue
                call = peer.bind(form, op, inputs)
                miss = relative_miss(expected, peer.outputs(call()))
        except Exception as error:  # each library has its own way to say that it lacks a kernel
            row.remarks[name] = f"skipped: {first_sentence(error)}"
            continue
        yield Entry(name, Entrant(call, peer.wait, peer.settings), miss)


def first_sentence(error: Exception) -> str:
    message = str(error).strip().partition("\n")[0].partition(". ")[0]
    return f"{type(error).__name__}: {message:.160}"


def enter_row(
    op: str, inputs: Inputs, machine: Machine, peers: Mapping[str, Contestant]
) -> tuple[Row, list[Entry]]:
    """A row without its times, and the checked forms; none if Tensieve's failed."""
    row = Row(row_name(op, inputs.workload), inputs.workload.headline, inputs.floor_bytes(op))
    expected = inputs.expected(op)
    try:
        entries = [Entry(OURS, Entrant(checked_call(op, inputs, machine, expected), machine.wait))]
    except (WrongResultError, NotImplementedError) as error:
        row.failure = first_sentence(error)
        return row, []
    for name, peer in peers.items():
        entries += _peer_entries(row, name, peer, op, inputs, expected)
    return row, entries


def measure_row(op: str, inputs: Inputs, machine: Machine, peers: Mapping[str, Contestant]) -> Row:
    row, entries = enter_row(op, inputs, machine, peers)
    times = machine.race([entry.entrant for entry in entries]) if entries else []
    for (name, _, _), seconds in zip(entries, times, strict=True):
        row.seconds_by_form.setdefault(name, []).append(seconds)
        row.seconds[name] = min(row.seconds_by_form[name])
    for (name, _, miss), seconds in zip(entries, times, strict=True):
        if seconds == row.seconds[name] and not miss <= PEER_MISS:
            row.remarks[name] = f"its result is off by {miss:.0%}"
    return row


def each_row(workloads: Sequence[Workload], device: str) -> Iterator[tuple[str, str, Inputs]]:
    """The position, operation and inputs of each row. A workload's rows share its tensors."""
    total, done = sum(len(workload.ops) for workload in workloads), 0
    for workload in workloads:
        inputs = Inputs(workload, device)
        for op in workload.ops:
            done += 1
            yield f"[{done:{len(str(total))}}/{total}]", op, inputs


def measure_rows(
    workloads: Sequence[Workload],
    machine: Machine,
    peers: Mapping[str, Contestant],
    bandwidth: float,
) -> list[Row]:
    rows = []
    for position, op, inputs in each_row(workloads, machine.device):
        row = measure_row(op, inputs, machine, peers)
        times = "  ".join(f"{name} {1e3 * each:.4g} ms" for name, each in row.seconds.items())
        outcome = (
            f"FAILED: {row.failure}" if row.failure else f"{row.share(bandwidth):4.0%}  {times}"
        )
        progress(f"{position} {row.name:<44} {outcome}")
        rows.append(row)
    return rows
