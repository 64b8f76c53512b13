"""WGSL for converting a value from any element type to any other."""

from onnx_wgpu.core.dtypes import FLOAT8_E8M0FNU, FLOAT32, FLOAT64, INT32, INT64, DType
from onnx_wgpu.kernels.scalar.registers import narrowed, register_class

#: `saturate` matters only to 8-bit floats, and the rounding direction (up by default) only to e8m0.
CASTS = frozenset(
    f"cast{saturate}{direction}"
    for saturate in ("", "_saturate")
    for direction in ("", "_up", "_down", "_nearest")
)

_NONZERO = {
    "f32": "magnitude_bits({0}) != 0u",
    "i32": "{0} != 0i",
    "u32": "{0} != 0u",
    "f64": "({0}.x | ({0}.y << 1u)) != 0u",
    "i64": "({0}.x | {0}.y) != 0u",
    "u64": "({0}.x | {0}.y) != 0u",
}

_CONVERSIONS = {
    ("bool", "f32"): "f32({})",
    ("bool", "i32"): "i32({})",
    ("bool", "u32"): "u32({})",
    ("bool", "i64"): "vec2(u32({}), 0u)",
    ("i32", "f32"): "f32({})",
    ("i32", "u32"): "bitcast<u32>({})",
    ("i32", "i64"): "i64_from_i32({})",
    ("u32", "f32"): "f32({})",
    ("u32", "i32"): "bitcast<i32>({})",
    ("u32", "i64"): "vec2({}, 0u)",
    ("f32", "i32"): "i32({})",
    ("f32", "i64"): "i64_from_f32({})",
    ("f32", "f64"): "f64_from_f32({})",
    ("i64", "i32"): "bitcast<i32>({}.x)",
    ("i64", "u32"): "{}.x",
    ("i64", "u64"): "{}",
    ("i64", "f32"): "f32_from_i64({})",
    ("i64", "f64"): "f64_from_i64({})",
    ("u64", "i64"): "{}",
    ("u64", "f32"): "f32_from_u64({})",
    ("u64", "f64"): "f64_from_u64({})",
    ("f64", "f32"): "f32_from_f64({})",
    ("f64", "i64"): "i64_from_f64({})",
}


def cast(op: str, code: str, source: DType, target: DType) -> str:
    """WGSL that converts the variable `code` as ONNX's Cast does. `op` is one of CASTS."""
    if source is target:
        return code
    if target.kind == "bool":
        return _NONZERO[register_class(source)].format(code)
    if not target.is_float or target.bits >= 32:
        if source.is_float and target.is_integer and target.bits < 32:
            # Through a signed type, so that negative values wrap as they do in NumPy.
            code, source = _convert(code, source, INT32), INT32
            if target.bits < 8:
                # Out of range is undefined, and ONNX's own tests expect ml_dtypes' answer, 0.
                code = "zero_outside({}, {}, {})".format(code, *target.limits)
        return narrowed(_convert(code, source, target), target)

    code = f"odd_f32_from_f64({code})" if source is FLOAT64 else _convert(code, source, FLOAT32)
    saturate = "saturate" in op
    if target is FLOAT8_E8M0FNU:
        direction = op.removeprefix("cast").removeprefix("_saturate").upper() or "_UP"
        power = f"e8m0_code({code}, E8M0{direction}, {str(saturate).lower()})"
        return f"decode_{target.name}({power})"
    if saturate and target.bits == 8:
        code = f"saturate_{target.name}({code})"
    return narrowed(code, target)


def _convert(code: str, source: DType, target: DType) -> str:
    classes = register_class(source), register_class(target)
    if classes[0] == classes[1]:
        return code
    if classes in _CONVERSIONS:
        return _CONVERSIONS[classes].format(code)
    return _convert(_convert(code, source, INT64), INT64, target)
