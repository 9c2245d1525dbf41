"""The quick route: the usual eager call, made by the extension with no Python frame.

Checking a call's arguments in Python costs more than a small kernel does. So a public function
first offers them, unchecked, to its operator's `quick`, which hands them to the library. That gives
None if the call is watched, if an argument is unusual, or if the library refuses; the function then
applies PyTorch's rules and goes on to `Operator.call`. Dynamo cannot trace `quick`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import _native
from .._route import Route
from ._rules import REFUSALS, as_runtime_error

_C: Any = torch._C
_creation_of = _C._autograd._get_creation_meta
may_record_overwrite = partial(_native.may_record_overwrite, _creation_of)


class _PyTorch(NamedTuple):
    """The extension reads these fields by position."""

    tensor_type: type = Tensor
    parameter_type: type = torch.nn.Parameter
    dtype_type: type = torch.dtype
    # Each tells of a mode, transform or tracer that may have to see a call.
    modes: tuple[Callable[[], int], ...] = (
        _C._is_torch_function_mode_enabled,
        _C._len_torch_dispatch_stack,
        _C._are_functorch_transforms_active,
        _C._is_tracing,
    )
    forward_ad: object = forward_ad
    is_grad_enabled: Callable[[], bool] = torch.is_grad_enabled
    creation_of: Callable[[Tensor], object] = _creation_of
    refusals: tuple[type, ...] = REFUSALS
    as_runtime_error: Callable[[Exception], Exception] = as_runtime_error


def quick_function(route: Route, apply: Callable[..., Any], in_place: bool) -> Callable[..., Any]:
    """`apply` is that of an autograd function whose `forward` is `_native.forward_torch_route`."""
    return _native.make_torch_route(_PyTorch(), apply, route, in_place)
