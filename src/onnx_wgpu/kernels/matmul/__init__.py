"""Matrix products, tiled through workgroup memory. Convolutions use the same kernel."""

from onnx_wgpu.kernels.matmul.blocks import BlockMatMul
from onnx_wgpu.kernels.matmul.matrices import Matrices
from onnx_wgpu.kernels.matmul.planner import MatMul
from onnx_wgpu.kernels.matmul.tiles import Operands, Product

__all__ = ["BlockMatMul", "MatMul", "Matrices", "Operands", "Product"]
