"""The rewrites that a graph gets at load, in their order. None depends on a size."""

from dataclasses import replace

from onnx_wgpu.graph.nodes import Graph, Node
from onnx_wgpu.graph.ordering import pruned
from onnx_wgpu.graph.rewriting import rules  # noqa: F401  (Importing them fills the list.)
from onnx_wgpu.graph.rewriting.blocked_pools import unblock_pools
from onnx_wgpu.graph.rewriting.constants import fold_constants
from onnx_wgpu.graph.rewriting.plugins import with_plugins
from onnx_wgpu.graph.rewriting.projections import join_projections, move_attention_biases
from onnx_wgpu.graph.rewriting.registry import apply_rules
from onnx_wgpu.graph.rewriting.widening import widen_statistics


def rewritten(graph: Graph, *, fuse: bool) -> Graph:
    return _rewritten(with_plugins(graph), fuse)


def _rewritten(graph: Graph, fuse: bool) -> Graph:
    nodes = tuple(_with_rewritten_subgraphs(node, fuse) for node in graph.nodes)
    graph = fold_constants(pruned(unblock_pools(replace(graph, nodes=nodes)), graph.outputs))
    if fuse:
        graph = apply_rules(join_projections(move_attention_biases(graph)))
    return pruned(widen_statistics(pruned(graph, graph.outputs)), graph.outputs)


def _with_rewritten_subgraphs(node: Node, fuse: bool) -> Node:
    subgraphs = {name: _rewritten(graph, fuse) for name, graph in node.subgraphs.items()}
    return replace(node, attributes={**node.attributes, **subgraphs}) if subgraphs else node
