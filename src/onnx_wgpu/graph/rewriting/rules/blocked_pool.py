"""A lone pool in ONNX Runtime's blocked layout, as a plain one.

That layout fits one CPU, and other nodes in it are refused. But a saved QDQ network has only these:

    ReorderInput ─ MaxPool ─ ReorderOutput
"""

from onnx_wgpu.compiler.value import Value
from onnx_wgpu.graph.nodes import Node
from onnx_wgpu.graph.rewriting.matching import Match, Op, Pattern
from onnx_wgpu.graph.rewriting.registry import DOMAIN, Attributes, Replacement, rewrites
from onnx_wgpu.operators.convolution.windows import channels_first
from onnx_wgpu.operators.registry import declared, operator

_BLOCKED = Op("com.microsoft.nchwc.ReorderInput", "x", label="input")
_POOLS: Pattern = [
    Op(f"com.microsoft.nchwc.{name}", _BLOCKED, label="pool")
    for name in ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool")
]


@operator("Pool", domain=DOMAIN)
def _pool(x: Value, *, op: str, window: Attributes, reads_last: bool, writes_last: bool) -> Value:
    (y,) = declared(op).apply([channels_first(x) if reads_last else x], window)
    return y.permute([0, *range(2, y.rank), 1]) if writes_last else y


@rewrites(Op("com.microsoft.nchwc.ReorderOutput", _POOLS), allow_shared=True)
def blocked_pool(match: Match) -> Replacement:
    first, pool, last = match.labelled["input"], match.labelled["pool"], match.root
    attributes = {
        "op": pool.op,
        "window": pool.attributes,
        "reads_last": first.attributes.get("channels_last", 0),
        "writes_last": last.attributes.get("channels_last", 0),
    }
    return Replacement(Node("Pool", first.inputs, last.outputs, attributes, DOMAIN, pool.name))
