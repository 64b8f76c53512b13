"""A few vectors times a matrix of 4-bit or 8-bit codes, read once and never expanded in memory."""

from onnx_wgpu.kernels.matvec.planner import Codes, MatVec

__all__ = ["Codes", "MatVec"]
