"""Spelled-out LayerNorm and RMSNorm, as one kernel.

The scale and shift that follow fuse into the kernel's store, like any other map.
"""

from collections.abc import Sequence
from typing import Any

from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.dtypes import FLOAT16, FLOAT64
from onnx_wgpu.graph.nodes import Graph, Node
from onnx_wgpu.graph.rewriting.matching import Match, Number, Op, Pattern
from onnx_wgpu.graph.rewriting.registry import FLOATS, Attributes, fuses
from onnx_wgpu.operators.reductions.normalization import normalized


def _over_root_mean_square(x: Pattern) -> Pattern:
    squares: Pattern = [Op("Pow", x, Number(2)), Op("Mul", x, x)]
    mean = Op("ReduceMean", squares)
    variance = Op("Add", mean, Number(None, "epsilon"))
    root: Pattern = [Op("Sqrt", variance), Op("Pow", variance, Number(0.5))]
    inverse: Pattern = [
        Op("Reciprocal", root),
        Op("Div", Number(1), root),
        Op("Pow", variance, Number(-0.5)),
    ]
    return [Op("Div", x, root), Op("Mul", x, inverse)]


def _attributes(match: Match) -> Attributes | None:
    axes, *others = {_kept_axes(n, match.graph) for n in match.nodes if n.op == "ReduceMean"}
    epsilon = float(match.graph.constants[match.values["epsilon"]].array.item())
    if others or not axes or not epsilon > 0:
        return None
    kind = "standardize" if "mean" in match.labelled else "rms"
    return {"axes": axes, "kind": kind, "epsilon": epsilon}


def _kept_axes(mean: Node, graph: Graph) -> tuple[int, ...] | None:
    """The axes of a reduction that names them and keeps its rank."""
    axes = mean.attributes.get("axes")
    if len(mean.inputs) > 1 and mean.inputs[1] in graph.constants:
        axes = tuple(graph.constants[mean.inputs[1]].array.reshape(-1).tolist())
    is_list = isinstance(axes, tuple) and all(type(axis) is int for axis in axes)
    return axes if is_list and mean.attributes.get("keepdims", 1) == 1 else None


_CENTRED = Op("Sub", "x", Op("ReduceMean", "x", label="mean"))
_PATTERN = [_over_root_mean_square(_CENTRED), _over_root_mean_square("x")]


@fuses("Normalization", _PATTERN, where=_attributes)
def normalization(x: Value, *, axes: Sequence[int], kind: Any, epsilon: float) -> Value | None:
    own = sorted({axis % x.rank for axis in axes if -x.rank <= axis < x.rank})
    if x.dtype not in FLOATS or len(own) != len(axes):
        return None
    return normalized(x, own, kind, epsilon).astype(x.dtype)


def _between_casts(match: Match) -> Attributes | None:
    attributes, to = _attributes(match), match.root.attributes.get("to")
    is_wide = match.labelled["widening"].attributes.get("to") == FLOAT64.onnx
    # A smaller epsilon would vanish in float32.
    if not attributes or not is_wide or attributes["epsilon"] < 1e-30:
        return None
    return attributes if to == FLOAT16.onnx else None


_WIDENED = [Op("Cast", x, label="widening") for x in (_CENTRED, "x")]


@fuses(
    "WideNormalization",
    Op("Cast", [_over_root_mean_square(x) for x in _WIDENED]),
    where=_between_casts,
)
def wide_normalization(x: Value, *, axes: Sequence[int], kind: Any, epsilon: float) -> Value | None:
    """PyTorch exports that of float16 in float64. Between 16 bits, float32 will do."""
    return normalization(x, axes=axes, kind=kind, epsilon=epsilon) if x.dtype is FLOAT16 else None
