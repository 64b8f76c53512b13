"""Attention with an online softmax: the scores never reach memory."""

from onnx_wgpu.kernels.attention.forms import Sizes
from onnx_wgpu.kernels.attention.planner import Attention, Rows, Undefined

__all__ = ["Attention", "Rows", "Sizes", "Undefined"]
