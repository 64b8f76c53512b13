"""Makes ONNX Runtime's sessions ours. Until one is made, it imports little."""

from onnx_wgpu.graph.session.patch.installing import Patch, patch_onnxruntime

__all__ = ["Patch", "patch_onnxruntime"]
