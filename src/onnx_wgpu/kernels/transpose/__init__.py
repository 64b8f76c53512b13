"""Transpose: a map that reads one input across its rows, through tiles in workgroup memory."""

from onnx_wgpu.kernels.transpose.planner import plan_transpose

__all__ = ["plan_transpose"]
