"""GatherBlockQuantized: only the slices that are picked get dequantized."""

from onnx_wgpu.compiler.value import Value, full, reinterpreted
from onnx_wgpu.core.dtypes import FLOAT32, RAW, UINT8
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.layout import Axis
from onnx_wgpu.core.shapes import ceil_div, contiguous_strides, normalize_axis
from onnx_wgpu.core.symbolic import pinned
from onnx_wgpu.operators.movement.positions import slice_positions, take
from onnx_wgpu.operators.registry import MICROSOFT, operator
from onnx_wgpu.operators.schema import INDEX_TYPES, require_floats


@operator("GatherBlockQuantized", domain=MICROSOFT)
def _gather_block_quantized(
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Gather from a table that is quantized in blocks. An index out of range gives zeros.

    uint8 packs codes of `bits` along the last axis, and its zero point defaults to their middle.
    """
    require_floats(scales)
    if data.dtype.bits not in (4, 8) or indices.dtype not in INDEX_TYPES or bits not in (2, 4, 8):
        raise InvalidArgumentError("needs data of 4 or 8 bits, integer indices, and 2, 4 or 8 bits")
    if zero_points and (zero_points.dtype is not data.dtype or zero_points.rank != data.rank):
        raise InvalidArgumentError("zero_points must have the type and the rank of the data")
    gather_axis, quantize_axis = (
        normalize_axis(axis, data.rank) for axis in (gather_axis, quantize_axis)
    )
    pinned(tuple(x.shape for x in (data, scales, zero_points) if x))  # They are a model's weights.
    middle = 0
    if data.dtype is UINT8:
        data, middle = _unpacked(data, bits), 1 << bits - 1
        zero_points = zero_points and _unpacked(zero_points, bits)
    blocks = [1] * data.rank
    blocks[quantize_axis] = block_size or max(data.shape[quantize_axis], 1)
    counts = tuple(map(ceil_div, data.shape, blocks))
    fits = scales.rank == data.rank and block_size >= 0
    if not fits or any(n not in (1, m) for n, m in zip(scales.shape, counts, strict=True)):
        raise InvalidArgumentError(f"blocks of {block_size} need scales of shape {list(counts)}")
    # A row of packed zero points is padded to a byte.
    if zero_points and (zero_points.shape[:-1] != counts[:-1] or zero_points.shape < counts):
        raise InvalidArgumentError(f"zero_points must hold {list(counts)} values")

    positions = slice_positions(data.shape, indices, gather_axis)

    def picked(x: Value) -> Value:
        rows = take(x, positions, data.shape[gather_axis + 1 :], fallback=full((), 0, x.dtype))
        return rows.astype(FLOAT32)

    def spread(x: Value) -> Value:
        strides = (
            step * (n > 1) for n, step in zip(x.shape, contiguous_strides(x.shape), strict=True)
        )
        return x.view_axes(list(map(Axis, data.shape, strides, blocks)))

    codes = picked(data) - (picked(spread(zero_points)) if zero_points else middle)
    return (codes * picked(spread(scales))).astype(scales.dtype)


def _unpacked(x: Value, bits: int) -> Value:
    return reinterpreted(x, RAW[bits]).reshape([*x.shape[:-1], x.shape[-1] * 8 // bits])
