"""`ow.kernel`: checks a kernel's declaration and its calls."""

import inspect
import operator
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from onnx_wgpu.compiler.value import Value, invoke
from onnx_wgpu.core.dtypes import FLOAT64, INT32, UINT32, DType, as_dtype
from onnx_wgpu.core.errors import Error, InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.shapes import MAX_ELEMENTS, Shape
from onnx_wgpu.core.symbolic import Real, unguarded
from onnx_wgpu.core.symbolic.guards import origin
from onnx_wgpu.kernels.custom import Custom, Threads, read_source
from onnx_wgpu.operators.arrays.views import integer
from onnx_wgpu.runtime.compiled import compile
from onnx_wgpu.runtime.tensor import Tensor, host_array
from onnx_wgpu.runtime.tracing import TracedTensor, as_traced

_NAME = re.compile(r"[A-Za-z]\w*", re.ASCII)
#: A function for `threads` is called for each setting of the tunables that it names.
MAX_SETTINGS = 256


def kernel(
    wgsl: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    tunables: Mapping[str, Sequence[int]] | None = None,
) -> "CustomKernel":
    """A kernel from WGSL that defines `fn run(i: u32)` or `fn run(group: u32, thread: u32)`.

    It reads an input `x` with `x_at(i)` or `x_quad(q)`, writes an output `y` with
    `y_store(i, value)` or `y_store_quad(q, values)`, and finds its parameters in `p`. Each tunable
    is a u32 constant, whose first value is its default.
    """
    caller = (frame := inspect.currentframe()) and frame.f_back
    place = f" at {Path(caller.f_code.co_filename).name}:{caller.f_lineno}" if caller else ""
    return CustomKernel(f"the kernel{place}", wgsl, inputs, outputs, tunables or {})


@dataclass(frozen=True)
class _Constants:
    """What a call's trace depends on. As one object, it is not taken apart at every call."""

    dtypes: tuple[DType, ...]
    #: The values of the tunables that each count of threads is for.
    settings: tuple[Any, ...]
    #: The parameters that are i32.
    signed: tuple[str, ...]


class CustomKernel:
    """Threads may share it."""

    def __init__(
        self,
        title: str,
        wgsl: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        tunables: Mapping[str, Sequence[int]],
    ) -> None:
        if not isinstance(wgsl, str):
            raise InvalidArgumentError(f"a kernel's WGSL is text, and not a {type(wgsl).__name__}")
        if not isinstance(tunables, Mapping):
            raise InvalidArgumentError("tunables must be a dict from names to lists of values")
        self.inputs, self.outputs = _names("inputs", inputs), _names("outputs", outputs)
        self._tunables = {n: _values(n, tunables[n]) for n in _names("tunables", list(tunables))}
        self._declaration = title, wgsl, self.inputs, self.outputs, self._tunables
        supplied = [f"{name}_{how}" for name in self.inputs for how in ("at", "quad")]
        supplied += [f"{name}_{how}" for name in self.outputs for how in ("store", "store_quad")]
        supplied += [name for name in self._tunables if name != "WORKGROUP_SIZE"]
        self._sizes = ["threads", *(f"{name}_size" for name in (*self.inputs, *self.outputs))]
        for names in (self.inputs + self.outputs, supplied):
            if twice := [name for name, count in Counter(names).items() if count > 1]:
                raise InvalidArgumentError(f"{title} has two things named {twice[0]}")
        self._source = read_source(wgsl, title, supplied)
        #: Those that a call must give.
        self.parameters = [name for name in self._source.parameters if name not in self._sizes]
        if not self.outputs:
            raise InvalidArgumentError(f"{title} needs an output")
        for name in self.outputs:
            if {f"{name}_store", f"{name}_store_quad"}.isdisjoint(self._source.uses):
                raise InvalidArgumentError(f"{title} never calls {name}_store or {name}_store_quad")
        self._compiled = compile(self._on_tensors)

    def __repr__(self) -> str:
        return f"<{self._source.listing.title}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return CustomKernel, self._declaration

    def __call__(
        self,
        *inputs: Any,
        outputs: Sequence[tuple[Sequence[int], Any]],
        threads: int | Callable[..., int],
        params: Mapping[str, Any] | None = None,
    ) -> tuple[Tensor, ...]:
        """The outputs, each of the given shape and type. It does not wait for them.

        `threads` may be a function of some of the tunables, by their names. Among the `params` a
        float is an f32, an int a u32, and an `np.int32` an i32.
        """
        try:
            if len(inputs) != len(self.inputs):
                raise InvalidArgumentError(
                    f"it takes {list(self.inputs)}, not {len(inputs)} inputs"
                )
            data = [x if hasattr(x, "__array__") else host_array(x)[0] for x in inputs]
            shapes, dtypes = self._outputs(outputs)
            settings, counts = self._threads(threads)
            numbers, signed = self._parameters(params or {})
        except Error as error:
            raise type(error)(f"{self._source.listing.title}: {error}") from None
        # What goes by position is a symbol, so new sizes and parameters cost no trace.
        constants = _Constants(dtypes, settings, signed)
        results: tuple[Tensor, ...] = self._compiled(constants, shapes, counts, numbers, *data)
        return results

    def apply(
        self,
        inputs: Sequence[Value],
        outputs: Sequence[tuple[Shape, DType]],
        threads: int | Threads,
        parameters: Mapping[str, Any],
        signed: tuple[str, ...] = (),
    ) -> list[Value]:
        """The call in a trace."""
        names, dtypes = self.inputs + self.outputs, [x.dtype for x in inputs]
        for name, dtype in zip(names, dtypes + [dtype for _, dtype in outputs], strict=True):
            if dtype is FLOAT64:
                raise UnsupportedError(f"{name} is float64, which WGSL lacks; make it float32")
            if dtype.bits == 64 and {f"{name}_quad", f"{name}_store_quad"} & {*self._source.uses}:
                raise UnsupportedError(f"{name} is {dtype}, which has no quads; make it int32")
        for name, number in parameters.items():
            low, high = (INT32 if name in signed else UINT32).limits
            if not isinstance(number, float | Real) and not low <= number <= high:
                raise InvalidArgumentError(
                    f"the parameter {name} is {unguarded(number)}, which is no u32; for an i32 "
                    "give an np.int32, and for an f32 a float"
                )
        threads = threads if isinstance(threads, tuple) else (((), threads),)
        least = int(any(prod(shape) != 0 for shape, _ in outputs))
        for _, count in threads:
            if not least <= count <= MAX_ELEMENTS:
                wanted = f"from {least} to {MAX_ELEMENTS}"
                raise InvalidArgumentError(f"threads must be {wanted}, not {unguarded(count)}")
        tunables, given = tuple(self._tunables.items()), tuple(parameters.items())
        return invoke(
            Custom(self._source, names, tunables, threads, given, signed), inputs, *outputs
        )

    def _on_tensors(
        self, constants: _Constants, shapes: Any, counts: Any, numbers: Any, *inputs: Any
    ) -> tuple[Tensor, ...]:
        title = self._source.listing.title
        token = origin.set(f"{origin.get()}, {title}" if origin.get() else title)
        try:
            results = self.apply(
                [as_traced(x).value for x in inputs],
                list(zip(shapes, constants.dtypes, strict=True)),
                tuple(zip(constants.settings, counts, strict=True)),
                dict(zip(self.parameters, numbers, strict=True)),
                constants.signed,
            )
        except Error as error:
            raise type(error)(f"{title}: {error}") from None
        finally:
            origin.reset(token)
        return tuple(map(TracedTensor, results))

    def _outputs(self, outputs: Any) -> tuple[tuple[Shape, ...], tuple[DType, ...]]:
        try:
            pairs = [(tuple(map(integer, shape)), dtype) for shape, dtype in outputs]
        except (TypeError, ValueError):
            pairs = []
        if len(pairs) != len(self.outputs):
            wanted = f"a list with a (shape, dtype) for each of {list(self.outputs)}"
            raise InvalidArgumentError(f"outputs must be {wanted}")
        return tuple(shape for shape, _ in pairs), tuple(as_dtype(dtype) for _, dtype in pairs)

    def _threads(self, threads: Any) -> tuple[tuple[Any, ...], tuple[int, ...]]:
        names = list(inspect.signature(threads).parameters) if callable(threads) else []
        if unknown := [name for name in names if name not in self._tunables]:
            raise InvalidArgumentError(f"`threads` takes {unknown[0]}, which is not a tunable")
        if prod(len(self._tunables[name]) for name in names) > MAX_SETTINGS:
            raise UnsupportedError(f"`threads` may depend on {MAX_SETTINGS} settings at most")
        settings = tuple(product(*([(name, n) for n in self._tunables[name]] for name in names)))
        counts = [threads(**dict(each)) if callable(threads) else threads for each in settings]
        try:
            return settings, tuple(map(integer, counts))
        except TypeError:
            raise InvalidArgumentError("threads must be one whole number") from None

    def _parameters(self, params: Any) -> tuple[tuple[Any, ...], tuple[str, ...]]:
        if not isinstance(params, Mapping):
            raise InvalidArgumentError("params must be a dict from names to numbers")
        for name in self._sizes:
            if name in params:
                raise InvalidArgumentError(f"p.{name} is supplied, so leave it out of params")
        numbers = {}
        for name in self.parameters:
            if name not in params:
                raise InvalidArgumentError(f"it reads p.{name}, which is not in params")
            numbers[name] = _number(name, params[name])
        signed = tuple(name for name in numbers if type(params[name]) is np.int32)
        return tuple(numbers.values()), signed


def _number(name: str, given: Any) -> Any:
    number = given.item() if isinstance(given, np.generic) else given
    try:
        return number if isinstance(number, float | Real) else integer(number)
    except TypeError:
        raise InvalidArgumentError(
            f"the parameter {name} is a {type(given).__name__}, not a number; a Tensor is an input"
        ) from None


def _names(what: str, names: Any) -> tuple[str, ...]:
    if not isinstance(names, list | tuple):
        raise InvalidArgumentError(f"{what} must be a list of names, not {names!r}")
    for name in names:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise InvalidArgumentError(f"{what}: {name!r} is not a name of letters, digits and _")
    return tuple(names)


def _values(name: str, values: Any) -> tuple[int, ...]:
    least, most = int(name == "WORKGROUP_SIZE"), UINT32.limits[1]
    try:
        numbers = tuple(dict.fromkeys(int(operator.index(value)) for value in values))
    except TypeError:
        numbers = ()
    if not numbers or not all(least <= number <= most for number in numbers):
        raise InvalidArgumentError(f"tunables: {name} needs a list of whole numbers from {least}")
    return numbers
