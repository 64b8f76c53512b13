"""Group: rows sorted by their expert into tiles, so that a tile needs only one matrix."""

from onnx_wgpu.kernels.group.planner import MAX_EXPERTS, MAX_ROWS, Group

__all__ = ["MAX_EXPERTS", "MAX_ROWS", "Group"]
