"""LongRoPE, where a sequence longer than the *switch* takes other angles at every position.

A graph picks its table by the tokens of one run, which is wrong for a piece of a prompt. So it is
made into two graphs, each with one table.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.graph.nodes import Graph, Node, constant_of
from onnx_wgpu.graph.ordering import producers, pruned

#: The inputs that hold or pick the angles, by operator.
_ANGLES = {
    "GroupQueryAttention": slice(7, 10),
    "RotaryEmbedding": slice(1, 4),
    "Cos": slice(1),
    "Sin": slice(1),
}
_TABLES = slice(7, 9)
_KEEPS_A_NUMBER = "Cast", "Identity", "ReduceMax", "Reshape", "Squeeze", "Unsqueeze"


class Sides(NamedTuple):
    #: The longest sequence that takes the short table.
    switch: int
    short: Graph
    long: Graph


def sides(graph: Graph, names: Mapping[str, str], offset: int | None) -> Sides | None:
    """`names` are the inputs' by role. `offset` is a provider's, for tables that lie end to end."""
    if tests := dict(_length_tests(graph, names)):
        switch, *others = set(tests.values())
        if others:
            raise UnsupportedError("the model's rotary angles switch at more than one length")
        return Sides(switch, _decided(graph, tests, False), _decided(graph, tests, True))
    if offset:
        return Sides(offset, graph, _with_tables_from(graph, offset))
    return None


def _length_tests(graph: Graph, names: Mapping[str, str]) -> Iterator[tuple[Node, int]]:
    """The comparisons that the angles depend on, and the last length at which each is false."""
    made_by = producers(graph)

    def number(name: str) -> int | None:
        data = graph.constants.get(name)
        return int(data.array.item()) if data and data.size == 1 else None

    def excess(name: str) -> int | None:
        """By how much a value's largest element exceeds the sequence's length."""
        added = 0
        while node := made_by.get(name):
            name, *rest = node.inputs or ("",)
            term = number(rest[0]) if rest else None
            if node.op in ("Add", "Sub") and term is not None:
                added += term if node.op == "Add" else -term
            elif node.op == "Gather" and term in (1, -1) and (shape := made_by.get(name)):
                is_length = shape.op == "Shape" and is_mask(shape.inputs[0])
                return added if is_length else None
            elif node.op == "ReduceSum":
                return added if is_mask(name) else None
            elif node.op not in _KEEPS_A_NUMBER:
                return None
        return added - 1 if name == names.get("position_ids") else None

    def is_mask(name: str) -> bool:
        node = made_by.get(name)
        source = node.inputs[0] if node and node.op == "Cast" else name
        return source == names.get("attention_mask")

    angles = [x for node in graph.nodes for x in node.inputs[_ANGLES.get(node.op, slice(0))]]
    for node in pruned(graph, list(filter(None, angles))).nodes:
        if node.op in ("Greater", "GreaterOrEqual"):
            bound, added = number(node.inputs[1]), excess(node.inputs[0])
            if bound is not None and added is not None:
                yield node, bound - added - (node.op == "GreaterOrEqual")


def _decided(graph: Graph, tests: Mapping[Node, int], outcome: bool) -> Graph:
    answers = {node.outputs[0]: constant_of(np.array(outcome)) for node in tests}
    nodes = tuple(node for node in graph.nodes if node not in tests)
    return replace(graph, nodes=nodes, constants={**graph.constants, **answers})


def _with_tables_from(graph: Graph, offset: int) -> Graph:
    """Only GroupQueryAttention heeds the provider's offset."""
    grouped = [node for node in graph.nodes if node.op == "GroupQueryAttention"]
    tails = {}
    for name in {name for node in grouped for name in node.inputs[_TABLES] if name}:
        table = graph.constants.get(name)
        if table is None or len(table.shape) != 2 or table.shape[0] <= offset:
            raise InvalidArgumentError(f"{name!r} has no long table of angles at row {offset}")
        tails[name] = constant_of(table.array[offset:])
    return replace(graph, constants={**graph.constants, **tails})
