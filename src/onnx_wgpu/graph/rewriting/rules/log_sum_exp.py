"""Log(ReduceSum(Exp(x))) as one node, which neither overflows nor rounds a sum near 1 to 1."""

from onnx_wgpu.graph.nodes import Node
from onnx_wgpu.graph.rewriting.matching import Match, Op
from onnx_wgpu.graph.rewriting.registry import Replacement, rewrites


@rewrites(Op("Log", Op("ReduceSum", Op("Exp", "x"), label="sum")), allow_shared=True)
def log_sum_exp(match: Match) -> Replacement:
    log, total = match.root, match.labelled["sum"]
    inputs = (match.values["x"], *total.inputs[1:])
    node = Node("ReduceLogSumExp", inputs, log.outputs, total.attributes, name=log.name)
    return Replacement(node)
