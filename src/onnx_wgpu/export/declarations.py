"""The TypeScript types of one model's inputs and outputs, which end its model.d.ts."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from onnx_wgpu.core.dtypes import as_dtype


def declarations(inputs: Sequence[Mapping[str, Any]], outputs: Sequence[Mapping[str, Any]]) -> str:
    """Names are the user's text, so they stand only in string literals."""
    feeds = (f"  {json.dumps(x['name'])}: Feed<{_array(x['dtype'])}>;\n" for x in inputs)
    results = (f"  {json.dumps(y['name'])}: Tensor<{_array(y['dtype'])}>;\n" for y in outputs)
    return (
        f"\nexport type Inputs = {{\n{''.join(feeds)}}};\n"
        f"\nexport type Outputs = {{\n{''.join(results)}}};\n"
    )


def _array(name: str) -> str:
    dtype = as_dtype(name)
    if dtype.is_float and dtype.bits >= 32:
        return f"Float{dtype.bits}Array"
    sign = "Int" if dtype.is_integer and dtype.bits >= 8 and dtype.limits[0] < 0 else "Uint"
    return f"{'Big' * (dtype.bits == 64)}{sign}{max(dtype.bits, 8)}Array"
