"""Attention with an online softmax: the scores never reach memory."""

from onnx_wgpu.kernels.attention.planner import Attention, Rows, Sizes

__all__ = ["Attention", "Rows", "Sizes"]
