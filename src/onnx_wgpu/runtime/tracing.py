"""Tensors that stand for Values, so that a user's function is traced as our operators are."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from onnx_wgpu.compiler.tracer import in_use
from onnx_wgpu.compiler.value import Result, Value, constant, unreshaped
from onnx_wgpu.core.dtypes import BOOL, Array
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.core.symbolic import pinned, simplified, unguarded
from onnx_wgpu.runtime.device import Device, default_device
from onnx_wgpu.runtime.tensor import Tensor, host_array


@dataclass(eq=False)
class _Scope:
    """One traced call of a user's function."""

    #: None for an operator of a model, which is traced without a device.
    device: Device | None
    #: What is too dear to compute again after the function has waited for a tensor's contents.
    kept: list[Value] = field(default_factory=list)


_scope: ContextVar[_Scope | None] = ContextVar("scope", default=None)
#: Gives something true while a user's function is being traced.
is_tracing: Callable[[], object] = _scope.get


@contextmanager
def tracing(device: Device | None = None) -> Iterator[None]:
    """Within it, operators, kernels and sessions add to the running trace, and run nothing."""
    scope = _Scope(device)
    token = _scope.set(scope)
    try:
        with in_use(scope.kept):
            yield
    finally:
        _scope.reset(token)


class TracedTensor(Tensor):
    """Its sizes, and the numbers that `item` gives, may be symbolic."""

    __slots__ = ("_scope", "_value")
    is_traced = True

    def __init__(self, value: Value, *, is_dear: bool = False) -> None:
        scope = _scope.get()
        assert scope
        self._value, self._scope, self.element_type = value, scope, value.dtype
        self._host, self._checks = None, ()
        if is_dear or isinstance(unreshaped(value).source, Result):
            scope.kept.append(value)

    def __repr__(self) -> str:
        shape = tuple(map(unguarded, self.shape)) if self._scope is _scope.get() else "..."
        return f"Tensor(shape={shape}, dtype={self.element_type}, traced)"

    @property
    def value(self) -> Value:
        if self._scope is not _scope.get():
            raise InvalidArgumentError(
                "this Tensor was made inside a compiled function, and has no contents outside that "
                "call or on another thread; return it from the function"
            )
        return self._value

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return simplified(self.value.shape)

    @property
    def device(self) -> Device:  # type: ignore[override]
        return self._scope.device or default_device()

    def _element(self) -> Any:
        number = self.value.item()
        return bool(number) if self.element_type is BOOL else number

    def numpy(self) -> Array:
        if (array := self.value.host) is None:
            self.resident()
        numbers = pinned(tuple(array.reshape(-1).tolist()))
        return np.array(numbers, self.dtype).reshape(array.shape)

    def resident(self) -> NoReturn:
        raise InvalidArgumentError(
            f"inside a compiled function, a Tensor of {self.value.dtype} has no contents for "
            "NumPy or for other code; compute with its operators and `ow.ops`, take one number "
            "with `item()`, or return it"
        )


def value_of(tensor: Tensor) -> Value:
    """A Tensor from outside the function is a constant, which all traces share."""
    if isinstance(tensor, TracedTensor):
        return tensor.value
    if not hasattr(tensor, "as_constant"):
        tensor.as_constant = Constant(tensor.numpy(), tensor.element_type)
    return Value(tensor.shape, tensor.element_type, tensor.as_constant)


def as_traced(data: Any) -> TracedTensor:
    """`asarray` within a trace."""
    if isinstance(data, Tensor):
        return data if isinstance(data, TracedTensor) else TracedTensor(value_of(data))
    if isinstance(data, np.ndarray) and data.dtype == object:  # NumPy has made it of sizes.
        data = data.tolist()
    array, dtype = host_array(data)
    return TracedTensor(constant(array.copy(), dtype))
