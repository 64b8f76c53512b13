"""Rewrites that change a graph's constants, once, at load."""

from collections import Counter
from dataclasses import replace

import numpy as np

from onnx_wgpu.compiler.folding import SHAPE_ELEMENTS
from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.dtypes import FLOAT32
from onnx_wgpu.core.errors import Error
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.graph.folding import GROWN_ELEMENTS, fold
from onnx_wgpu.graph.interpreter import apply_node
from onnx_wgpu.graph.nodes import Graph, Node
from onnx_wgpu.graph.ordering import producers, use_counts
from onnx_wgpu.operators.registry import find_operator

#: In units of the result. A folded mean is rounded before it cancels, here with an error of 1.5e-5.
_MAX_FOLDED_MEAN = 256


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


def fold_batch_normalization(graph: Graph) -> Graph:
    """Scale a Conv's weights and shift its bias, in place of the BatchNormalization after it.

    float16 weights would lose digits. There the normalization fuses into the Conv's store instead.
    """
    made_by, uses = producers(graph), use_counts(graph)
    constants, nodes = dict(graph.constants), {node: node for node in graph.nodes}
    readers: Counter[Constant | None] = Counter()
    for name, count in uses.items():
        readers[constants.get(name)] += count
    for norm in graph.nodes:
        conv = made_by.get(norm.inputs[0]) if _is_inference_norm(norm) else None
        if not conv or (conv.domain, conv.op) != ("", "Conv") or uses[norm.inputs[0]] != 1:
            continue
        names = [*filter(None, conv.inputs[1:]), *norm.inputs[1:]]
        if len(names) not in (5, 6) or not all(name in constants for name in names):
            continue
        weights, *vectors = (constants[name] for name in names)
        if weights.dtype is not FLOAT32 or readers[weights] != 1:
            continue
        if any(vector.shape != weights.shape[:1] for vector in vectors):
            continue
        *bias, scale, shift, mean, variance = (v.array.astype(np.float64) for v in vectors)
        with np.errstate(all="ignore"):
            factor = scale / np.sqrt(variance + norm.attributes.get("epsilon", 1e-5))
            exact = (weights.array.T * factor).T, (sum(bias) - mean) * factor + shift
            arrays = [array.astype(weights.dtype.numpy, order="C") for array in exact]
            cancels = (abs(mean * factor) > _MAX_FOLDED_MEAN).any()
        if cancels or not all(np.isfinite(array).all() for array in arrays):
            continue
        fresh = [f"{norm.outputs[0]}\0{part}" for part in ("weights", "bias")]
        constants.update(zip(fresh, (Constant(a, weights.dtype) for a in arrays), strict=True))
        del nodes[conv]
        nodes[norm] = replace(conv, inputs=(conv.inputs[0], *fresh), outputs=norm.outputs[:1])
    return replace(graph, nodes=tuple(nodes.values()), constants=constants)


def _is_inference_norm(node: Node) -> bool:
    return (
        (node.domain, node.op, len(node.inputs)) == ("", "BatchNormalization", 5)
        and not any(node.outputs[1:])
        and not node.attributes.get("training_mode")
        and isinstance(node.attributes.get("epsilon", 0.0), float)
    )
