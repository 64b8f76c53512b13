"""`ow.compile`: a function of Tensors as a Program, with a Runner for each outline of a call."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx_wgpu.compiler.value import Value, constant
from onnx_wgpu.core.dtypes import FLOAT64, INT64, DType
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.runtime.cache import BoundedCache
from onnx_wgpu.runtime.device import Device, default_device
from onnx_wgpu.runtime.outlines import TENSOR, Outline, Parts, rebuilt
from onnx_wgpu.runtime.runner import Runner
from onnx_wgpu.runtime.stats import Stats
from onnx_wgpu.runtime.tensor import Tensor, asarray
from onnx_wgpu.runtime.tracing import TracedTensor, as_traced, is_tracing, tracing, value_of

#: A function keeps its Programs for this many devices and choices of its constants.
MAX_VARIANTS = 64
_ONLY_TENSORS = {Tensor}
_NO_KEYWORDS = Parts().take({}, "keyword")


def compile(function: Callable[..., Any]) -> Callable[..., Any]:
    """Trace a function of Tensors once for all sizes, and fuse its steps.

    It takes Tensors, arrays and numbers, and returns Tensors, alone or in tuples, lists and dicts.
    Other keyword arguments are constants, and each new value is another trace. What the function
    uses from outside is taken as it is when traced.
    """
    if not callable(function):
        raise InvalidArgumentError(f"ow.compile takes a function, not {function!r}")
    return functools.wraps(function, updated=())(Compiled(function, BoundedCache(MAX_VARIANTS)))


def of_values(function: Callable[..., Any]) -> "Compiled":
    """One of our own functions, which takes and returns Values, as a function of Tensors."""

    def on_tensors(*args: Any, **constants: Any) -> Any:
        result = function(*[value_of(x) if isinstance(x, Tensor) else x for x in args], **constants)
        return TracedTensor(result)

    return Compiled(on_tensors)


class Compiled:
    """Threads may share it. Its Programs are not stored: a user's code has no fingerprint."""

    def __init__(
        self, function: Callable[..., Any], variants: "BoundedCache[object, Any] | None" = None
    ) -> None:
        """A cache of its own goes when it goes. One that lasts for ever takes each device's."""
        self.function, self._variants = function, variants
        self.stats = Stats()

    def __repr__(self) -> str:
        return f"ow.compile({self.function!r})"

    def __get__(self, owner: object, _: type | None = None) -> Callable[..., Any]:
        return self if owner is None else functools.partial(self, owner)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By its name where it has taken the function's, as a decorator does."""
        from pydoc import locate

        name = getattr(self, "__qualname__", "")
        return name if locate(f"{self.__module__}.{name}") is self else (compile, (self.function,))

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if is_tracing():
            return self._inline(args, keywords)
        if not keywords and {*map(type, args)} == _ONLY_TENSORS:
            # The usual call, which should cost the host no more than an operator does.
            variant = self._variant(args[0].device, len(args))
            return variant.unpacked(variant.runner(args))
        parts = Parts()
        given = parts.take(args, "positional")
        outline = given, parts.take(keywords, "keyword") if keywords else _NO_KEYWORDS
        device = next((x.device for x in parts.tensors if type(x) is Tensor), None)
        device = device or default_device()
        tensors = [_uploaded(tensor, device) for tensor in parts.tensors]
        for numbers, dtype in (parts.integers, INT64), (parts.reals, FLOAT64):
            host = np.array(numbers, dtype.numpy)
            tensors.append(Tensor(host.shape, dtype, device, None, host=host))
        variant = self._variant(device, outline)
        return variant.unpacked(variant.runner(tensors, (len(tensors) - 2, len(tensors) - 1)))

    def _inline(self, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        parts = Parts()
        outlines = parts.take(args, "positional"), parts.take(keywords, "keyword")
        args, keywords = rebuilt(
            ("items", tuple, *outlines), map(as_traced, parts.tensors), parts.integers, parts.reals
        )
        return self.function(*args, **keywords)

    def _variant(self, device: Device, outline: Outline | int) -> "_Variant":
        variants = device.programs if self._variants is None else self._variants
        variant: _Variant | None = variants.get(key := (id(self), device, outline))
        if variant is None:
            variants.put(key, variant := _Variant(self.function, outline, device, self.stats))
        return variant


class _Variant:
    """Branches may return other things, so the Program's last output says which outline it has."""

    def __init__(
        self, function: Callable[..., Any], outline: Outline | int, device: Device, stats: Stats
    ) -> None:
        #: For each outline, whether it has numbers, which are then the two outputs before the last.
        self._results: list[tuple[Outline, bool]] = []
        traced = functools.partial(_traced, function, outline, device, self._results)
        self.runner = Runner(traced, device, is_exact=True, stats=stats, keys=device.keys)

    def unpacked(self, outputs: list[Tensor]) -> Any:
        outline, has_numbers = self._results[int(outputs.pop().numbers()[0])]
        if outline is TENSOR:
            return outputs[0]
        numbers = [output.numbers() for output in outputs[-2:]] if has_numbers else [[], []]
        return rebuilt(outline, outputs, *numbers)


def _traced(
    function: Callable[..., Any],
    outline: Outline | int,
    device: Device,
    results: list[tuple[Outline, bool]],
    *values: Value,
) -> list[Value]:
    """An outline that is a number stands for that many Tensors, and nothing else."""
    with tracing(device):
        if isinstance(outline, int):
            args, keywords = map(TracedTensor, values), {}
        else:
            numbers = [value.read().tolist() for value in values[-2:]]
            args, keywords = rebuilt(
                ("items", tuple, *outline), map(TracedTensor, values), *numbers
            )
        parts = Parts()
        returned = parts.take(function(*args, **keywords), "result")
        outputs = [as_traced(tensor).value for tensor in parts.tensors]
    if has_numbers := bool(parts.integers or parts.reals):
        outputs += _formulas(parts.integers, INT64), _formulas(parts.reals, FLOAT64)
    if (returned, has_numbers) not in results:
        results.append((returned, has_numbers))
    return [*outputs, constant(results.index((returned, has_numbers)), INT64)]


def _formulas(numbers: Sequence[Any], dtype: DType) -> Value:
    array = np.array(numbers, object if numbers else dtype.numpy)
    return Value(array.shape, dtype, Constant(array, dtype))


def _uploaded(given: Any, device: Device) -> Tensor:
    """A Tensor of another device stays there, and the Runner refuses it."""
    if isinstance(given, TracedTensor):
        given.resident()  # It has left its function, which this reports.
    return given if type(given) is Tensor else asarray(given, device=device)
