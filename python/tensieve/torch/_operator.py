"""How a plain call becomes a PyTorch operator, and the ways to it when the quick route declines.

1. `torch.ops.tensieve`, if it is compiled, traced or transformed, or a tensor is not just memory.
2. Else an autograd function around the plain call, if it records a gradient.
3. Else the plain call.

The dispatcher would serve all three, but costs several times as much as a small kernel.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

import torch
from torch import Tensor, is_grad_enabled
from torch._C import (
    _are_functorch_transforms_active,
    _has_torch_function,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction
from torch.compiler import is_dynamo_compiling
from torch.utils._device import DeviceContext

from .. import _native
from .._route import Route
from ._route import may_record_overwrite, quick_function
from ._rules import REFUSALS, as_runtime_error, deliver, refuse_self_overlap

Arguments = Sequence[Any]
Grads = tuple[Tensor | None, ...]
# What `backward` will find as `ctx.saved_tensors` and as `ctx.options`.
Kept = tuple[tuple[Tensor | None, ...], tuple[Any, ...]]
Result = TypeVar("Result")

_LIBRARY: Any = torch.library.Library("tensieve", "DEF")  # type: ignore[no-untyped-call]
_C: Any = torch._C
_forward_ad: Any = forward_ad
_PLAIN = (Tensor, torch.nn.Parameter)
_FunctionType = _native.route_metaclass()


def _is_overridden(sources: Arguments) -> bool:
    """Whether `__torch_function__` is in use for more than choosing the default device."""
    modes = _C._get_function_stack_at
    return any(
        type(modes(level)) is not DeviceContext for level in range(_C._len_torch_function_stack())
    ) or any(isinstance(each, Tensor) and type(each) not in _PLAIN for each in sources)


def _is_watched(sources: Arguments) -> bool:
    """Whether a compiler, tracer, mode or transform must see the call."""
    return (
        is_dynamo_compiling()
        or (_has_torch_function(sources) and _is_overridden(sources))
        or _len_torch_dispatch_stack() > 0
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or _is_tracing()
    )


def is_transformed() -> bool:
    """By jit.trace, torch.func or forward mode."""
    is_traced = not is_dynamo_compiling() and _is_tracing()
    return is_traced or _are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_rewritten() -> bool:
    """Whether the program will run in another form than it is written in."""
    return torch.compiler.is_compiling() or is_transformed()


def are_in_memory(arguments: Arguments) -> bool:
    """False for fake, meta and batched tensors, wrappers, and the zeros that autograd makes."""
    return all(
        type(each).__torch_dispatch__ is Tensor.__torch_dispatch__
        and _C._has_storage(each)
        and not (each.is_meta or each._is_zerotensor())
        for each in arguments
        if isinstance(each, Tensor)
    )


def _is_lazy(tensor: Tensor) -> bool:
    return tensor.is_conj() or tensor.is_neg()


def _records(sources: Arguments) -> bool:
    for source in sources:
        if source is not None and source.requires_grad:
            return is_grad_enabled()
    return False


def needs_grad(ctx: Any, position: int) -> bool:
    """The quick route makes no input of a source after the last that needs a gradient."""
    needs = ctx.needs_input_grad
    return position < len(needs) and bool(needs[position])


def _bare_apply(function: Any) -> Any:
    """The `apply` of PyTorch's C++, without the Python that `autograd.Function` puts around it.

    At each call it looks up attributes by name, which is quicker in a flat copy of the class with
    the extension's metaclass. With a slot for `options`, a node needs no dictionary.
    """
    node = function._backward_cls
    function._backward_cls = type(node.__name__, (node,), {"__slots__": ("options",)})
    added = set(dir(function)) - {*dir(_C._FunctionBase), "__dict__", "__weakref__"}
    attributes = {name: getattr(function, name) for name in added}
    flat: Any = _FunctionType(function.__name__, (_C._FunctionBase,), attributes)
    return flat.apply


def _hidden_from_compiler(kernel: Callable[..., Any]) -> Any:
    """After a graph break, Dynamo would try to compile a kernel's own Python code."""
    settable = partial(kernel)  # The wrapper sets an attribute, which a method refuses.
    return torch._disable_dynamo(settable)  # type: ignore[attr-defined]


def _define(schema: str, tags: Sequence[torch.Tag], kernel: Any, autograd: Any, fake: Any) -> Any:
    name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag, *tags))
    _LIBRARY.impl(name, _hidden_from_compiler(kernel), "CompositeExplicitAutograd")
    # torch.library.register_autograd would give zeros in forward mode, and refuses torch.func.
    _LIBRARY.impl(name, _hidden_from_compiler(autograd), "Autograd", with_keyset=True)
    torch.library.register_fake(f"tensieve::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.tensieve, name).default


def _below_autograd(op: Any, keys: Any, arguments: Arguments) -> Any:
    with _C._AutoDispatchBelowAutograd():
        return op.redispatch(keys & _C._after_autograd_keyset, *arguments)


class _TangentFoundError(NotImplementedError):
    """A function's own `jvp` would give zeros when nested, so forward mode starts over."""


def _report_tangent(*_: object) -> None:
    raise _TangentFoundError("this call cannot be differentiated in forward mode")


class Operator(Generic[Result]):
    """A subclass describes an operation; making its one instance registers it.

    A `backward` that calls only operators, ours or PyTorch's, has derivatives of every order.
    """

    schema: ClassVar[str]
    tags: ClassVar[tuple[torch.Tag, ...]] = ()
    # How many arguments, which come first, can have a gradient.
    differentiable: ClassVar[int] = 1
    # How `quick` passes a public function's arguments to the plain call, keeping what `keep` does.
    route: ClassVar[Route | None] = None
    # (arguments, out=None): the plain call. The last of several results has no gradient.
    run: Callable[..., Result]
    # (*arguments): a result of the right shape and type, not computed.
    fake: Callable[..., Any]
    # (result, arguments): what `backward` needs.
    keep: Callable[..., Kept]
    # (ctx, *result_grads): a gradient or None for each differentiable argument. Results at the end
    # that have no gradient may be left out.
    backward: Callable[..., Grads]

    def __init__(self) -> None:
        self._name = self.schema.partition("(")[0]
        self._op: Callable[..., Result] = _define(
            self.schema, self.tags, self._kernel, self._autograd, self.fake
        )
        self._record: Callable[..., Result] = self._function(torch.autograd.Function, self._forward)
        self._record_level = self._function(_SingleLevelFunction, self._forward_level)
        if self.route is not None:
            self.quick: Callable[..., Result | None] = self._quick(self.route, in_place=False)

    def call(self, *arguments: Any) -> Result:
        """The result, by the cheapest route that serves."""
        sources = arguments[: self.differentiable]
        if _is_watched(sources):
            return self._op(*arguments)
        try:
            if _records(sources):
                return self._record(*sources, arguments)
            return self.run(arguments)
        except REFUSALS as refusal:
            if are_in_memory(arguments):
                raise as_runtime_error(refusal) from None
        return self._op(*arguments)

    def call_into(self, out: Tensor, shape: Sequence[int], *arguments: Any) -> Tensor:
        """`call` with PyTorch's `out=`, once `check_out` has passed; `shape` is the result's."""
        if (
            _is_watched((out, *arguments[: self.differentiable]))
            or not are_in_memory((out, *arguments))
            or out.shape != tuple(shape)
            or _is_lazy(out)
        ):
            result: Any = self.call(*arguments)
            return deliver(self._name, result, out)
        self._kernel(*arguments, out=out)
        return out

    def with_tangents(self, arguments: Arguments) -> Any:
        """The result in forward mode, for an operation whose first result is linear."""
        primals = list(arguments)
        formals = _C.parse_schema(self.schema).arguments
        tangents = [
            0 if formal.name == "number" else argument  # A number to fill with is a constant.
            for formal, argument in zip(formals, arguments, strict=True)
        ]
        for position, source in enumerate(arguments[: self.differentiable]):
            if source is not None:
                primals[position], tangents[position] = _primal_and_tangent(source)
        result: Any = self._op(*primals)
        derivative: Any = self._op(*tangents)
        if isinstance(result, tuple):
            return _forward_ad.make_dual(result[0], derivative[0], level=0), *result[1:]
        return _forward_ad.make_dual(result, derivative, level=0)

    def _kernel(self, *arguments: Any, out: Tensor | None = None) -> Any:
        try:
            return self.run(arguments, out=out)
        except REFUSALS as refusal:
            raise as_runtime_error(refusal) from None

    def _quick(self, route: Route, in_place: bool) -> Any:
        apply = self._function(torch.autograd.Function, _native.forward_torch_route)
        return quick_function(route, apply, in_place)

    def _function(self, base: type, forward: Callable[..., Any]) -> Any:
        """The `apply` of a new autograd function.

        Each input costs time, so it takes the differentiable arguments and then one tuple.
        """

        def backward(ctx: Any, *grads: Tensor | None) -> Grads:
            return (*self.backward(ctx, *grads), None)[: len(ctx.needs_input_grad)]

        methods = {
            "forward": staticmethod(forward),
            "backward": staticmethod(backward),
            "jvp": staticmethod(_report_tangent),
        }
        function = type(f"Tensieve{type(self).__name__.lstrip('_')}", (base,), methods)
        return _bare_apply(function)

    def _save(self, ctx: Any, result: Any, arguments: Arguments) -> None:
        tensors, ctx.options = self.keep(result, arguments)
        ctx.save_for_backward(*tensors)
        if isinstance(result, tuple):
            ctx.set_materialize_grads(False)
            ctx.mark_non_differentiable(result[-1])

    def _forward(self, ctx: Any, *inputs: Any) -> Any:
        arguments = inputs[-1]
        result = self.run(arguments)
        self._save(ctx, result, arguments)
        return result

    def _autograd(self, keys: Any, *arguments: Any) -> Any:
        """Differentiates at one level of torch.func, as PyTorch's own kernels do."""
        sources = arguments[: self.differentiable]
        # Even with no gradient to record, since only a function can tell that there is a tangent:
        # a compiled graph enters forward mode without a trace in Python.
        with suppress(_TangentFoundError), enable_single_level_autograd_function():
            return self._record_level(*sources, (arguments, keys, is_grad_enabled()))
        return self.with_tangents(arguments)

    def _forward_level(self, ctx: Any, *inputs: Any) -> Any:
        arguments, keys, grad_enabled = inputs[-1]
        with ExitStack() as modes:
            if _are_functorch_transforms_active():  # The outer levels have yet to record.
                modes.enter_context(torch.set_grad_enabled(grad_enabled))
                modes.enter_context(_forward_ad._set_fwd_grad_enabled(True))
            result = _below_autograd(self._op, keys, arguments)
        self._save(ctx, result, arguments)
        return result


def _primal_and_tangent(source: Tensor) -> tuple[Tensor, Tensor]:
    primal, tangent = _forward_ad.unpack_dual(source, level=0)
    return primal, primal.new_zeros(()).expand_as(primal) if tangent is None else tangent


class InPlaceOperator(Operator[Tensor]):
    """An operator that can also write its result over its first argument, `Tensor x`."""

    differentiable = 2  # That, and what is written.

    def __init__(self) -> None:
        super().__init__()
        schema = self.schema.replace("(Tensor x", "_(Tensor(a!) x").replace("-> Tensor", "-> ()")
        self._op_in_place = _define(
            schema, self.tags, self._kernel_in_place, self._autograd_in_place, lambda *_: None
        )
        self._record_in_place = self._function(torch.autograd.Function, self._forward_in_place)
        if self.route is not None:
            self.quick_in_place: Callable[..., Tensor | None] = self._quick(self.route, True)

    def call_in_place(self, *arguments: Any) -> Tensor:
        x: Tensor = arguments[0]
        sources = arguments[: self.differentiable]
        if _is_watched(sources):
            self._dispatch_in_place(arguments)
            return x
        try:
            records = _records(sources)
            if _is_lazy(x) or (records and not self._may_record(arguments)):
                self._copy_back(arguments)
            elif records:
                self._record_in_place(*sources, arguments)
            else:
                self.run(arguments, out=x)
            return x
        except REFUSALS as refusal:
            if are_in_memory(arguments):
                raise as_runtime_error(refusal) from None
        self._copy_back(arguments)
        return x

    def check_overlap(self, x: Tensor, written: Tensor | None) -> None:
        refuse_self_overlap(f"{self._name}_", "input", x)

    def _may_record(self, arguments: Arguments) -> bool:
        """A mask or index is saved too late for autograd to refuse it, or to see it overwritten."""
        x = arguments[0]
        return may_record_overwrite(x) and not any(
            isinstance(each, Tensor) and (each.is_inference() or _C._is_alias_of(each, x))
            for each in arguments[self.differentiable :]
        )

    def _copy_back(self, arguments: Arguments) -> None:
        """Leaves the writing to PyTorch, which can record it, transform it or refuse it."""
        self.check_overlap(*arguments[:2])
        arguments[0].copy_(self.call(*arguments))

    def _dispatch_in_place(self, arguments: Arguments) -> None:
        """A compiler can keep the mutating operator in place; transforms have no rule for it."""
        if is_transformed() or (not is_dynamo_compiling() and _is_lazy(arguments[0])):
            self._copy_back(arguments)
        else:
            self._op_in_place(*arguments)

    def _kernel_in_place(self, *arguments: Any) -> None:
        self._kernel(*arguments, out=arguments[0])

    def _autograd_in_place(self, keys: Any, *arguments: Any) -> None:
        records = _records(arguments[: self.differentiable])
        if records or is_transformed() or _is_lazy(arguments[0]):
            self._copy_back(arguments)
        else:
            _below_autograd(self._op_in_place, keys, arguments)

    def _forward_in_place(self, ctx: Any, *inputs: Any) -> Tensor:
        arguments = inputs[-1]
        x: Tensor = self.run(arguments, out=arguments[0])
        ctx.mark_dirty(x)
        self._save(ctx, x, arguments)
        return x
