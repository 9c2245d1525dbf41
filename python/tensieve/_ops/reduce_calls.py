"""The reductions by index as users call them, which is alike in every framework.

These check what shapes can tell, and merge the axes of an index of any rank into one.
"""

import math
from typing import Any, NamedTuple, get_args

from .._options import by_value
from .._types import IndexPlan
from . import Namespace, Negative, Reduce, Shape, Tensor
from . import index as plans
from . import reduce as ops
from .index_softmax import IndexLogSoftmax, IndexSoftmax


class _Index(NamedTuple):
    tensor: Tensor  # 1-D, or the bytes of a plan.
    plan_count: int | None
    shape: tuple[int, ...]


def _read_index(xp: Namespace, name: str, argument: str, index: Any, size: int | None) -> _Index:
    """`size` is the extent of the axis that it points into, if that is known."""
    if not isinstance(index, IndexPlan):
        index = xp.as_index(name, argument, index)
        flat = index if len(index.shape) == 1 else index.reshape((math.prod(index.shape),))
        return _Index(flat, None, tuple(index.shape))
    if size is not None and index.size != size:
        raise ValueError(f"{name}: the plan in {argument} has size {index.size}, not {size}")
    return _Index(xp.as_tensor(name, argument, index.data), index.count, index.shape)


def _second_index(
    xp: Namespace, name: str, argument: str, index: Any, size: int, first: _Index
) -> _Index:
    second = _read_index(xp, name, argument, index, size)
    if second.shape != first.shape:
        raise ValueError(
            f"{name}: {argument} has shape {second.shape}, but the other index has {first.shape}"
        )
    return second


def _checked_size(name: str, argument: str, size: Any) -> Any:
    if isinstance(size := by_value(name, argument, size), int) and size < 0:
        raise ValueError(f"{name}: {argument} is {size}; it must be 0 or more")
    return size


def _size_of_groups(name: str, index: Any, size: int | None) -> Any:
    if size is None and not isinstance(index, IndexPlan):
        raise ValueError(f"{name}: size is None, but must be given unless index is a plan")
    return index.size if size is None else _checked_size(name, "size", size)


def _check_choice(name: str, argument: str, given: object, choices: tuple[str, ...]) -> None:
    if given not in choices:
        raise ValueError(f"{name}: {argument} is {given!r}, but must be one of {choices}")


_NEGATIVE_RULES, _REDUCTIONS = get_args(Negative), get_args(Reduce)


def _front_axis(name: str, axis: Any, rank: int) -> int:
    axis = by_value(name, "axis", axis)
    if not -rank <= axis < rank:
        raise ValueError(f"{name}: axis is {axis}; it must be in [{-rank}, {rank})")
    return int(axis % rank)


def _merged(name: str, x: Tensor, axis: int, index: Shape) -> Tensor:
    """`x`, which has the axes of the index from `axis` on, with those as one."""
    before, own, after = x.shape[:axis], x.shape[axis:][: len(index)], x.shape[axis + len(index) :]
    if tuple(own) != tuple(index):
        raise ValueError(
            f"{name}: x has shape {tuple(x.shape)}, but must have that of index, {tuple(index)}, "
            f"from axis {axis} on"
        )
    return x if len(index) == 1 else x.reshape((*before, math.prod(index), *after))


def _aligned_weight(xp: Namespace, weight: Tensor, x: Tensor, axis: int, index: Shape) -> Tensor:
    """`weight` with the rank of `x`, which has one axis in place of those of the index."""
    before, after, given = x.shape[:axis], x.shape[axis + 1 :], tuple(weight.shape)
    terms = (*before, *index, *after)
    lies_along_axis = len(given) == len(index) and (len(index) == 1 or given == tuple(index))
    trailing = len(after) if lies_along_axis else 0
    shape = (*[1] * (len(terms) - len(given) - trailing), *given, *[1] * trailing)
    if len(shape) > len(terms) or any(a != 1 and a != b for a, b in zip(shape, terms, strict=True)):
        raise ValueError(f"aggregate: weight has shape {given}, but must broadcast to {terms}")
    if len(index) == 1:
        return weight if shape == given else weight.reshape(shape)
    whole = (*shape[:axis], *index, *shape[axis + len(index) :])
    return _merged("aggregate", xp.broadcast_to(weight.reshape(shape), whole), axis, index)


def aggregate(
    xp: Namespace,
    x: Any,
    index: Any,
    size: Any,
    reduce: Reduce,
    axis: int,
    source_index: Any,
    weight: Any,
    negative: Negative,
    return_positions: bool,
) -> Any:
    name = "aggregate"
    _check_choice(name, "reduce", reduce, _REDUCTIONS)
    _check_choice(name, "negative", negative, _NEGATIVE_RULES)
    if return_positions and reduce not in ("max", "min"):
        raise ValueError(f"{name}: return_positions is set, but only 'max' and 'min' have any")
    x, size = xp.as_tensor(name, "x", x), _size_of_groups(name, index, size)
    groups = _read_index(xp, name, "index", index, size)
    if source_index is None:
        axis = _front_axis(name, axis, len(x.shape) - len(groups.shape) + 1)
        x, source = _merged(name, x, axis, groups.shape), _Index(None, None, ())
    else:
        axis = _front_axis(name, axis, len(x.shape))
        source = _second_index(xp, name, "source_index", source_index, x.shape[axis], groups)
    if weight is not None:
        weight = _aligned_weight(xp, xp.as_tensor(name, "weight", weight), x, axis, groups.shape)
    call = ops.Aggregate(
        x,
        weight,
        index=groups.tensor,
        source_index=source.tensor,
        count=groups.plan_count,
        source_count=source.plan_count,
        size=size,
        source_size=x.shape[axis],
        reduce=reduce,
        axis=axis,
        negative=negative,
    )
    values, positions = xp.call(call)
    return (values, positions) if return_positions else values


def index_dot(
    xp: Namespace, a: Any, a_index: Any, b: Any, b_index: Any, negative: Negative
) -> Tensor:
    name = "index_dot"
    _check_choice(name, "negative", negative, _NEGATIVE_RULES)
    a, b = xp.as_tensor(name, "a", a), xp.as_tensor(name, "b", b)
    if len(a.shape) < 2 or tuple(a.shape[1:]) != tuple(b.shape[1:]):
        raise ValueError(
            f"{name}: a has shape {tuple(a.shape)} and b {tuple(b.shape)}; they must have two axes "
            "or more, and differ only on the first"
        )
    first = _read_index(xp, name, "a_index", a_index, a.shape[0])
    second = _second_index(xp, name, "b_index", b_index, b.shape[0], first)
    indices = (first.tensor, second.tensor, first.plan_count, second.plan_count)
    dots = xp.call(ops.IndexDot(a, b, *indices, negative))
    return dots if len(first.shape) == 1 else dots.reshape((*first.shape, *a.shape[1:-1]))


def index_softmax(
    xp: Namespace,
    x: Any,
    index: Any,
    size: int | None,
    axis: int,
    negative: Negative,
    logarithm: bool,
) -> Tensor:
    kind = IndexLogSoftmax if logarithm else IndexSoftmax
    name = kind.name
    _check_choice(name, "negative", negative, _NEGATIVE_RULES)
    x, size = xp.as_tensor(name, "x", x), _size_of_groups(name, index, size)
    groups = _read_index(xp, name, "index", index, size)
    axis = _front_axis(name, axis, len(x.shape) - len(groups.shape) + 1)
    merged = _merged(name, x, axis, groups.shape)
    y = xp.call(kind(merged, groups.tensor, groups.plan_count, size, axis, negative))
    return y if len(groups.shape) == 1 else y.reshape(x.shape)


def index_plan(xp: Namespace, index: Any, size: int, negative: Negative) -> IndexPlan:
    name = "index_plan"
    _check_choice(name, "negative", negative, _NEGATIVE_RULES)
    index, size = xp.as_index(name, "index", index), _checked_size(name, "size", size)
    flat = index.reshape((math.prod(index.shape),))
    return IndexPlan(xp.call(plans.PlanOfIndex(flat, size, negative)), tuple(index.shape), size)


def index_plan_from_offsets(xp: Namespace, offsets: Any, count: int) -> IndexPlan:
    name = "index_plan_from_offsets"
    offsets, count = xp.as_index(name, "offsets", offsets), _checked_size(name, "count", count)
    if len(offsets.shape) != 1 or offsets.shape[0] == 0:
        raise ValueError(
            f"{name}: offsets has shape {tuple(offsets.shape)}; it must be 1-D and not empty"
        )
    data = xp.call(plans.PlanOfOffsets(offsets, count))
    return IndexPlan(data, (count,), offsets.shape[0] - 1)
