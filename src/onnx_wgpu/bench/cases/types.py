"""Element types as case files spell them."""

import onnx

from onnx_wgpu.bench.cases.schema import suggestion
from onnx_wgpu.core import dtypes
from onnx_wgpu.core.errors import InvalidArgumentError

_WGSL_NAMES = {"f32": "float32", "f16": "float16", "i32": "int32", "u32": "uint32"}
#: NumPy's names, then ONNX's (`float`, `float8e4m3fn`, and those that are refused).
_NUMBERS = {dtype.name: dtype.onnx for dtype in dtypes.ALL} | {
    name.lower(): number for name, number in onnx.TensorProto.DataType.items() if number
}


def element_type(name: str) -> dtypes.DType:
    key = name.strip().lower()
    key = _WGSL_NAMES.get(key, key)
    if key not in _NUMBERS:
        raise InvalidArgumentError(f"unknown type {name[:40]!r}{suggestion(name, _NUMBERS)}")
    return dtypes.as_dtype(_NUMBERS[key])
