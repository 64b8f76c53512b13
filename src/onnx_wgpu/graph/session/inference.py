"""The public InferenceSession."""

import os
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from onnx_wgpu.compiler.program import Argument
from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.graph.interpreter import Scope
from onnx_wgpu.graph.loading import Model, ModelSource, load_proto, naming, read_model
from onnx_wgpu.graph.loading.placement import read_host_weights, upload_other_weights
from onnx_wgpu.graph.nodes import Graph
from onnx_wgpu.graph.ordering import pruned
from onnx_wgpu.graph.rewriting import rewritten
from onnx_wgpu.graph.session import flattening, options
from onnx_wgpu.graph.session.binding import IOBinding, run_bound
from onnx_wgpu.graph.session.pickling import SessionState, read_state, write_state
from onnx_wgpu.graph.signature import ModelMetadata, NodeArg, check_names, listed
from onnx_wgpu.graph.support import refuse_unknown_operators
from onnx_wgpu.operators.linalg.precision import check_precision
from onnx_wgpu.runtime.cache import BoundedCache
from onnx_wgpu.runtime.device import Device, default_device, open_default_device_early
from onnx_wgpu.runtime.keys import Keys
from onnx_wgpu.runtime.runner import Runner
from onnx_wgpu.runtime.stats import Stats
from onnx_wgpu.runtime.tensor import Tensor, to_numpy

#: Choices of outputs, and of optional inputs, that keep their plans.
MAX_VARIANTS = 16


class InferenceSession:
    """A model, given by its path, its bytes or a ModelProto, ready to run. Threads may share it.

    The first four arguments are those of ONNX Runtime's sessions. Without `fuse`, every node runs
    on its own and writes its outputs to memory. With `precision="float16"`, products of float32
    tensors round their operands to float16, which matrix units take; all else stays float32.
    """

    #: The name that pickles give it.
    __module__ = "onnx_wgpu"
    #: Clients of ONNX Runtime read these two.
    _model_path: str | None = None
    _sess_options: Any = None

    def __init__(
        self,
        model: ModelSource,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        *,
        device: Device | None = None,
        fuse: bool = True,
        precision: str | None = None,
    ) -> None:
        if not isinstance(device, Device | None):
            raise InvalidArgumentError(f"device must be an ow.Device, not {device!r}")
        check_precision(precision)
        options.check_session_options(sess_options)
        options.check_providers(providers, provider_options)
        if device is None:
            open_default_device_early()
        loaded = load_model(model, sess_options)
        graph = pruned(loaded.graph, loaded.graph.outputs)
        with naming(model):
            read_host_weights(graph)
        self._open(replace(loaded, graph=graph), device, fuse, precision)
        with naming(model):
            upload_other_weights(graph, self._device.executor)
        self._model_path = os.fspath(model) if isinstance(model, str | os.PathLike) else None
        self._sess_options = sess_options

    def _open(self, model: Model, device: Device | None, fuse: bool, precision: str | None) -> None:
        self._model, self._fuse, self._precision = model, fuse, precision
        self._graph = rewritten(model.graph, fuse=fuse)
        refuse_unknown_operators(self._graph)
        self._sequences = [a for a in (*model.inputs.values(), *model.outputs) if not a.is_tensor]
        self._device = device or default_device()
        self._is_on_default_device = device is None
        self._variants: BoundedCache[object, Runner] = BoundedCache(MAX_VARIANTS)
        self._stats, self._keys = Stats(), Keys()

    def __getstate__(self) -> dict[str, Any]:
        """The weights travel with it, so the model's file need not be on the other machine."""
        adapter = None if self._is_on_default_device else self._device.name
        return write_state(SessionState(self._model, adapter, self._fuse, self._precision))

    def __setstate__(self, state: Any) -> None:
        model, adapter, fuse, precision = read_state(state)
        is_default = adapter is None or adapter == default_device().name
        self._open(model, None if is_default else Device(adapter), fuse, precision)

    def get_inputs(self) -> list[NodeArg]:
        """The `name`, `type` and `shape` of each input that must be fed."""
        return _copies(self._model.inputs.values())

    def get_outputs(self) -> list[NodeArg]:
        """The `name`, `type` and `shape` of each output."""
        return _copies(self._model.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default, and so may be fed."""
        return _copies(self._model.optional_inputs.values())

    def get_modelmeta(self) -> ModelMetadata:
        """What the model says of itself, such as its `custom_metadata_map`."""
        return deepcopy(self._model.metadata)

    def get_providers(self) -> list[str]:
        """One, whichever were asked for."""
        return [options.PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {options.PROVIDER: {"adapter": self._device.name, "engine": self._device.engine}}

    def set_providers(
        self,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
    ) -> None:
        """The session stays on its GPU."""
        options.check_providers(providers, provider_options)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
        *,
        on_device: bool = False,
    ) -> list[Any]:
        """The named outputs, or all of them, for feeds that are arrays or Tensors.

        They are NumPy arrays; or with `on_device`, Tensors that come without waiting. A sequence is
        a list of those, and an empty optional is None.
        """
        if run_options is not None:
            has_optional_inputs = bool(self._model.optional_inputs)
            options.check_run_options(run_options, has_optional_inputs=has_optional_inputs)
        runner, tensors = self._bind(output_names, input_feed)
        outputs = runner(tensors)
        self._stats.runs += 1
        outline = outputs.pop().numpy().tolist() if self._sequences else None
        results: list[Any] = outputs if on_device else to_numpy(outputs)
        return results if outline is None else flattening.unflatten(outline, results)

    def io_binding(self) -> IOBinding:
        """As in ONNX Runtime, for arrays on the host."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        run_bound(iobinding, self, lambda names, feeds: self.run(names, feeds, run_options))

    def stats(self) -> dict[str, int]:
        """Counts so far: `runs`, `traces`, `shaders`, `dispatches` and `readbacks`."""
        stats = self._stats
        return {
            "runs": stats.runs,
            "traces": stats.traces,
            "shaders": len(stats.shaders),
            "dispatches": stats.dispatches,
            "readbacks": stats.readbacks,
        }

    def _bind(
        self, output_names: Sequence[str] | None, feeds: Mapping[str, Any]
    ) -> tuple[Runner, list[Tensor]]:
        """What computes these outputs, and its arguments."""
        declared, device, outputs = self._fed(feeds), self._device, self._model.graph.outputs
        if not isinstance(output_names, list | tuple | None):
            raise InvalidArgumentError("output_names must be a list of names, or None for all")
        if output_names:
            check_names("output", output_names, outputs)
        if self._sequences:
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

    def _fed(self, feeds: Mapping[str, Any]) -> Mapping[str, NodeArg]:
        """The inputs of a run with these feeds."""
        if not isinstance(feeds, Mapping):
            raise InvalidArgumentError("the feeds must be a dict from input names to arrays")
        declared = self._model.inputs
        if feeds.keys() == declared.keys():
            return declared
        optional = self._model.optional_inputs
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
        runner = partial(Runner, device=self._device, stats=self._stats, keys=self._keys)
        if outline is not None:
            return runner(flattening.on_tensors(function, outline))
        known = [Argument(a.name, None if a.rank is None else a.shape) for a in inputs.values()]
        return runner(function, declared=known)

    def _graph_for(self, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> Graph:
        graph = self._graph
        if inputs != graph.inputs:
            # A feed replaces an initializer, which the rewrites took for a constant.
            graph = self._model.graph
            constants = {name: c for name, c in graph.constants.items() if name not in inputs}
            graph = rewritten(replace(graph, inputs=inputs, constants=constants), fuse=self._fuse)
        return pruned(graph, outputs)


def load_model(source: ModelSource, sess_options: Any = None) -> Model:
    with naming(source):
        proto = load_proto(source)
        return options.with_options(read_model(proto, source), proto.graph, sess_options)


def runner_for(
    session: InferenceSession, feeds: Mapping[str, Any]
) -> tuple[Runner, dict[str, Tensor]]:
    """For the tools that time, tune and export: what computes all outputs, and its arguments."""
    refuse_sequences(session)
    runner, tensors = session._bind(None, feeds)
    return runner, dict(zip(session._fed(feeds), tensors, strict=True))


def graph_of(session: InferenceSession) -> Graph:
    """With its rewrites, for whoever runs it in another way."""
    return session._graph


def refuse_sequences(session: InferenceSession) -> None:
    for arg in session._sequences:
        raise UnsupportedError(
            f"{arg.name!r} is of type {arg.type}; the commands take only tensors"
        )


def trace_reasons(session: InferenceSession) -> list[str]:
    """For each of the last traces, the node that an earlier trace did not serve, and why."""
    return list(session._stats.reasons)


def _apply(scope: Scope, graph: Graph, *inputs: Value) -> list[Value]:
    return scope.run(graph, inputs)


def _copies(arguments: Iterable[NodeArg]) -> list[NodeArg]:
    return [replace(arg, shape=list(arg.shape)) for arg in arguments]
