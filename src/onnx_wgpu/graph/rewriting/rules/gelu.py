"""Spelled-out GELU, `x * (1 + curve(x)) / 2`, as one function."""

from math import pi, sqrt

from onnx_wgpu.compiler.value import Value
from onnx_wgpu.graph.rewriting.matching import Match, Number, Op, Pattern
from onnx_wgpu.graph.rewriting.registry import FLOATS, Attributes, fuses
from onnx_wgpu.operators.elementwise.activations import gelu

_SCALED: Pattern = [Op("Div", "x", Number(sqrt(2))), Op("Mul", "x", Number(sqrt(0.5)))]
_CUBE: Pattern = [Op("Pow", "x", Number(3)), Op("Mul", "x", Op("Mul", "x", "x"))]
_CUBIC = Op("Mul", Op("Add", "x", Op("Mul", _CUBE, Number(0.044715))), Number(sqrt(2 / pi)))
_GATE = Op("Add", [Op("Erf", _SCALED), Op("Tanh", _CUBIC, label="tanh")], Number(1))
_HALF = Number(0.5)
_PATTERN: Pattern = [
    Op("Mul", Op("Mul", "x", _GATE), _HALF),
    Op("Mul", Op("Mul", "x", _HALF), _GATE),
    Op("Mul", Op("Mul", _GATE, _HALF), "x"),
]


def _attributes(match: Match) -> Attributes:
    return {"form": "tanh" if "tanh" in match.labelled else "none"}


@fuses("Gelu", _PATTERN, where=_attributes)
def whole_gelu(x: Value, *, form: str) -> Value | None:
    return gelu(x, approximate=form) if x.dtype in FLOATS else None
