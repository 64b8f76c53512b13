"""Linear attention: a matrix of state for each head, taken through all tokens in one pass."""

from onnx_wgpu.kernels.linear_attention.planner import MAX_KEY_SIZE, Heads, LinearAttention

__all__ = ["MAX_KEY_SIZE", "Heads", "LinearAttention"]
