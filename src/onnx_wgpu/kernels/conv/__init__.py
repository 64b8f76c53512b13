"""Convolutions: a matrix product that gathers patches while it loads, or a direct sum."""

from onnx_wgpu.kernels.conv.planner import Convolution, is_direct

__all__ = ["Convolution", "is_direct"]
