"""Linear quantization, bit-exact."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from onnx_wgpu.bench.blocks import Block, blocks, facing
from onnx_wgpu.bench.oracle.call import Call, checked_axis, rule
from onnx_wgpu.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, UINT8, Array, DType, as_dtype


def _spread(call: Call, parameter: Array | None) -> Callable[[Block], Array]:
    """Maps a block of the input to the scales or zero points that apply to it."""
    x = np.atleast_1d(call[0])
    if parameter is None or parameter.size == 1:
        single = np.zeros(1, np.float32) if parameter is None else parameter.reshape(1)
        return lambda block: single
    axis, size = checked_axis(call.attr("axis", 1), x.ndim), call.attr("block_size", 0)
    if not size:
        if parameter.shape != (x.shape[axis],):
            raise ValueError(f"a scale of shape {parameter.shape} does not fit axis {axis}")
        aligned = parameter.reshape([n if a == axis else 1 for a, n in enumerate(x.shape)])
        return lambda block: facing(aligned, block)
    if parameter.shape != tuple(-(-n // size) if a == axis else n for a, n in enumerate(x.shape)):
        raise ValueError(f"a scale of shape {parameter.shape} does not fit blocks of {size}")

    def blocked(block: Block) -> Array:
        owners = np.arange(block[axis].start, block[axis].stop) // size
        rows: Array = parameter[(*block[:axis], slice(None), *block[axis + 1 :])]
        return np.asarray(rows.take(owners, axis))

    return blocked


@rule("QuantizeLinear")
def _quantize(call: Call) -> Array:
    x, scale, zero = np.atleast_1d(call[0]), call[1], call.optional(2)
    asked = call.attr("output_dtype", 0)
    target = as_dtype((asked or UINT8) if zero is None else zero.dtype)
    if asked and as_dtype(asked) is not target:
        raise ValueError("output_dtype conflicts with the zero point's type")
    precision = as_dtype(call.attr("precision", 0) or scale.dtype)
    if precision not in (FLOAT16, BFLOAT16):
        precision = FLOAT32

    def rounded(values: Array) -> Array:
        return values.astype(precision.numpy, copy=False).astype(np.float32, copy=False)

    scales = _spread(call, rounded(scale))
    zeros = _spread(call, None if zero is None else zero.astype(np.float32))
    y = np.empty(x.shape, target.numpy)
    for block in blocks(x.shape):
        # float32 has over twice the digits of a 16-bit float, so rounding twice changes nothing.
        quotient = rounded(rounded(x[block]) / scales(block))
        y[block] = _narrow(quotient, zeros(block), target, call.attr("saturate", 1))
    return y.reshape(call[0].shape)


def _narrow(quotient: Array, zero: Array, target: DType, saturate: bool) -> Array:
    if target.is_float:
        largest = float(ml_dtypes.finfo(target.numpy).max)  # type: ignore[no-untyped-call]
        shifted = np.where(zero == 0, quotient, quotient + zero)  # keeps the sign of -0
        return np.clip(shifted, -largest, largest) if saturate or target.bits < 8 else shifted
    low, high = target.limits
    shifted = np.rint(quotient, dtype=np.float64 if target.bits > 16 else np.float32) + zero
    return np.asarray(np.minimum(np.fmax(shifted, low), high).astype(np.int32))  # NaN gives `low`


@rule("DequantizeLinear")
def _dequantize(call: Call) -> Array:
    x, scale = np.atleast_1d(call[0]), call[1]
    scales, zeros = _spread(call, scale), _spread(call, call.optional(2))
    y = np.empty(x.shape, as_dtype(call.attr("output_dtype", 0) or scale.dtype).numpy)
    for block in blocks(x.shape):
        steps = x[block].astype(np.float64) - zeros(block).astype(np.float64)
        y[block] = steps.astype(np.float32) * scales(block).astype(np.float32)
    return y.reshape(call[0].shape)
