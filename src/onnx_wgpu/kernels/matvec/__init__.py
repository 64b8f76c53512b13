"""A few vectors times a matrix of floats or codes, read once and never expanded in memory."""

from onnx_wgpu.kernels.matvec.codes import Codes
from onnx_wgpu.kernels.matvec.planner import MAX_VECTORS, Experts, MatVec

__all__ = ["MAX_VECTORS", "Codes", "Experts", "MatVec"]
