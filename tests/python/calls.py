"""One sound call of each operation, for the tests that hold for them all."""

from typing import Any, NamedTuple

import numpy as np

import tensieve
from kinds import normal


class Call(NamedTuple):
    name: str
    arguments: dict[str, Any]

    def on(self, kind):
        """The same call, with its arrays made tensors of that kind."""
        return Call(
            self.name,
            {
                name: kind.put(value) if isinstance(value, np.ndarray) else value
                for name, value in self.arguments.items()
            },
        )

    def __call__(self, **changes):
        return getattr(tensieve, self.name)(**self.arguments | changes)

    def tensor_names(self):
        return [name for name, value in self.arguments.items() if hasattr(value, "dtype")]


def tensors_of(result):
    return list(result) if isinstance(result, tuple) else [result]


def every_call(seed=0):
    """Other seeds give the same shapes and counts, with other values."""
    x, other = normal((4, 6), seed=seed), normal((4, 6), seed=seed + 100)
    mask = np.roll(np.arange(24) % 3 == 0, seed).reshape(4, 6)
    index = np.roll([3, 0, 3, -1], seed)
    target = np.roll([5, 0, 2, 2], seed)
    stats = np.stack([x.max(-1), np.full(4, 2.5, "float32"), np.full(4, -1, "float32")], -1)
    shapes = {"x_shape": (4, 6)}
    arguments = {
        "copy": {"source": x.T, "out": np.zeros((6, 4), "float32")},
        "fill": {"out": x, "value": 7},
        "contiguous": {"x": x.T},
        "expand": {"x": x, "shape": (2, -1, 6)},
        "expand_grad": {"out_grad": x, "x_shape": (6,)},
        "masked_fill": {"x": x, "mask": mask, "value": other},
        "masked_fill_grad": {"out_grad": x, "mask": mask, **shapes, "value_shape": ()},
        "masked_select": {"x": x, "mask": mask},
        "masked_select_padded": {"x": x, "mask": mask, "size": 10, "fill_value": -1},
        "masked_select_grad": {"out_grad": x.ravel()[:8], "mask": mask, **shapes},
        "masked_scatter": {"x": x, "mask": mask, "source": other},
        "masked_scatter_grad": {"out_grad": x, "mask": mask, **shapes, "source_shape": (9,)},
        "index_select": {"x": x, "index": index, "axis": 1},
        "index_select_grad": {"out_grad": x, "index": index, "x_shape": (5, 6)},
        "index_add": {"x": x, "index": index, "source": other, "alpha": 0.5},
        "index_add_grad": {"out_grad": x, "index": index, "alpha": 0.5},
        "log_softmax": {"x": x, "mask": mask},
        "log_softmax_grad": {"y": -abs(x), "y_grad": other, "mask": mask},
        "target_log_prob": {"logits": x, "target": target, "mask": mask, "entropy": True},
        "target_log_prob_grad": {
            "log_prob_grad": other[:, 0],
            "logits": x,
            "target": target,
            "stats": stats,
            "entropy_grad": other[:, 1],
            "mask": mask,
            "temperature": 1 + abs(other[:, 2]),
        },
    }
    return {name: Call(name, values) for name, values in arguments.items()}


CALLS = every_call()
