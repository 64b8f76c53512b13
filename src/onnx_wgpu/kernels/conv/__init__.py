"""Convolutions: a matrix product that gathers patches while it loads, or a direct sum."""

from onnx_wgpu.kernels.conv.depthwise import Depthwise
from onnx_wgpu.kernels.conv.few_filters import FewFilters
from onnx_wgpu.kernels.conv.geometry import Geometry
from onnx_wgpu.kernels.conv.planner import Convolution, Part, is_direct

__all__ = ["Convolution", "Depthwise", "FewFilters", "Geometry", "Part", "is_direct"]
