"""Scan: running totals along one axis."""

from onnx_wgpu.kernels.scan.planner import Scan

__all__ = ["Scan"]
