"""Map: each output element is an expression of one element of each leaf. Strided copies too."""

from onnx_wgpu.kernels.map.planner import plan_map

__all__ = ["plan_map"]
