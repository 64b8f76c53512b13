"""Rewrites spelled-out normalizations, GELU and attention into single nodes.

Sizes and ranks are not known yet. So each new node keeps the steps that it replaces, and takes
those if its inputs turn out not to fit (see `fused.py`).
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import pi, sqrt
from typing import Any

from onnx_wgpu.graph.nodes import Graph, Node
from onnx_wgpu.graph.ordering import producers
from onnx_wgpu.graph.rewriting.fused import DOMAIN
from onnx_wgpu.graph.rewriting.matching import Match, Matcher, Number, Op, Pattern

#: A fused operator, the pattern's names for its inputs, and its attributes.
Fused = tuple[str, tuple[str, ...], Mapping[str, Any]]
Rule = tuple[Pattern, Callable[[Match, Graph], Fused | None]]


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


def _normalization(match: Match, graph: Graph) -> Fused | None:
    """The scale and shift that follow fuse into the kernel's store, like any other map."""
    axes, *others = {_kept_axes(mean, graph) for mean in match.labelled.values()}
    epsilon = float(graph.constants[match.values["epsilon"]].array.item())
    if others or not axes or not epsilon > 0:
        return None
    kind = "standardize" if "mean" in match.labelled else "rms"
    return "Normalization", ("x",), {"axes": axes, "kind": kind, "epsilon": epsilon}


def _kept_axes(mean: Node, graph: Graph) -> tuple[int, ...] | None:
    """The axes of a reduction that names them and keeps its rank."""
    axes = mean.attributes.get("axes")
    if len(mean.inputs) > 1 and mean.inputs[1] in graph.constants:
        axes = tuple(graph.constants[mean.inputs[1]].array.reshape(-1).tolist())
    is_list = isinstance(axes, tuple) and all(type(axis) is int for axis in axes)
    return axes if is_list and mean.attributes.get("keepdims", 1) == 1 else None


def _gelu(curve: Op, approximate: str) -> Rule:
    gate, half = Op("Add", curve, Number(1)), Number(0.5)
    pattern: Pattern = [
        Op("Mul", Op("Mul", "x", gate), half),
        Op("Mul", Op("Mul", "x", half), gate),
        Op("Mul", Op("Mul", gate, half), "x"),
    ]
    return pattern, lambda match, _: ("Gelu", ("x",), {"form": approximate})


def _attention(match: Match, graph: Graph) -> Fused | None:
    axis = match.labelled["softmax"].attributes.get("axis", -1 if graph.opsets[""] >= 13 else 1)
    inputs = "q", "transposed k", "v", "mask", "factor", "divisor", "axes", "lowest", "zero"
    if "row max" in match.labelled and not match.labelled["row max"].attributes.get("keepdims", 1):
        return None
    casts = [node.attributes.get("to") for node in match.labelled.values() if node.op == "Cast"]
    undefined = next((kind for guard, kind in _GUARDS.items() if guard in match.labelled), "nan")
    attributes = {"axis": axis, "casts": casts, "undefined": undefined}
    if product := match.labelled.get("scaled product"):
        given = {name: value for name, value in product.attributes.items() if value}
        if given.keys() - {"alpha", "transB"} or product.attributes.get("alpha") == 0:
            return None
        attributes |= given
    return "Attention", inputs, attributes


def _maybe_cast(pattern: Pattern, label: str) -> Pattern:
    return [Op("Cast", pattern, label=label), pattern]


_CENTRED = Op("Sub", "x", Op("ReduceMean", "x", label="mean"))
_SCALED: Pattern = [Op("Div", "x", Number(sqrt(2))), Op("Mul", "x", Number(sqrt(0.5)))]
_CUBE: Pattern = [Op("Pow", "x", Number(3)), Op("Mul", "x", Op("Mul", "x", "x"))]
_CUBIC = Op("Mul", Op("Add", "x", Op("Mul", _CUBE, Number(0.044715))), Number(sqrt(2 / pi)))
_PRODUCT = Op("MatMul", "q", "transposed k")
_SCORES: Pattern = [
    Op("Mul", _PRODUCT, "factor"),
    Op("Div", _PRODUCT, "divisor"),
    _PRODUCT,
    Op("com.microsoft.FusedMatMul", "q", "transposed k", label="scaled product"),
]
_MASKED: Pattern = [Op("Add", _maybe_cast(_SCORES, "scores"), "mask"), _SCORES]
_SOFTMAX = _maybe_cast(Op("Softmax", _maybe_cast(_MASKED, "masked"), label="softmax"), "weights")
# Two guards against a row whose keys are all masked: PyTorch's, and that of ONNX's function body.
_GUARDS = {"is nan": "zero", "row max": "zero if masked"}
_LOWEST: Pattern = [Op("CastLike", "lowest", "mask"), "lowest"]
_ALL_MASKED = Op("Equal", Op("ReduceMax", "mask", "axes", label="row max"), _LOWEST)
_WEIGHTS: Pattern = [
    Op("Where", Op("IsNaN", _SOFTMAX, label="is nan"), Number(0), _SOFTMAX),
    Op("Where", _ALL_MASKED, [Op("CastLike", "zero", _SOFTMAX), "zero"], _SOFTMAX),
    _SOFTMAX,
]

_RULES: list[Rule] = [
    (_over_root_mean_square(_CENTRED), _normalization),
    (_over_root_mean_square("x"), _normalization),
    _gelu(Op("Erf", _SCALED), "none"),
    _gelu(Op("Tanh", _CUBIC), "tanh"),
    (Op("MatMul", _WEIGHTS, "v"), _attention),
]
_LAST_STEPS = ("Div", "Mul", "MatMul")


def fuse_log_sum_exp(graph: Graph) -> Graph:
    """Log(ReduceSum(Exp(x))) as one node, which neither overflows nor rounds a sum near 1 to 1."""
    made_by = producers(graph)

    def source(node: Node | None, op: str) -> Node | None:
        found = made_by.get(node.inputs[0]) if node and node.inputs else None
        return found if found and (found.domain, found.op) == ("", op) else None

    def rewritten(node: Node) -> Node:
        total = source(node, "ReduceSum") if (node.domain, node.op) == ("", "Log") else None
        exp = source(total, "Exp")
        if total is None or exp is None:
            return node
        inputs = (*exp.inputs, *total.inputs[1:])
        return Node("ReduceLogSumExp", inputs, node.outputs, total.attributes, name=node.name)

    return replace(graph, nodes=tuple(map(rewritten, graph.nodes)))


def fuse_patterns(graph: Graph) -> Graph:
    """The nodes that were replaced are left in, unused."""
    if "" not in graph.opsets:
        return graph
    matcher = Matcher(graph)
    nodes = tuple(
        _fused(node, matcher) if node.op in _LAST_STEPS and node.outputs else node
        for node in graph.nodes
    )
    return replace(graph, nodes=nodes, opsets={**graph.opsets, DOMAIN: 1})


def _fused(root: Node, matcher: Matcher) -> Node:
    graph = matcher.graph
    for pattern, rewrite in _RULES:
        for match in matcher.matches(pattern, root):
            if fused := rewrite(match, graph):
                op, names, attributes = fused
                original = Graph((), root.outputs, matcher.in_order(match), graph.opsets)
                inputs = tuple(match.values.get(name, "") for name in names)
                attributes = {**attributes, "rank": match.rank, "steps": original}
                return Node(op, inputs, root.outputs, attributes, DOMAIN, root.name)
    return root
