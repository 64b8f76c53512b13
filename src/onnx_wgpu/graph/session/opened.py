"""What is behind a session: its model, rewritten, with a runner for each way in which it is run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from onnx_wgpu.compiler.program import Argument
from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.dtypes import FLOAT16
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.garbage import uncollected
from onnx_wgpu.graph.interpreter import Scope
from onnx_wgpu.graph.loading import Model, ModelSource, load_proto, naming
from onnx_wgpu.graph.loading.placement import read_host_weights, upload_other_weights
from onnx_wgpu.graph.nodes import Graph
from onnx_wgpu.graph.ordering import joined_axes, pruned
from onnx_wgpu.graph.rewriting import rewritten
from onnx_wgpu.graph.session import flattening, native, probing
from onnx_wgpu.graph.session.inferring import with_inferred_shapes
from onnx_wgpu.graph.session.pickling import SessionState, read_state, write_state
from onnx_wgpu.graph.signature import NodeArg, check_names, listed
from onnx_wgpu.graph.support import refuse_unknown_operators
from onnx_wgpu.operators.linalg.precision import check_precision
from onnx_wgpu.operators.registry import are_all_built_in
from onnx_wgpu.runtime.cache import BoundedCache
from onnx_wgpu.runtime.device import Device, default_device
from onnx_wgpu.runtime.keys import Keys
from onnx_wgpu.runtime.runner import Runner
from onnx_wgpu.runtime.stats import Stats
from onnx_wgpu.runtime.tensor import Tensor, to_numpy
from onnx_wgpu.runtime.tracing import TracedTensor, is_tracing, value_of
from onnx_wgpu.runtime.unit_check import foresee_trials

#: Choices of outputs, and of optional inputs, that keep their plans.
MAX_VARIANTS = 16


class OpenedModel:
    """Threads may share it."""

    def __init__(
        self, model: Model, device: Device | None, fuse: bool, precision: str | None
    ) -> None:
        self.model, self._fuse, self._precision = model, fuse, precision
        self.graph = uncollected(partial(rewritten, model.graph, fuse=fuse))
        refuse_unknown_operators(self.graph)
        self.sequences = [a for a in (*model.inputs.values(), *model.outputs) if not a.is_tensor]
        self.device = device or default_device()
        self.adapter = {"adapter": self.device.name, "engine": self.device.engine}
        self._is_on_default_device = device is None
        self._variants: BoundedCache[object, Runner] = BoundedCache(MAX_VARIANTS)
        self.stats, self._keys = Stats(), Keys()

    @classmethod
    def load(
        cls,
        source: ModelSource,
        sess_options: Any,
        device: Device | None,
        fuse: bool,
        precision: str | None,
        infers_shapes: bool = False,
    ) -> Self:
        check_precision(precision)
        loaded = uncollected(partial(load_model, source, sess_options, infers_shapes))
        graph = pruned(loaded.graph, loaded.graph.outputs)
        with naming(source):
            read_host_weights(graph)
        self = cls(replace(loaded, graph=graph), device, fuse, precision)
        # Uploading a large model leaves the GIL free, and so time for the trials that it will need.
        if any(data.store and data.dtype is FLOAT16 for data in graph.constants.values()):
            foresee_trials(self.device, {node.op for node in self.graph.nodes})
        with naming(source):
            upload_other_weights(graph, self.device.executor)
        return self

    @classmethod
    def from_state(cls, state: Any) -> Self:
        model, adapter, fuse, precision = read_state(state)
        is_default = adapter is None or adapter == default_device().name
        return cls(model, None if is_default else Device(adapter), fuse, precision)

    def state(self) -> dict[str, Any]:
        adapter = None if self._is_on_default_device else self.device.name
        state = SessionState(self.model, adapter, self._fuse, self._precision)
        return write_state(state, self.graph)

    def run(
        self,
        output_names: Sequence[str] | None,
        feeds: Mapping[str, Any],
        run_options: Any,
        on_device: bool,
    ) -> list[Any]:
        feeds = probing.with_run_options(self.model, feeds, run_options)
        runner, tensors = self.bind(output_names, feeds)
        if is_tracing():  # The model becomes a part of the compiled function that runs it.
            values, on_device = runner.function(*map(value_of, tensors)), True
            outputs: list[Tensor] = [TracedTensor(value, is_dear=True) for value in values]
        else:
            outputs = runner(tensors)
            self.stats.runs += 1
        outline = outputs.pop().numpy().tolist() if self.sequences else None
        results: list[Any] = outputs if on_device else to_numpy(outputs)
        return results if outline is None else flattening.unflatten(outline, results)

    def bind(
        self, output_names: Sequence[str] | None, feeds: Mapping[str, Any]
    ) -> tuple[Runner, list[Tensor]]:
        """What computes these outputs, and its arguments."""
        declared, device, outputs = self.fed(feeds), self.device, self.model.graph.outputs
        if not isinstance(output_names, list | tuple | None):
            raise InvalidArgumentError("output_names must be a list of names, or None for all")
        if output_names:
            check_names("output", output_names, outputs)
        if self.sequences:
            outline, tensors = flattening.flatten(
                arg.accept_any(feeds.get(name), device) for name, arg in declared.items()
            )
        else:
            outline = None
            tensors = [arg.accept(feeds[name], device) for name, arg in declared.items()]
        key = tuple(declared), tuple(output_names or outputs), outline
        runner = self._variants.get(key)
        if runner is None:
            self._variants.put(key, runner := self._runner(declared, *key[1:]))
        return runner, tensors

    def fed(self, feeds: Mapping[str, Any]) -> Mapping[str, NodeArg]:
        """The inputs of a run with these feeds."""
        if not isinstance(feeds, Mapping):
            raise InvalidArgumentError("the feeds must be a dict from input names to arrays")
        declared = self.model.inputs
        if feeds.keys() == declared.keys():
            return declared
        optional = self.model.optional_inputs
        declared = {**declared, **{name: arg for name, arg in optional.items() if name in feeds}}
        check_names("input", list(feeds), list(declared))
        if missing := [n for n, arg in declared.items() if n not in feeds and not arg.is_optional]:
            raise InvalidArgumentError(f"no feed was given for {listed(missing)}")
        return declared

    def _runner(
        self,
        inputs: Mapping[str, NodeArg],
        outputs: tuple[str, ...],
        outline: flattening.Outline | None,
    ) -> Runner:
        scope = Scope(fuse=self._fuse, precision=self._precision)
        function = partial(_apply, scope, self._graph_for(tuple(inputs), outputs))
        stats, keys, is_stored = self.stats, self._keys, are_all_built_in()
        runner = partial(Runner, device=self.device, stats=stats, keys=keys, is_stored=is_stored)
        if outline is not None:
            return runner(flattening.on_tensors(function, outline))
        joined = joined_axes(self.model.graph)
        known = [
            Argument(name, None if arg.rank is None else arg.shape, joined_axis=joined.get(name))
            for name, arg in inputs.items()
        ]
        return runner(function, declared=known)

    def _graph_for(self, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> Graph:
        graph = self.graph
        if inputs != graph.inputs:
            # A feed replaces an initializer, which the rewrites took for a constant.
            graph = self.model.graph
            constants = {name: c for name, c in graph.constants.items() if name not in inputs}
            graph = rewritten(replace(graph, inputs=inputs, constants=constants), fuse=self._fuse)
        return pruned(graph, outputs)


def load_model(source: ModelSource, sess_options: Any = None, infers_shapes: bool = False) -> Model:
    with naming(source):
        proto = load_proto(source)
        model = probing.read_with_options(proto, source, sess_options)
        if sess_options is not None and sess_options.optimized_model_filepath:
            native.write_optimized_model(source, sess_options)
        return with_inferred_shapes(model, proto) if infers_shapes else model


def _apply(scope: Scope, graph: Graph, *inputs: Value) -> list[Value]:
    return scope.run(graph, inputs)
