"""Folds the nodes that depend only on constants, weights included."""

from collections import Counter
from dataclasses import replace

from onnx_wgpu.compiler.folding import SHAPE_ELEMENTS
from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.errors import Error
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.graph.folding import GROWN_ELEMENTS, fold
from onnx_wgpu.graph.interpreter import apply_node
from onnx_wgpu.graph.nodes import Graph, Node
from onnx_wgpu.graph.ordering import use_counts
from onnx_wgpu.operators.registry import find_operator


def fold_constants(graph: Graph) -> Graph:
    """Replace the nodes that depend only on constants, unless that would take more memory."""
    constants, uses = dict(graph.constants), use_counts(graph)
    readers = Counter({data: uses[name] for name, data in constants.items()})
    nodes = []
    for node in graph.nodes:
        results = None
        if all(name in constants for name in node.needs):
            inputs = [constants.get(name) for name in node.inputs]
            results = _folded(node, graph, inputs, readers)
        if results is None:
            nodes.append(node)
            continue
        readers.subtract(constants[name] for name in node.needs)
        for name, data in zip(node.outputs, results, strict=True):
            constants[name] = data
            readers[data] += uses[name]
    return replace(graph, nodes=tuple(nodes), constants=constants)


def _folded(
    node: Node, graph: Graph, inputs: list[Constant | None], readers: Counter[Constant]
) -> list[Constant] | None:
    opset = graph.opsets.get(node.domain, 0)
    if node.domain or node.subgraphs or not all(node.outputs) or not find_operator(node.op, opset):
        return None
    given = [data for data in inputs if data]
    if node.op == "Identity" and len(given) == len(node.outputs) == 1:
        return given
    # A stored weight goes to the GPU as it is: the host has no room for all such results.
    if any(data.store or (data.size > SHAPE_ELEMENTS and readers[data] > 1) for data in given):
        return None
    values = [Value(data.shape, data.dtype, data) if data else None for data in inputs]
    try:
        results = apply_node(
            node.op, values, node.attributes, opset=opset, outputs=len(node.outputs)
        )
    except Error:
        return None  # It is reported if the node ever runs.
    room = sum(data.nbytes for data in given)
    grows = sum(result.dtype.nbytes(result.size) for result in results) > room
    if grows and any(result.size > GROWN_ELEMENTS for result in results):
        return None
    results = fold(node.op, [value for value in values if value], node.attributes, results)
    folded = [Constant(result.host, result.dtype) for result in results if result.host is not None]
    return folded if len(folded) == len(results) else None
