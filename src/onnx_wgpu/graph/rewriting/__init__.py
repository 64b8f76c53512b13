"""Rewrites a graph once, at load, before any size is known."""

from onnx_wgpu.graph.rewriting.passes import rewritten

__all__ = ["rewritten"]
