"""Gather: rows of a matrix, picked by positions that are computed on load."""

from onnx_wgpu.kernels.gather.planner import NOWHERE, Take

__all__ = ["NOWHERE", "Take"]
