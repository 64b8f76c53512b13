"""ONNX Runtime's I/O binding."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from onnx_wgpu.core.dtypes import Array
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.graph.loading import naming
from onnx_wgpu.graph.session import values
from onnx_wgpu.graph.session.values import GpuValue, spelled
from onnx_wgpu.graph.signature import check_names
from onnx_wgpu.runtime.tensor import Tensor, asarray, to_numpy

#: As `OpenedModel.run`.
Run = Callable[[list[str], Mapping[str, Any], Any, bool], list[Any]]


class _Bound(NamedTuple):
    #: An array or an OrtValue; or None for an output that is new at each run.
    value: Any
    device_type: str = "cpu"
    #: If it was bound by its address, which may give it another.
    shape: Shape | None = None

    def contents(self) -> Any:
        data = values.contents(self.value)
        return data if self.shape is None else data.reshaped(self.shape)

    def as_bound(self) -> Any:
        """The value; or if it was bound in another shape, one of that shape."""
        if self.shape is None or self.shape == self.value.tensor.shape:
            return self.value
        return values.on_gpu(self.contents(), self.device_type)


@dataclass
class _State:
    opened: Any
    feeds: dict[str, _Bound] = field(default_factory=dict)
    places: dict[str, _Bound] = field(default_factory=dict)
    results: dict[str, Any] = field(default_factory=dict)

    def bind_input(self, name: str, feed: _Bound) -> None:
        model = self.opened.model
        if name not in model.inputs:
            check_names("input", [name], [*model.inputs, *model.optional_inputs])
        self.feeds[name] = feed

    def bind_output(self, name: str, place: _Bound) -> None:
        check_names("output", [name], self.opened.model.graph.outputs)
        self.places[name] = place
        self.results.pop(name, None)

    def outputs(self) -> list[Any]:
        found = (self.results.get(name, place.as_bound()) for name, place in self.places.items())
        return [value for value in found if value is not None]


class IOBinding:
    """Feeds and places for results that last from run to run. Each run reads the feeds anew."""

    def __init__(self, session: Any) -> None:
        # A subclass may have fields of any other name.
        self._onnx_wgpu = _State(session._onnx_wgpu)

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._onnx_wgpu.bind_input(name, _Bound(arr_on_cpu))

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self._onnx_wgpu.bind_input(name, _Bound(ortvalue))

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
        self._onnx_wgpu.bind_input(name, _at(name, device_type, buffer_ptr, shape, element_type))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run gives a new value."""
        self._onnx_wgpu.bind_output(name, _at(name, device_type, buffer_ptr, shape, element_type))

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        if not (values.is_ort_value(ortvalue) or isinstance(ortvalue, np.ndarray | None)):
            raise InvalidArgumentError(
                f"the output {name!r} takes an OrtValue or an array, not {type(ortvalue).__name__}"
            )
        is_ours = isinstance(ortvalue, GpuValue)
        self._onnx_wgpu.bind_output(name, _Bound(ortvalue, "gpu" if is_ours else "cpu"))

    def get_outputs(self) -> list[Any]:
        """The last run's results as OrtValues, in the order in which they were bound."""
        outputs = self._onnx_wgpu.outputs()
        return [values.on_host(x) if isinstance(x, np.ndarray) else x for x in outputs]

    def copy_outputs_to_cpu(self) -> list[Array]:
        outputs = map(values.contents, self._onnx_wgpu.outputs())
        return _fetched([x if isinstance(x, Tensor) else x.copy() for x in outputs])

    def clear_binding_inputs(self) -> None:
        self._onnx_wgpu.feeds.clear()

    def clear_binding_outputs(self) -> None:
        self._onnx_wgpu.places.clear()
        self._onnx_wgpu.results.clear()

    def synchronize_inputs(self) -> None:
        """The GPU works in order."""

    def synchronize_outputs(self) -> None:
        """Waits for the results that are on the GPU."""
        ours = [x for x in self._onnx_wgpu.outputs() if isinstance(x, GpuValue)]
        for device in {value.tensor.device for value in ours}:
            device.synchronize()


def run_bound(binding: IOBinding, opened: object, run: Run, run_options: Any) -> None:
    """If it fails, it has written nothing."""
    if not isinstance(binding, IOBinding) or (state := binding._onnx_wgpu).opened is not opened:
        raise InvalidArgumentError("expected a binding that this session's io_binding() gave")
    if not (places := state.places):
        raise InvalidArgumentError("no output is bound")
    stays = [place.device_type != "cpu" for place in places.values()]
    feeds = {name: feed.contents() for name, feed in state.feeds.items()}
    results = run(list(places), feeds, run_options, any(stays))
    for (name, place), result in zip(places.items(), results, strict=True):
        if not isinstance(result, np.ndarray | Tensor):
            raise UnsupportedError(f"the output {name!r} is no tensor, and cannot be bound")
        target = result if place.value is None else place.contents()
        if (target.shape, target.dtype) != (result.shape, result.dtype):
            raise InvalidArgumentError(
                f"the output {name!r} is {spelled(result)}, and is bound as {spelled(target)}"
            )
        if isinstance(place.value, np.ndarray) and not place.value.flags.writeable:
            raise InvalidArgumentError(f"the output {name!r} is bound to a read-only array")
    arrays = iter(_fetched([x for x, it_stays in zip(results, stays, strict=True) if not it_stays]))
    results = [
        asarray(x) if it_stays else next(arrays) for x, it_stays in zip(results, stays, strict=True)
    ]
    state.results = dict(zip(places, map(_delivered, places.values(), results), strict=True))


def _delivered(place: _Bound, result: Any) -> Any:
    value, device_type, _ = place
    if value is None:
        return result if device_type == "cpu" else values.on_gpu(result, device_type)
    if isinstance(value, np.ndarray) or value.device_name() == "cpu":
        place.contents()[...] = result
    else:
        value.update_inplace(result)
    return place.as_bound()


def _fetched(results: Sequence[Any]) -> list[Array]:
    """In one trip."""
    arrays = iter(to_numpy([x for x in results if isinstance(x, Tensor)]))
    return [next(arrays) if isinstance(x, Tensor) else x for x in results]


def _at(name: str, device_type: str, address: int | None, shape: Any, element_type: Any) -> _Bound:
    with naming(repr(name)):
        values.check_device(device_type)
        if address is None:
            return _Bound(None, device_type)
        if device_type == "cpu":
            return _Bound(values.array_at(address, shape, element_type))
        value = values.value_at(address, shape, element_type)
        return _Bound(value, device_type, tuple(map(int, shape)))
