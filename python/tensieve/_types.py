"""The results that are more than a tensor."""

import math
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

Array = TypeVar("Array")


@dataclass(frozen=True, slots=True, eq=False)
class IndexPlan:
    """What `index_plan` returns: an index of `shape`, grouped for an axis of `size`.

    `data` is a tensor of opaque bytes, valid for one device and one build of the library.
    """

    data: Any = field(repr=False)
    shape: tuple[int, ...]
    size: int

    @property
    def count(self) -> int:
        """How many indices there are."""
        return math.prod(self.shape)


class LogProbs(NamedTuple, Generic[Array]):
    """What `target_log_prob` returns; a part that was not asked for is None.

    With `z = (logits - max) / temperature`, the last axis of `stats` holds `max`, `sum(exp(z))`
    and `sum(z * exp(z))`. The third is NaN unless the entropy was asked for.
    """

    log_prob: Array | None
    entropy: Array | None
    stats: Array
