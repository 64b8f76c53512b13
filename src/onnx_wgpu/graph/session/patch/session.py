"""The rest of what programs call on ONNX Runtime's sessions."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.garbage import uncollected
from onnx_wgpu.gpu.failures import is_after_fork
from onnx_wgpu.graph.session import native, values
from onnx_wgpu.graph.session.inference import InferenceSession
from onnx_wgpu.graph.session.options import check_session_options
from onnx_wgpu.graph.session.patch.classes import in_front
from onnx_wgpu.graph.session.patch.errors import as_theirs
from onnx_wgpu.graph.session.patch.fallback import Fallback
from onnx_wgpu.runtime.device import open_default_device_early

if TYPE_CHECKING:
    from onnx_wgpu.graph.session.binding import IOBinding
    from onnx_wgpu.graph.session.patch.stand_in import StandIn


def start(
    session: Any, model: Any, options: Any, precision: str | None, fallback: Fallback | None
) -> None:
    """Opens the model, and gives the session ONNX Runtime's private fields, which programs read."""
    check_session_options(options)
    if not is_after_fork():
        open_default_device_early()
    stand_in = uncollected(_stand_in_class)(model, options, precision, fallback)
    theirs, opened = native.module(), stand_in.opened
    theirs.InferenceSession.__base__.__init__(session)
    session._onnx_wgpu, session._sess = opened, stand_in
    session._model_path = os.fspath(model) if isinstance(model, str | os.PathLike) else None
    session._model_bytes = model if isinstance(model, bytes) else None
    session._sess_options_initial = options
    session._sess_options = options or theirs.SessionOptions()
    session._read_config_from_model, session._fallback_providers = False, []
    session._profiling_start_time_ns = stand_in.get_profiling_start_time_ns
    for name, get in _FIELDS.items():
        setattr(session, name, get(session))
    host = theirs.OrtMemoryInfo(
        "Cpu", theirs.OrtAllocatorType.ORT_DEVICE_ALLOCATOR, 0, theirs.OrtMemType.DEFAULT
    )
    session._input_meminfos = [host] * len(opened.model.inputs)
    session._output_meminfos = [host] * len(opened.model.outputs)
    session._input_epdevices = [None] * len(opened.model.inputs)


_FIELDS = {
    "_inputs_meta": InferenceSession.get_inputs,
    "_outputs_meta": InferenceSession.get_outputs,
    "_overridable_initializers": InferenceSession.get_overridable_initializers,
    "_model_meta": InferenceSession.get_modelmeta,
    "_providers": InferenceSession.get_providers,
    "_provider_options": InferenceSession.get_provider_options,
}


def _stand_in_class() -> type[StandIn]:
    from onnx_wgpu.graph.session.patch.stand_in import StandIn

    return StandIn


class PatchedSession(InferenceSession):
    """None of its methods calls another, which a subclass may have changed. Those that it lacks
    are ONNX Runtime's own, and use the fields that `start` has set."""

    _sess: StandIn

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
        *,
        on_device: bool = False,
    ) -> list[Any]:
        return self._sess.run(output_names, input_feed, run_options, on_device)

    def io_binding(self) -> IOBinding:
        from onnx_wgpu.graph.session.patch.binding import PatchedBinding

        theirs = native.module().IOBinding
        binding: IOBinding = object.__new__(in_front(PatchedBinding, theirs, theirs))
        PatchedBinding.__init__(binding, self)
        return binding

    @as_theirs
    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        from onnx_wgpu.graph.session.binding import run_bound

        run_bound(iobinding, self._onnx_wgpu, self._sess.run, run_options)

    @as_theirs
    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Any,
        run_options: Any = None,
    ) -> list[Any]:
        results = self._sess.run(output_names, input_dict_ort_values, run_options)
        return list(map(values.on_host, results))

    @as_theirs
    def run_with_ortvaluevector(
        self,
        run_options: Any,
        feed_names: Sequence[str],
        feeds: Any,
        fetch_names: Sequence[str],
        fetches: Any,
        fetch_devices: Any,
    ) -> None:
        if len(feed_names) != len(feeds) or len(fetches) not in (0, len(fetch_names)):
            raise InvalidArgumentError("each name needs one value")
        named = dict(zip(feed_names, feeds, strict=True))
        results = self._sess.run(fetch_names, named, run_options)
        if not len(fetches):
            values.fill_vector(fetches, results)
            return
        for target, result in zip(fetches, results, strict=True):
            target.update_inplace(result)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        feeds = dict(input_feed)

        def work() -> None:
            try:
                results, failure = self._sess.run(output_names, feeds, run_options), ""
            except Exception as error:
                results, failure = [], str(error)
            callback(results, user_data, failure)

        threading.Thread(target=work).start()

    def get_providers(self) -> list[str]:
        theirs = self._sess.theirs
        return theirs.get_providers() if theirs else super().get_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        theirs = self._sess.theirs
        return theirs.get_provider_options() if theirs else super().get_provider_options()

    @as_theirs
    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: Any,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Any:
        values.check_device(device_type)
        return values.zeros(shape, element_type, device_type)

    def __reduce__(self) -> tuple[Any, ...]:
        """This class has no name to be found by. A program's own subclass may pickle itself."""
        own = type(self).__mro__[1]
        if issubclass(own, InferenceSession) or not hasattr(own, "__setstate__"):
            own = InferenceSession
        return object.__new__, (own,), self.__getstate__()
