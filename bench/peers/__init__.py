"""The libraries that Tensieve is timed beside."""

from collections.abc import Iterable
from importlib import import_module
from typing import NamedTuple

from ..contestant import Contestant
from ..machine import Machine


class Peer(NamedTuple):
    module: str
    contestant: str
    devices: tuple[str, ...] = ("cpu", "cuda")


PEERS = {
    "eager": Peer("pytorch", "Eager"),
    "compile": Peer("pytorch", "Compiled"),
    "deterministic": Peer("pytorch", "Deterministic"),
    "sparse": Peer("pytorch", "Sparse"),
    "numpy": Peer("numpy", "NumPy", ("cpu",)),
    "jax": Peer("jax", "Jax"),
    "paddle": Peer("paddle", "Paddle", ("cpu",)),
    "cub": Peer("cub", "Cub", ("cuda",)),
}


def load(names: Iterable[str], machine: Machine) -> tuple[dict[str, Contestant], dict[str, str]]:
    """The peers that can run here, and why each of the others cannot."""
    peers, skipped = {}, {}
    for name in names:
        peer = PEERS[name]
        if machine.device not in peer.devices:
            skipped[name] = f"it is timed only on {peer.devices[0]}"
            continue
        try:
            module = import_module(f".{peer.module}", __name__)
            peers[name] = getattr(module, peer.contestant)(machine)
        except (ImportError, OSError, RuntimeError) as error:
            skipped[name] = str(error)
    return peers, skipped
