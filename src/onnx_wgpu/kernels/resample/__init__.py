"""Resample: weighted sums of a few neighbours along one axis."""

from onnx_wgpu.kernels.resample.linear import MAX_LINES, Line, Multilinear
from onnx_wgpu.kernels.resample.planner import Filter, Resample

__all__ = ["MAX_LINES", "Filter", "Line", "Multilinear", "Resample"]
