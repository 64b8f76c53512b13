"""Keeps the statistics of a spelled-out normalization in float32, whatever its spelling.

The square of a float16 overflows from 256 on. So the nodes from the squares to the one that applies
their root to the data take float32 forms of their inputs:

    x ─ Pow ─ ReduceMean ─ Add ─ Sqrt ─ Div   =>   x ─ Widen ─ Pow ─ ... ─ Div ─ CastLike

Types are not known yet. On other types than 16-bit floats the new nodes do nothing.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.dtypes import FLOAT32
from onnx_wgpu.graph.nodes import Graph, Node
from onnx_wgpu.graph.ordering import producers
from onnx_wgpu.graph.rewriting.registry import DOMAIN, FLOATS
from onnx_wgpu.operators.registry import operator

_SUMS = {"ReduceMean", "ReduceSum"}
_SUMS_OF_SQUARES = {"ReduceL2", "ReduceSumSquare"}
_ROOTS = {"Pow", "ReduceL2", "Sqrt"}
#: What may stand between the sum and the data. Each gives the type of its first input.
_STEPS = {"Add", "Clip", "Div", "Expand", "Max", "Mul", "Pow", "Reciprocal", "Sqrt", "Sub"}


@operator("Widen", domain=DOMAIN)
def _widen(x: Value) -> Value:
    return x.astype(FLOAT32) if x.dtype in FLOATS else x


def widen_statistics(graph: Graph) -> Graph:
    wide = _statistics(graph)
    if not wide:
        return graph
    known = {node.outputs[0] for node in wide}

    def rewritten(node: Node) -> Iterator[Node]:
        if node not in wide:
            yield node
            return
        for name in filter(None, node.inputs):
            if name not in known:
                known.add(name)
                yield Node("Widen", (name,), (_wide(name),), domain=DOMAIN, name=node.name)
        result = _wide(node.outputs[0])
        yield replace(node, inputs=tuple(map(_wide, node.inputs)), outputs=(result,))
        likes[node.outputs[0]] = like = likes.get(node.inputs[0], node.inputs[0])
        yield Node("CastLike", (result, like), node.outputs, name=node.name)

    likes: dict[str, str] = {}
    nodes = tuple(new for node in graph.nodes for new in rewritten(node))
    return replace(graph, nodes=nodes, opsets={**graph.opsets, DOMAIN: 1})


def _wide(name: str) -> str:
    return name and f"{name}\0wide"


def _statistics(graph: Graph) -> set[Node]:
    made_by = producers(graph)
    wide: set[Node] = set()
    #: The values that are yet to meet the data, and whether their root has been taken.
    pending: dict[str, bool] = {}
    for node in graph.nodes:
        if node.domain or not node.inputs or len(node.outputs) != 1:
            continue
        squares = _squares(node, graph, made_by)
        taken = [pending[name] for name in node.inputs if name in pending]
        is_sum = node.op in _SUMS_OF_SQUARES or (node.op in _SUMS and squares)
        if not is_sum and not (node.op in _STEPS and taken):
            continue
        wide.update([node, *squares])  # A variance may take off the square of a mean.
        has_data = any(name not in pending and name not in graph.constants for name in node.inputs)
        if is_sum or not (any(taken) and has_data and node.op in ("Div", "Mul")):
            pending[node.outputs[0]] = node.op in _ROOTS or (not is_sum and any(taken))
    return wide


def _squares(node: Node, graph: Graph, made_by: Mapping[str, Node]) -> list[Node]:
    """The squares among its inputs."""

    def is_square(source: Node) -> bool:
        if len(source.inputs) != 2 or len(source.outputs) != 1:
            return False
        if source.full_op == "Mul":
            return source.inputs[0] == source.inputs[1]
        power = graph.constants.get(source.inputs[1]) if source.full_op == "Pow" else None
        return bool(power and power.size == 1 and power.array.item() == 2)

    return [source for source in map(made_by.get, node.inputs) if source and is_square(source)]
