"""A few vectors times a matrix of floats or codes, read once and never expanded in memory."""

from onnx_wgpu.kernels.matvec.planner import Codes, Experts, MatVec

__all__ = ["Codes", "Experts", "MatVec"]
