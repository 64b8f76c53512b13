"""Changes of element type."""

from onnx_wgpu.compiler.value import Value, apply
from onnx_wgpu.core.dtypes import FLOAT8_E8M0FNU, as_dtype
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.operators.registry import operator


@operator("Cast")
def cast(input: Value, *, to: int, saturate: bool = True, round_mode: str = "up") -> Value:
    """Convert to the type `to`. Floats round to nearest even, or truncate to an integer type.

    Integers wrap. `saturate` applies to 8-bit floats, and `round_mode` only to float8_e8m0fnu.
    """
    target = as_dtype(to)
    if round_mode not in ("up", "down", "nearest"):
        raise InvalidArgumentError(f"round_mode {round_mode!r} is not 'up', 'down' or 'nearest'")
    if not target.is_float or target.bits != 8 or target is input.dtype:
        return input.astype(target)
    op = "cast_saturate" if saturate else "cast"
    return apply(f"{op}_{round_mode}" if target is FLOAT8_E8M0FNU else op, input, dtype=target)


@operator("CastLike")
def cast_like(
    input: Value, target_type: Value, *, saturate: bool = True, round_mode: str = "up"
) -> Value:
    """`cast` to the type of another tensor."""
    return cast(input, to=target_type.dtype.onnx, saturate=saturate, round_mode=round_mode)


@operator("BitCast")
def bit_cast(input: Value, *, to: int) -> Value:
    """The same bits, as another type of the same width."""
    target = as_dtype(to)
    if target.bits != input.dtype.bits:
        raise InvalidArgumentError(f"{target} has {target.bits} bits, not {input.dtype.bits}")
    return apply("bitcast", input, dtype=target)
