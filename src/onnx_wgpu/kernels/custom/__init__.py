"""Custom: plain WGSL, as `ow.kernel` takes it, in the frame that all kernels have."""

from onnx_wgpu.kernels.custom.planner import Custom, Threads
from onnx_wgpu.kernels.custom.source import Source, read_source

__all__ = ["Custom", "Source", "Threads", "read_source"]
