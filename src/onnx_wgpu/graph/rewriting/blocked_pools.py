"""A lone pool in ONNX Runtime's blocked layout, as a plain one.

That layout fits one CPU, and other nodes in it are refused. But a saved QDQ network has only these:

    ReorderInput ─ MaxPool ─ ReorderOutput
"""

from dataclasses import replace

from onnx_wgpu.compiler.value import Value
from onnx_wgpu.graph.nodes import Graph, Node
from onnx_wgpu.graph.ordering import pruned
from onnx_wgpu.graph.rewriting.matching import Match, Matcher, Op, Pattern
from onnx_wgpu.graph.rewriting.registry import DOMAIN, Attributes
from onnx_wgpu.operators.convolution.windows import channels_first
from onnx_wgpu.operators.registry import declared, operator

BLOCKED = "com.microsoft.nchwc"
_POOLS: Pattern = [
    Op(f"{BLOCKED}.{name}", Op(f"{BLOCKED}.ReorderInput", "x", label="input"), label="pool")
    for name in ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool")
]


@operator("Pool", domain=DOMAIN)
def _pool(x: Value, *, op: str, window: Attributes, reads_last: bool, writes_last: bool) -> Value:
    (y,) = declared(op).apply([channels_first(x) if reads_last else x], window)
    return y.permute([0, *range(2, y.rank), 1]) if writes_last else y


def unblock_pools(graph: Graph) -> Graph:
    if BLOCKED not in graph.opsets:
        return graph
    matcher, pattern = Matcher(graph), Op(f"{BLOCKED}.ReorderOutput", _POOLS)

    def rewritten(node: Node) -> Node:
        return next(map(_plain, matcher.matches(pattern, node, allow_shared=True)), node)

    nodes, opsets = tuple(map(rewritten, graph.nodes)), {**graph.opsets, DOMAIN: 1}
    return pruned(replace(graph, nodes=nodes, opsets=opsets), graph.outputs)


def _plain(match: Match) -> Node:
    first, pool, last = match.labelled["input"], match.labelled["pool"], match.root
    attributes = {
        "op": pool.op,
        "window": pool.attributes,
        "reads_last": first.attributes.get("channels_last", 0),
        "writes_last": last.attributes.get("channels_last", 0),
    }
    return Node("Pool", first.inputs, last.outputs, attributes, DOMAIN, pool.name)
