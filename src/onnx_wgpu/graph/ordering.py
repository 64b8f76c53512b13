"""Puts a graph's nodes in order, and drops those that no output needs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.graph.nodes import Graph, Node


def producers(graph: Graph) -> dict[str, Node]:
    return {name: node for node in graph.nodes for name in node.outputs if name}


def use_counts(graph: Graph) -> Counter[str]:
    """How often each value is an input of a node or an output of the graph."""
    return Counter([*(name for node in graph.nodes for name in node.needs), *graph.outputs])


def in_order(graph: Graph) -> Graph:
    """Each node after those it needs. Some converters write them in another order."""
    made_by, known = producers(graph), {*graph.inputs, *graph.constants}
    for name in graph.outputs:
        if name not in known and name not in made_by:
            raise InvalidArgumentError(f"nothing computes the output {name!r}")
    is_ordered = True
    for node in graph.nodes:
        for name in node.needs:
            if name not in known and name not in made_by:
                raise InvalidArgumentError(f"{node.label}: nothing computes its input {name!r}")
            is_ordered &= name in known
        for name in filter(None, node.outputs):
            if name in known:
                raise InvalidArgumentError(f"{node.label}: {name!r} already has a value")
            known.add(name)
    if is_ordered:
        return graph
    earlier = {node: [made_by[n] for n in node.needs if n in made_by] for node in graph.nodes}
    try:
        return replace(graph, nodes=tuple(TopologicalSorter(earlier).static_order()))
    except CycleError as error:
        raise InvalidArgumentError(f"{error.args[1][0].label} depends on itself") from None


def pruned(graph: Graph, outputs: Sequence[str]) -> Graph:
    """The part of the graph that computes these outputs. Its inputs stay the same."""
    needed, nodes = set(outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.needs)
            nodes.append(node)
    constants = {name: data for name, data in graph.constants.items() if name in needed}
    return replace(graph, outputs=tuple(outputs), nodes=tuple(nodes[::-1]), constants=constants)


def joined_axes(graph: Graph) -> dict[str, int | None]:
    """For each value that is read: the axis, if only Concats along one axis read its contents."""
    found: dict[str, int | None] = {}
    for node in graph.nodes:
        axis = node.attributes.get("axis") if node.op == "Concat" else None
        uses = [(name, axis) for name in node.inputs if node.op != "Shape"]
        uses += [use for each in node.subgraphs.values() for use in joined_axes(each).items()]
        for name, own in uses:
            found[name] = own if found.get(name, own) == own else None
    return found
