"""Stands where ONNX Runtime's Python class keeps its compiled session."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.gpu.failures import is_after_fork
from onnx_wgpu.graph.session import values
from onnx_wgpu.graph.session.opened import OpenedModel, load_model
from onnx_wgpu.graph.session.options import PROVIDER
from onnx_wgpu.graph.session.patch.errors import as_theirs
from onnx_wgpu.graph.session.patch.fallback import Fallback
from onnx_wgpu.graph.session.patch.forked import RemoteModel
from onnx_wgpu.graph.session.patch.profiles import Profile
from onnx_wgpu.graph.session.probing import with_run_options
from onnx_wgpu.runtime.repeated_feeds import RepeatedFeeds
from onnx_wgpu.runtime.stats import Stats
from onnx_wgpu.runtime.tensor import asarray


class StandIn:
    """It takes what ONNX Runtime takes, which is more than `ow.InferenceSession` does."""

    def __init__(
        self, source: Any, options: Any, precision: str | None, fallback: Fallback | None
    ) -> None:
        self._profile = Profile(options) if options and options.enable_profiling else None
        self.get_profiling_start_time_ns = self._profile.start_ns if self._profile else 0
        self._precision, self._fallback = precision, fallback
        self._remote: RemoteModel | None = None
        self.opened: OpenedModel | RemoteModel
        if is_after_fork():
            model = load_model(source, options, infers_shapes=True)
            self.opened = self._remote = RemoteModel(model, precision, Stats())
        else:
            self.opened = OpenedModel.load(
                source, options, None, True, precision, infers_shapes=True
            )
            self._repeated = RepeatedFeeds(self.opened.device)

    @property
    def theirs(self) -> Any:
        """ONNX Runtime's session, if the last run was left to it."""
        return self._fallback and self._fallback.last

    @as_theirs
    def run(
        self, output_names: Any, input_feed: Any, run_options: Any = None, on_device: bool = False
    ) -> list[Any]:
        began, names = time.time_ns(), _names(output_names)
        feeds = with_run_options(self.opened.model, self._feeds(input_feed), run_options)
        ours = partial(self._run, names, feeds, on_device)
        if self._fallback is None:
            results = ours()
        else:
            results = self._fallback.run(ours, self.opened.stats, names, feeds)
            if on_device:
                results = [asarray(x) if isinstance(x, np.ndarray) else x for x in results]
        if self._profile:
            self._profile.add_run(began)
        return results

    def end_profiling(self) -> str:
        profile, self._profile = self._profile, None
        return profile.write() if profile else ""

    # ONNX Runtime's methods call these. They concern providers that are not here.

    def is_webgpu_graph_capture_enabled(self) -> bool:
        return False

    def release_captured_graph(self, graph_annotation_id: int) -> None: ...

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None: ...

    def get_tuning_results(self) -> list[Any]:
        return []

    def set_tuning_results(self, results: Any, error_on_invalid: bool) -> None: ...

    def get_provider_graph_assignment_info(self) -> list[Any]:
        """A model is never split."""
        nodes = [_AssignedNode(n.name, n.domain, n.op) for n in self.opened.model.graph.nodes]
        return [SimpleNamespace(ep_name=PROVIDER, get_nodes=nodes.copy)]

    def _run(self, names: list[str], feeds: Mapping[str, Any], on_device: bool) -> list[Any]:
        if self._remote is None and is_after_fork():
            self._remote = RemoteModel(self.opened.model, self._precision, self.opened.stats)
        if self._remote:
            return self._remote.run(names, feeds, None, on_device)
        with self._repeated.recognized(feeds) as recognized:
            return self.opened.run(names, recognized, None, on_device)

    def _feeds(self, feeds: Any) -> dict[str, Any]:
        """None is no feed, and a list takes the input's type whatever it holds."""
        if not hasattr(feeds, "items"):
            raise InvalidArgumentError("the feeds must be a dict from input names to arrays")
        model, taken = self.opened.model, {}
        for name, feed in feeds.items():
            if type(feed) is list:
                arg = model.inputs.get(name) or model.optional_inputs.get(name)
                if arg and arg.element_type and "seq(" not in arg.type:
                    with suppress(TypeError, ValueError, OverflowError):
                        feed = np.array(feed, arg.element_type.numpy)
            if feed is not None:
                taken[name] = feed if type(feed) is np.ndarray else values.contents(feed)
        return taken


class _AssignedNode(NamedTuple):
    name: str
    domain: str
    op_type: str


def _names(names: Any) -> Any:
    if isinstance(names, str) or not isinstance(names, Iterable):
        return names or None
    return [name.decode() if isinstance(name, bytes) else name for name in names]
