"""The public InferenceSession.

It imports little, so that the device can begin to open before ONNX and the compiler are imported.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.garbage import uncollected
from onnx_wgpu.graph.session import options
from onnx_wgpu.runtime.device import Device, open_default_device_early

if TYPE_CHECKING:
    from onnx_wgpu.graph.loading import ModelSource
    from onnx_wgpu.graph.nodes import Graph
    from onnx_wgpu.graph.session.binding import IOBinding
    from onnx_wgpu.graph.session.opened import OpenedModel
    from onnx_wgpu.graph.signature import ModelMetadata, NodeArg
    from onnx_wgpu.runtime.runner import Runner
    from onnx_wgpu.runtime.tensor import Tensor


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
        options.check_session_options(sess_options)
        if device is None:
            open_default_device_early()
        options.check_providers(providers)
        if sess_options is not None and sess_options.enable_profiling:
            warnings.warn("onnx-wgpu writes no profile for this session", stacklevel=2)
        opened = uncollected(_opened_model).load(model, sess_options, device, fuse, precision)
        #: All of our state. A subclass may have fields of any other name.
        self._onnx_wgpu = opened
        self._model_path = os.fspath(model) if isinstance(model, str | os.PathLike) else None
        self._sess_options = sess_options

    def __getstate__(self) -> dict[str, Any]:
        """The weights travel with it, so the model's file need not be on the other machine."""
        return self._onnx_wgpu.state()

    def __setstate__(self, state: Any) -> None:
        self._onnx_wgpu = _opened_model().from_state(state)

    def get_inputs(self) -> list[NodeArg]:
        """The `name`, `type` and `shape` of each input that must be fed."""
        return _copies(self._onnx_wgpu.model.inputs.values())

    def get_outputs(self) -> list[NodeArg]:
        """The `name`, `type` and `shape` of each output."""
        return _copies(self._onnx_wgpu.model.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default, and so may be fed."""
        return _copies(self._onnx_wgpu.model.optional_inputs.values())

    def get_modelmeta(self) -> ModelMetadata:
        """What the model says of itself, such as its `custom_metadata_map`."""
        return deepcopy(self._onnx_wgpu.model.metadata)

    def get_providers(self) -> list[str]:
        """One, whichever were asked for."""
        return [options.PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {options.PROVIDER: dict(self._onnx_wgpu.adapter)}

    def set_providers(
        self,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
    ) -> None:
        """The session stays on its GPU."""
        options.check_providers(providers)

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
        return self._onnx_wgpu.run(output_names, input_feed, run_options, on_device)

    def io_binding(self) -> IOBinding:
        """As in ONNX Runtime. Any device but "cpu" is this session's GPU."""
        from onnx_wgpu.graph.session.binding import IOBinding

        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        from onnx_wgpu.graph.session.binding import run_bound

        run_bound(iobinding, self._onnx_wgpu, self._onnx_wgpu.run, run_options)

    def stats(self) -> dict[str, int]:
        """Counts so far: `runs`, `traces`, `shaders`, `dispatches` and `readbacks`."""
        stats = self._onnx_wgpu.stats
        return {
            "runs": stats.runs,
            "traces": stats.traces,
            "shaders": len(stats.shaders),
            "dispatches": stats.dispatches,
            "readbacks": stats.readbacks,
        }


def runner_for(
    session: InferenceSession, feeds: Mapping[str, Any]
) -> tuple[Runner, dict[str, Tensor]]:
    """For the tools that time, tune and export: what computes all outputs, and its arguments."""
    refuse_sequences(session)
    runner, tensors = session._onnx_wgpu.bind(None, feeds)
    return runner, dict(zip(session._onnx_wgpu.fed(feeds), tensors, strict=True))


def graph_of(session: InferenceSession) -> Graph:
    """With its rewrites, for whoever runs it in another way."""
    return session._onnx_wgpu.graph


def refuse_sequences(session: InferenceSession) -> None:
    for arg in session._onnx_wgpu.sequences:
        raise UnsupportedError(
            f"{arg.name!r} is of type {arg.type}; the commands take only tensors"
        )


def trace_reasons(session: InferenceSession) -> list[str]:
    """For each of the last traces, the node that an earlier trace did not serve, and why."""
    return list(session._onnx_wgpu.stats.reasons)


def _opened_model() -> type[OpenedModel]:
    from onnx_wgpu.graph.session.opened import OpenedModel

    return OpenedModel


def _copies(arguments: Iterable[NodeArg]) -> list[NodeArg]:
    return [replace(arg, shape=list(arg.shape)) for arg in arguments]
