"""What the rules for Microsoft's operators share: they call standard ones, in float64."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np

from onnx_wgpu.bench.nodes import LATEST_OPSET
from onnx_wgpu.bench.oracle import reference
from onnx_wgpu.bench.oracle.call import RULES, Call, wide
from onnx_wgpu.core.dtypes import Array, as_dtype

_Rule = Callable[[Call], Array | list[Array]]


def widened(op: str) -> Callable[[_Rule], _Rule]:
    """Registers a rule that sees floats as float64. Such results get the first float's type."""

    def register(function: _Rule) -> _Rule:
        @wraps(function)
        def narrowed(call: Call) -> list[Array]:
            floats = [x is not None and as_dtype(x.dtype).is_float for x in call.inputs]
            inputs = [wide(call[i]) if floats[i] else x for i, x in enumerate(call.inputs)]
            results, dtype = function(replace(call, inputs=inputs)), call[floats.index(True)].dtype
            results = results[: call.outputs] if isinstance(results, list) else [results]
            return [y.astype(dtype) if y.dtype == np.float64 else y for y in results]

        RULES[f"com.microsoft.{op}"] = narrowed
        return function

    return register


def standard(op: str, *inputs: Array | None, **attrs: Any) -> Array:
    return reference.results(Call(op, inputs, attrs, LATEST_OPSET, "", 1))[0]


def plus(x: Array, *terms: Array | None) -> Array:
    return sum((term for term in terms if term is not None), x)


def chosen(call: Call, *names: str) -> dict[str, Any]:
    return {name: call.attr(name) for name in names}


def dequantized(codes: Array, scale: Array, zero: Array | None) -> Array:
    return np.asarray((wide(codes) - (0 if zero is None else wide(zero))) * scale)
