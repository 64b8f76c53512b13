"""How values of each element type are held and spelled in WGSL."""

import numpy as np

from onnx_wgpu.core.dtypes import FLOAT64, DType
from onnx_wgpu.core.expr import Scalar

_SMALLEST_NORMAL = float(np.finfo(np.float32).smallest_normal)


def register_class(dtype: DType) -> str:
    """The suffix of the library functions for this type: f32, i32, u32, f64, i64, u64 or bool."""
    if dtype.kind == "bool":
        return "bool"
    return dtype.kind[0] + ("64" if dtype.bits == 64 else "32")


def wgsl_type(dtype: DType) -> str:
    """The type of a value in registers. 64-bit values are (low, high) pairs of words."""
    return "vec2<u32>" if dtype.bits == 64 else register_class(dtype)


def narrowed(code: str, dtype: DType) -> str:
    """`code`, a full register, rounded or wrapped to the values that `dtype` has."""
    if dtype.bits >= 32 or dtype.kind == "bool":
        return code
    return f"{'round' if dtype.is_float else 'wrap'}_{dtype.name}({code})"


def literal(value: Scalar, dtype: DType) -> str:
    """WGSL for `value`, rounded or wrapped to `dtype`."""
    if dtype.kind == "bool":
        return "true" if value else "false"
    if dtype is FLOAT64:
        return _pair(int(np.float64(value).view(np.uint64)))
    if dtype.is_float:
        return _float(float(value), dtype)
    if dtype.bits == 64:
        return _pair(int(value))
    least = dtype.limits[0]
    wrapped = (int(value) - least) % (1 << dtype.bits) + least
    if dtype.kind == "uint":
        return f"{wrapped}u"
    return f"{wrapped}i" if wrapped >= 0 else f"i32({wrapped})"


def _pair(bits: int) -> str:
    return f"vec2<u32>({bits & 0xFFFFFFFF:#x}u, {bits >> 32 & 0xFFFFFFFF:#x}u)"


def _float(value: float, dtype: DType) -> str:
    with np.errstate(all="ignore"):
        single = np.array(value).astype(dtype.numpy).astype(np.float32)
    bits, rounded = int(single.view(np.uint32)), float(single)
    if bits and not _SMALLEST_NORMAL <= abs(rounded) < np.inf:
        # Constant evaluation refuses infinities and NaN, and may lose -0 and subnormals.
        return f"from_bits({bits:#x}u)"
    return f"{rounded:.9g}f" if rounded >= 0 else f"({rounded:.9g}f)"
