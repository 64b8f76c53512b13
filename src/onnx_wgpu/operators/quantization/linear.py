"""Linear quantization: maps over the data and views of its scales and zero points."""

from onnx_wgpu.compiler.value import Value, apply, coordinates, full
from onnx_wgpu.core import dtypes
from onnx_wgpu.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT32, UINT8, DType, as_dtype
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.layout import Axis
from onnx_wgpu.core.shapes import Shape, ceil_div, contiguous_strides, normalize_axis
from onnx_wgpu.operators.reductions.reduce import extremum
from onnx_wgpu.operators.registry import MICROSOFT, declared, operator

_PRECISIONS = (FLOAT32, FLOAT16, BFLOAT16)
_QUANTIZED = tuple(
    dtype
    for dtype in dtypes.ALL
    if (dtype.is_integer and dtype.bits <= 16)
    or (dtype.is_float and dtype.bits <= 8 and dtype is not dtypes.FLOAT8_E8M0FNU)
)


@operator("QuantizeLinear")
def quantize_linear(
    x: Value,
    y_scale: Value,
    y_zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: bool = True,
) -> Value:
    """`saturate(round(x / y_scale) + y_zero_point)`, per tensor, per axis or blocked.

    Bit-exact: the quotient is correctly rounded in `precision`, or else in the scale's type, and
    ties go to even. NaN becomes an integer type's minimum.
    """
    target = _quantized_type(y_zero_point, output_dtype)
    exact = as_dtype(precision) if precision else y_scale.dtype
    if exact not in _PRECISIONS:
        if precision:
            raise UnsupportedError(f"precision {exact} is not one of {list(_PRECISIONS)}")
        exact = FLOAT32
    scale, zero = _spread_parameters(y_scale, y_zero_point, x.shape, axis, block_size)
    x, scale = x.astype(exact), scale.astype(exact)
    if target.is_integer:
        return apply("quantize", x, scale, zero or full(x.shape, 0, target), dtype=target)
    # As codes, which saves decoding the zero point and the result.
    raw = dtypes.RAW[target.bits]
    zero_code = apply("bitcast", zero, dtype=raw) if zero else full(x.shape, 0, raw)
    saturates = full(x.shape, bool(saturate), dtypes.BOOL)
    code = apply(f"quantize_{target.name}", x, scale, zero_code, saturates, dtype=raw)
    return apply("bitcast", code, dtype=target)


@operator("DequantizeLinear")
def dequantize_linear(
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    """`(x - x_zero_point) * x_scale`, per tensor, per axis or blocked, computed in float32."""
    target = as_dtype(output_dtype) if output_dtype else x_scale.dtype
    if target not in _PRECISIONS:
        raise InvalidArgumentError(f"the output is {target}; give an output_dtype of {_PRECISIONS}")
    scale, zero = _spread_parameters(x_scale, x_zero_point, x.shape, axis, block_size)
    if zero:
        wide = INT32 if x.dtype.is_integer else FLOAT32
        x = apply("sub", x.astype(wide), zero.astype(wide))
    return apply("mul", x.astype(FLOAT32), scale.astype(FLOAT32), dtype=target)


@operator("QuantizeLinear", domain=MICROSOFT)
def _quantize_linear_of_microsoft(
    x: Value, y_scale: Value, y_zero_point: Value | None = None, *, axis: int = 1
) -> list[Value]:
    """It brought 4 and 16 bits to opsets before 21."""
    return declared("QuantizeLinear").apply([x, y_scale, y_zero_point], {"axis": axis})


@operator("DequantizeLinear", domain=MICROSOFT)
def _dequantize_linear_of_microsoft(
    x: Value, x_scale: Value, x_zero_point: Value | None = None, *, axis: int = 1
) -> list[Value]:
    return declared("DequantizeLinear").apply([x, x_scale, x_zero_point], {"axis": axis})


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Value) -> tuple[Value, Value, Value]:
    """uint8 data, its scale and its zero point, chosen to span the values of `x` and 0."""
    # The least value is minus the greatest of the negated ones, so one reduction finds both.
    twice = x.view([2, x.size], [0, 1])
    peaks = extremum(apply("where", coordinates(twice.shape, 0) > 0, -twice, twice), [1], "max")
    # Likewise one dispatch gives the scale and the zero point.
    above, below = (apply("max", peaks.view([2], [0], side), 0.0) for side in (0, 1))
    span = above + below
    scale = apply("where", span <= 0.0, 1.0, apply("div_exact", span, 255.0))
    zero = apply("quantize", below, scale, full((), 0, UINT8))
    both = apply("where", coordinates([2], 0) > 0, zero.astype(FLOAT32), scale)
    both.pinned = True
    scale, zero = both.view([], [], 0), both.view([], [], 1).astype(UINT8)
    return quantize_linear(x, scale, zero), scale, zero


def _quantized_type(zero_point: Value | None, output_dtype: int) -> DType:
    asked = as_dtype(output_dtype) if output_dtype else None
    if zero_point and asked and asked is not zero_point.dtype:
        raise InvalidArgumentError(
            f"output_dtype {asked} conflicts with a {zero_point.dtype} zero point"
        )
    target = zero_point.dtype if zero_point else asked or UINT8
    if target not in _QUANTIZED:
        raise InvalidArgumentError(f"cannot quantize to {target}; use one of {list(_QUANTIZED)}")
    return target


def _spread_parameters(
    scale: Value, zero: Value | None, shape: Shape, axis: int, block_size: int
) -> tuple[Value, Value | None]:
    """Views that give each element of the data its scale and its zero point."""
    if block_size < 0:
        raise InvalidArgumentError(f"block_size {block_size} is negative")
    if zero and zero.shape != scale.shape and not zero.size == scale.size == 1:
        raise InvalidArgumentError("the zero point must have the shape of the scale")
    axes = _parameter_axes(scale, shape, axis, block_size)
    return scale.view_axes(axes), zero and zero.view_axes(axes)


def _parameter_axes(scale: Value, shape: Shape, axis: int, block_size: int) -> list[Axis]:
    if scale.size == 1 and (scale.rank <= 1 or block_size == 0):
        return [Axis(size, 0) for size in shape]
    axis = normalize_axis(axis, len(shape))
    if block_size == 0:
        if scale.shape != (shape[axis],):
            raise InvalidArgumentError(
                f"a scale for axis {axis} must have shape [{shape[axis]}], or else a block_size"
            )
        return [Axis(size, int(i == axis)) for i, size in enumerate(shape)]
    blocks = [block_size if i == axis else 1 for i in range(len(shape))]
    wanted = tuple(map(ceil_div, shape, blocks))
    if scale.shape != wanted:
        raise InvalidArgumentError(
            f"blocks of {block_size} along axis {axis} need a scale of shape {list(wanted)}"
        )
    return list(map(Axis, shape, contiguous_strides(wanted), blocks))
