"""Hands nodes to users' operators. This comes first, so that no rule takes one for ours."""

from dataclasses import replace

from onnx_wgpu.graph.nodes import Graph, Node
from onnx_wgpu.operators.registry import PLUGINS, find_plugin

DOMAIN = "onnx_wgpu.plugin"


def with_plugins(graph: Graph) -> Graph:
    """Each such node holds its plugin. So it keeps it if that is declared again, and no Program
    of its graph is stored."""
    if not PLUGINS:
        return graph

    def rewritten(node: Node) -> Node:
        subgraphs = {name: with_plugins(inner) for name, inner in node.subgraphs.items()}
        if subgraphs:
            node = replace(node, attributes={**node.attributes, **subgraphs})
        plugin = node.domain in graph.opsets and find_plugin(node.op, node.domain)
        return replace(node, op=plugin.name, domain=DOMAIN, plugin=plugin) if plugin else node

    nodes = tuple(map(rewritten, graph.nodes))
    is_used = any(node.plugin for node in nodes)
    return replace(
        graph, nodes=nodes, opsets={**graph.opsets, DOMAIN: 1} if is_used else graph.opsets
    )


def plugins_in(graph: Graph) -> dict[str, str]:
    """Of a rewritten graph: by the name of each, where it was declared."""
    found = {node.op: node.plugin.home for node in graph.nodes if node.plugin}
    for node in graph.nodes:
        for inner in node.subgraphs.values():
            found |= plugins_in(inner)
    return found
