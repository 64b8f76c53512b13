"""Joins the products that make attention's queries, keys and values into one.

    x ─ MatMul ─ Add ─ Reshape                             ┌─ Reshape
    x ─ MatMul ─ Add ─ Reshape   =>   x ─ MatMul ─ Add ─ Split ─ Reshape
    x ─ MatMul ─────── Reshape                             └─ Reshape

One wide product fills a GPU better than three narrow ones, in a third of the dispatches. The Split
is a view, and so costs nothing where heads are read through views anyway. Other products stay
apart, since what follows each of them fuses into its store.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnx_wgpu.core.plan import Constant
from onnx_wgpu.graph.nodes import Graph, Node
from onnx_wgpu.graph.ordering import producers, use_counts

_MULTI_HEAD = "com.microsoft.MultiHeadAttention"
_SPLIT_HEADS = {"Reshape", "Attention", _MULTI_HEAD, "com.microsoft.LinearAttentionGate"}
#: A large model's weights are not on the host, but so few are quickly read.
_FETCHED_BYTES = 1 << 20


class _Projection(NamedTuple):
    #: The product, and the Add of its bias if it has one.
    nodes: tuple[Node, ...]
    weights: Constant
    bias: Constant | None


def join_projections(graph: Graph) -> Graph:
    siblings: dict[object, list[_Projection]] = defaultdict(list)
    for own in _projections(graph):
        siblings[own.nodes[0].inputs[0], own.weights.shape[0], own.weights.dtype].append(own)
    constants, replaced = dict(graph.constants), dict[Node, Sequence[Node]]()
    for joined in (group for group in siblings.values() if len(group) > 1):
        replaced |= {node: () for own in joined for node in own.nodes}
        replaced[joined[0].nodes[0]] = _one_product(joined, constants)
    nodes = tuple(new for node in graph.nodes for new in replaced.get(node, [node]))
    return replace(graph, nodes=nodes, constants=constants)


def move_attention_biases(graph: Graph) -> Graph:
    """Gives MultiHeadAttention's bias back to its projections, into whose stores it then fuses."""
    made_by, constants = producers(graph), dict(graph.constants)

    def width(name: str) -> int:
        product = made_by.get(name)
        weights = product and product.full_op == "MatMul" and constants.get(product.inputs[-1])
        return weights.shape[1] if weights and len(weights.shape) == 2 else 0

    def rewritten(node: Node) -> Iterator[Node]:
        bias = (
            node.full_op == _MULTI_HEAD and len(node.inputs) > 3 and constants.get(node.inputs[3])
        )
        widths = [width(name) for name in node.inputs[:3]] if bias else []
        # With one head, keys as wide as the queries may still be a cache, which takes no bias.
        if (
            not bias
            or 0 in widths
            or bias.shape != (sum(widths),)
            or node.attributes.get("num_heads") == 1
        ):
            yield node
            return
        biased = [f"{node.outputs[0]}\0{part}" for part in "qkv"]
        parts = np.split(bias.array, np.cumsum(widths[:2]))
        for source, part, result in zip(node.inputs, parts, biased, strict=False):
            constants[f"{result} bias"] = Constant(part, bias.dtype)
            yield Node("Add", (source, f"{result} bias"), (result,), name=node.name)
        yield replace(node, inputs=(*biased, "", *node.inputs[4:]))

    nodes = tuple(new for node in graph.nodes for new in rewritten(node))
    return replace(graph, nodes=nodes, constants=constants)


def _projections(graph: Graph) -> Iterator[_Projection]:
    readers: dict[str, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for name in node.needs:
            readers[name].append(node)
    uses, shares = use_counts(graph), graph.constant_uses

    for node in graph.nodes:
        if node.full_op != "MatMul" or (len(node.inputs), len(node.outputs)) != (2, 1):
            continue
        weights, result = graph.constants.get(node.inputs[1]), node.outputs[0]
        # Shared weights would be stored twice.
        if not weights or len(weights.shape) != 2 or shares[weights] != 1:
            continue
        if weights.store and weights.nbytes > _FETCHED_BYTES:
            continue
        following = readers[result] if uses[result] == 1 else []
        bias = _bias(following[0], weights, graph.constants) if following else None
        nodes = (node, *following) if bias else (node,)
        users = {reader.full_op for reader in readers[nodes[-1].outputs[0]]} - {"Shape"}
        if users and users <= _SPLIT_HEADS:
            yield _Projection(nodes, weights, bias)


def _bias(node: Node, weights: Constant, constants: Mapping[str, Constant]) -> Constant | None:
    if node.full_op != "Add" or (len(node.inputs), len(node.outputs)) != (2, 1):
        return None
    bias = constants.get(node.inputs[0]) or constants.get(node.inputs[1])
    return bias if bias and (bias.shape, bias.dtype) == (weights.shape[1:], weights.dtype) else None


def _one_product(joined: Sequence[_Projection], constants: dict[str, Constant]) -> list[Node]:
    """Adds its weights to the constants."""
    first, dtype = joined[0].nodes[0], joined[0].weights.dtype
    weights, bias, product, total = (f"{first.outputs[0]}\0{n}" for n in ("w", "b", "xw", "xw+b"))
    widths = tuple(own.weights.shape[1] for own in joined)
    constants[weights] = Constant(np.hstack([own.weights.array for own in joined]), dtype)
    nodes = [replace(first, inputs=(first.inputs[0], weights), outputs=(product,))]
    if any(own.bias for own in joined):
        zeros = np.zeros(max(widths), dtype.numpy)
        parts = [own.bias.array if own.bias else zeros[: own.weights.shape[1]] for own in joined]
        constants[bias] = Constant(np.hstack(parts), dtype)
        nodes.append(Node("Add", (product, bias), (total,), name=first.name))
    results = tuple(own.nodes[-1].outputs[0] for own in joined)
    return [*nodes, Node("Split", nodes[-1].outputs, results, {"axis": -1, "split": widths})]
