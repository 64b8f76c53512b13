"""Errors that are ours and ONNX Runtime's at once, for programs that catch either."""

import builtins
from collections.abc import Callable, Hashable
from functools import cache, wraps
from importlib import import_module
from typing import Any, ParamSpec, TypeVar, cast

from onnx_wgpu.core.errors import DeviceError, Error, InvalidArgumentError, UnsupportedError
from onnx_wgpu.graph.session import native

P = ParamSpec("P")
T = TypeVar("T")

#: ONNX Runtime's class depends on the kernel that fails, so ours is each that it might be.
_THEIRS = {
    InvalidArgumentError: ("InvalidArgument", "Fail", "RuntimeException", "RuntimeError"),
    UnsupportedError: ("NotImplemented", "InvalidGraph", "Fail"),
    DeviceError: ("Fail", "RuntimeException", "RuntimeError"),
    Error: ("Fail",),
}


def as_theirs(function: Callable[P, T]) -> Callable[P, T]:
    @wraps(function)
    def translating(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*arguments, **keywords)
        except Error as error:
            raise _translated(error).with_traceback(error.__traceback__) from None

    return translating


def of_opening(error: Error, model: Any, options: Any) -> Error:
    """ONNX Runtime tells a missing file from a damaged one, and so on. So it is asked."""
    if isinstance(error, InvalidArgumentError):
        try:
            native.open_on_cpu(model, options)
        except Exception as theirs:
            return _translated(error, type(theirs).__name__)
    return _translated(error)


def _translated(error: Error, *names: str) -> Error:
    ours = next(kind for kind in _THEIRS if isinstance(error, kind))
    return _made(ours, names or _THEIRS[ours], error.args)


def _made(ours: type[Error], names: tuple[str, ...], arguments: tuple[Any, ...]) -> Error:
    return _kind(cast(Hashable, ours), names)(*arguments)


@cache
def _kind(ours: type[Error], names: tuple[str, ...]) -> type[Error]:
    known = vars(builtins) | vars(import_module("onnxruntime.capi.onnxruntime_pybind11_state"))
    theirs = [known[name] for name in names if name in known and not issubclass(ours, known[name])]

    def reduce(self: Error) -> tuple[Any, ...]:
        """A worker sends its errors to its parent, and this class has no name to be found by."""
        return _made, (ours, names, self.args)

    members = {"__module__": ours.__module__, "__reduce__": reduce}
    return type(ours.__name__, (ours, *theirs), members)
