"""Matrix products, tiled through workgroup memory. Convolutions use the same kernel."""

from onnx_wgpu.kernels.matmul.planner import MatMul, Matrices

__all__ = ["MatMul", "Matrices"]
