"""Attention with an online softmax: the scores never reach memory."""

from onnx_wgpu.kernels.attention.forms import Sizes
from onnx_wgpu.kernels.attention.planner import Attention, Rows

__all__ = ["Attention", "Rows", "Sizes"]
