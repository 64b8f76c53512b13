"""Scatter, turned round: each output row finds its own updates, so the result is deterministic."""

from onnx_wgpu.kernels.scatter.planner import Fold, LastUpdates

__all__ = ["Fold", "LastUpdates"]
