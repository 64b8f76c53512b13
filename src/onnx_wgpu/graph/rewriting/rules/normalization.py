"""Spelled-out LayerNorm and RMSNorm, as one kernel.

The scale and shift that follow fuse into the kernel's store, like any other map.
"""

from collections.abc import Sequence
from typing import Any

from onnx_wgpu.compiler.value import Value
from onnx_wgpu.graph.nodes import Graph, Node
from onnx_wgpu.graph.rewriting.matching import Match, Number, Op, Pattern
from onnx_wgpu.graph.rewriting.registry import FLOATS, Attributes, fuses
from onnx_wgpu.operators.reductions.normalization import normalized


def _over_root_mean_square(x: Pattern) -> Pattern:
    squares: Pattern = [Op("Pow", x, Number(2)), Op("Mul", x, x)]
    mean = Op("ReduceMean", squares, label="mean of squares")
    variance = Op("Add", mean, Number(None, "epsilon"))
    root: Pattern = [Op("Sqrt", variance), Op("Pow", variance, Number(0.5))]
    inverse: Pattern = [
        Op("Reciprocal", root),
        Op("Div", Number(1), root),
        Op("Pow", variance, Number(-0.5)),
    ]
    return [Op("Div", x, root), Op("Mul", x, inverse)]


def _attributes(match: Match) -> Attributes | None:
    axes, *others = {_kept_axes(mean, match.graph) for mean in match.labelled.values()}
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
