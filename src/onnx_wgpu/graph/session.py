"""The public InferenceSession."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from onnx_wgpu.ops.interpreter import Scope
from onnx_wgpu.ops.nodes import read_graph, read_opsets
from onnx_wgpu.runtime.cache import BoundedCache
from onnx_wgpu.runtime.device import Device, default_device
from onnx_wgpu.runtime.program import Stage, run_cached
from onnx_wgpu.runtime.tensor import asarray, to_numpy

MAX_PROGRAMS = 64


class InferenceSession:
    def __init__(
        self, model: onnx.ModelProto, *, device: Device | None = None, fuse: bool = True
    ) -> None:
        self.graph = read_graph(model.graph, read_opsets(model.opset_import))
        self._device = device or default_device()
        self._scope = Scope(fuse=fuse)
        self._programs: BoundedCache[object, Stage] = BoundedCache(MAX_PROGRAMS)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        tensors = [asarray(input_feed[name], device=self._device) for name in self.graph.inputs]
        results = run_cached(
            self._programs, (), lambda *xs: self._scope.run(self.graph, xs), tensors, self._device
        )
        outputs = dict(zip(self.graph.outputs, results, strict=True))
        return to_numpy([outputs[name] for name in output_names or self.graph.outputs])
