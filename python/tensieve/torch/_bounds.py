"""Checks the values of an index with no wait on the host."""

import torch
from torch import Tensor

from ._errors import BadTypeError
from ._index import index_select

INDEX_TYPES = (torch.int32, torch.int64)


def check_index_type(name: str, argument: str, index: object) -> None:
    if not isinstance(index, Tensor) or index.dtype not in INDEX_TYPES:
        found = index.dtype if isinstance(index, Tensor) else type(index).__name__
        raise BadTypeError(f"{name}: {argument} is {found}, but must be an int32 or int64 tensor")


def in_range(index: Tensor, size: int, rule: str) -> Tensor:
    """Where `index` is in [0, size). Any other value is the library's error for a bad index.

    The CPU raises it at once, with `rule` as a note. An accelerator raises it late, so the caller
    must keep those places from doing harm. A compiler drops the check if its result is not used.
    """
    table = index.new_ones((), dtype=torch.bool).expand(size)
    try:
        return index_select(table, 0, index.flatten()).view(index.shape)
    except IndexError as error:
        if index.is_cpu:
            error.add_note(rule)
        raise
