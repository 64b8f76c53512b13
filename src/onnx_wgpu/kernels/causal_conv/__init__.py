"""A depthwise convolution along tokens, which goes on from a state and leaves the next."""

from onnx_wgpu.kernels.causal_conv.planner import CausalConv

__all__ = ["CausalConv"]
