"""ONNX Runtime's I/O binding, for arrays on the host."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from math import prod
from operator import index
from typing import Any

import numpy as np

from onnx_wgpu.core.dtypes import Array, as_dtype
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.shapes import check_shape
from onnx_wgpu.graph.signature import check_names


class IOBinding:
    """Feeds and places for results that last from run to run. Each run reads the feeds anew."""

    def __init__(self, session: Any) -> None:
        self._owner = session
        arguments = (*session.get_inputs(), *session.get_overridable_initializers())
        self._input_names = [argument.name for argument in arguments]
        self._output_names = [argument.name for argument in session.get_outputs()]
        self._feeds: dict[str, Any] = {}
        #: The caller's array or OrtValue for each output, or None for a new one at each run.
        self._places: dict[str, Any] = {}
        self._results: list[Any] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        check_names("input", [name], self._input_names)
        self._feeds[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """The memory at `buffer_ptr` must live as long as it is bound."""
        _check_on_host(name, device_type)
        self.bind_cpu_input(name, _array_at(name, buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run gives a new array."""
        _check_on_host(name, device_type)
        place = None if buffer_ptr is None else _array_at(name, buffer_ptr, element_type, shape)
        self._bind_place(name, place)

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        _check_on_host(name, ortvalue.device_name())
        self._bind_place(name, ortvalue)

    def get_outputs(self) -> list[Any]:
        """The last run's results as OrtValues, in the order in which they were bound."""
        return [as_ort_value(x) if isinstance(x, np.ndarray) else x for x in self._results]

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [np.array(x if isinstance(x, np.ndarray) else x.numpy()) for x in self._results]

    def clear_binding_inputs(self) -> None:
        self._feeds.clear()

    def clear_binding_outputs(self) -> None:
        self._places.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Nothing is pending on the host."""

    def synchronize_outputs(self) -> None:
        """A run has written its results when it returns."""

    def _bind_place(self, name: str, place: Any) -> None:
        check_names("output", [name], self._output_names)
        self._places[name] = place


def run_bound(
    binding: IOBinding, session: object, run: Callable[[list[str], Mapping[str, Any]], list[Any]]
) -> None:
    if not isinstance(binding, IOBinding) or binding._owner is not session:
        raise InvalidArgumentError("expected a binding that this session's io_binding() gave")
    places = binding._places
    if not places:
        raise InvalidArgumentError("no output is bound")
    results = run(list(places), binding._feeds)
    targets = [None if place is None else _as_array(name, place) for name, place in places.items()]
    for name, target, result in zip(places, targets, results, strict=True):
        if not isinstance(result, np.ndarray):
            raise UnsupportedError(f"the output {name!r} is no tensor, and cannot be bound")
        if target is not None and (target.shape, target.dtype) != (result.shape, result.dtype):
            raise InvalidArgumentError(
                f"the output {name!r} is {result.dtype}{list(result.shape)}, "
                f"and is bound as {target.dtype}{list(target.shape)}"
            )
    for target, result in zip(targets, results, strict=True):
        if target is not None:
            target[...] = result
    pairs = zip(places.values(), results, strict=True)
    binding._results = [result if place is None else place for place, result in pairs]


def as_ort_value(array: Array) -> Any:
    try:
        onnxruntime = import_module("onnxruntime")
    except ImportError:
        raise UnsupportedError("OrtValues need onnxruntime; use copy_outputs_to_cpu()") from None
    return onnxruntime.OrtValue.ortvalue_from_numpy(array)


def _as_array(name: str, place: Any) -> Array:
    if isinstance(place, np.ndarray):
        return place
    return _array_at(name, place.data_ptr(), place.element_type(), place.shape())


def _check_on_host(name: str, device_type: str) -> None:
    if device_type != "cpu":
        raise UnsupportedError(
            f"{name!r} is bound to the device {device_type!r}, and only 'cpu' is supported; "
            "run(..., on_device=True) keeps results on the GPU"
        )


def _array_at(name: str, address: int, element_type: Any, shape: Sequence[int] | None) -> Array:
    if element_type is None or shape is None:
        raise InvalidArgumentError(f"{name!r}: buffer_ptr needs an element_type and a shape")
    dtype, sizes = as_dtype(element_type), tuple(map(index, shape))
    check_shape(sizes)
    if dtype.bits < 8:
        raise UnsupportedError(f"{name!r}: {dtype} cannot be bound by its address")
    if 0 in sizes:
        return np.empty(sizes, dtype.numpy)
    if address <= 0:
        raise InvalidArgumentError(f"{name!r}: buffer_ptr is null")
    memory = (ctypes.c_char * dtype.nbytes(prod(sizes))).from_address(address)
    return np.frombuffer(memoryview(memory), dtype.numpy).reshape(sizes)
