"""When a quad should be one place in four rows, and not four neighbours. See `Access`.

Strided loads are a quarter of the size. But they never meet a ragged end of the innermost axis, and
columns get four times the teams, each with a quarter of the states to merge.
"""

from dataclasses import replace

from onnx_wgpu.core.symbolic import may_vary
from onnx_wgpu.kernels.reduce.policy import Thresholds
from onnx_wgpu.kernels.reduce.slices import Slices


def with_loads(slices: Slices, loads: str, prefers_strides: bool) -> Slices:
    """`loads` is the tunable."""
    is_wanted = loads == "strided" or (loads == "auto" and prefers_strides)
    return replace(slices, is_strided=is_wanted and slices.rows.size > 1)


def reads_better_strided(slices: Slices, limits: Thresholds) -> bool:
    if lacks_teams(slices, limits):
        return not slices.is_narrow
    if not has_ragged_quads(slices, limits):
        return False
    has_narrow_quads = slices.is_narrow and slices.columns and slices.innermost >= 4
    if not has_narrow_quads or slices.nbytes <= limits.small_bytes:
        return True
    # A narrow element is worth few instructions, and each further axis takes a division.
    is_cheap = slices.dtype.bits == 16 and len(slices.rows.axes) == 1
    return is_cheap and slices.nbytes <= limits.large_bytes and slices.count < limits.many_columns


def lacks_teams(slices: Slices, limits: Thresholds) -> bool:
    """Whether aligned columns are too few to fill the device."""
    if not (slices.columns and slices.is_aligned) or may_vary(slices.size):
        return False  # What a few sizes gain would not pay for their shader.
    is_long = slices.size >= limits.strided_aligned_rows
    return is_long and limits.tiny_bytes < slices.nbytes <= limits.small_bytes


def has_ragged_quads(slices: Slices, limits: Thresholds) -> bool:
    """Whether quads along the innermost axis fit badly, and strided ones have rows enough."""
    if slices.is_aligned or slices.rows.size == 1 or slices.row_length >= limits.ragged_row:
        return False
    is_sparse = not (slices.columns or slices.stores) and slices.row_length < 8
    if is_sparse and (slices.row_length < 4 or slices.rows.size >= 4):
        return True  # Half of the lanes of their quads would be idle.
    if slices.rows.size < 4:
        return False
    return slices.rows.size >= limits.strided_rows or slices.nbytes <= limits.slight_bytes
