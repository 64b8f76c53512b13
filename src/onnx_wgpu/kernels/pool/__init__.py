"""Pool: a reduction over each position of a sliding window."""

from onnx_wgpu.kernels.pool.planner import Pool, PoolAxis, Statistic

__all__ = ["Pool", "PoolAxis", "Statistic"]
