"""Reductions, and normalizations: reductions whose result goes back into each element."""

from onnx_wgpu.kernels.reduction.groups import NormalizeGroups
from onnx_wgpu.kernels.reduction.normalize import Normalize, Transform
from onnx_wgpu.kernels.reduction.reduce import Reduce

__all__ = ["Normalize", "NormalizeGroups", "Reduce", "Transform"]
