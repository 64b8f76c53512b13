"""Keeps images in the order `[batch, *spatial, channel]` from one convolution to the next.

Operators know only ONNX's order. This pass rewrites what they have traced, just before fusion.
"""

from onnx_wgpu.compiler.channels_last.propagation import with_channels_last

__all__ = ["with_channels_last"]
