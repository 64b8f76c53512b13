"""Concat: matrices with the same number of rows, side by side."""

from onnx_wgpu.kernels.concat.planner import Concat

__all__ = ["Concat"]
