"""Routes: calls that the extension makes, and records for autograd, with no Python frame."""

from enum import IntFlag, auto
from typing import NamedTuple


class Role(IntFlag):
    """What the route does with an argument. Only a source or a saved one may be a tensor."""

    NUMBER = 0
    # It can have a gradient. Sources come first.
    SOURCE = auto()
    # The backward pass gets, as a saved tensor, the tensor, a plan's bytes, or None.
    SAVED = auto()
    # It gets, as an option, the argument, but a plan's count, and None for a tensor.
    NOTED = auto()
    SHAPE_NOTED = auto()
    TYPE_NOTED = auto()
    # What a tensor must be, beyond what the library asks.
    BOOLEAN = auto()
    SCALAR = auto()
    BESIDE_FIRST = auto()
    CONSTANT = auto()
    APART_FROM_FIRST = auto()
    # It may be a list or tuple of ints.
    EXTENTS = auto()
    # Paddle's AMP may give it another type.
    CAST_BY_AMP = auto()
    # It may be a number, which gets the bits that Paddle's cast to the first tensor's type gives.
    FILL_NUMBER = auto()

    SHAPED_SOURCE = SOURCE | SHAPE_NOTED
    VALUE = SOURCE | SCALAR
    MASK = SAVED | BOOLEAN | APART_FROM_FIRST
    INDEX = SAVED | NOTED | APART_FROM_FIRST


class Route(NamedTuple):
    """A plain call, and what its backward pass is to be given."""

    function: str
    # For each of its parameters that is passed: the role of the next argument, or a constant.
    parameters: dict[str, Role | str]
    # Whether the last result is saved, after the arguments.
    saves_result: bool = False
