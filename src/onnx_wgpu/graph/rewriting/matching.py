"""Finds trees of nodes in a graph.

A pattern is an `Op`, a `Number`, a list of alternatives, or a string. A string names any value, and
must name the same one wherever it appears.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import isclose
from typing import NamedTuple

from onnx_wgpu.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from onnx_wgpu.graph.nodes import Graph, Node
from onnx_wgpu.graph.ordering import producers, use_counts

_COMMUTATIVE = ("Add", "Mul")
#: Exporters write constants with seven digits, or round them to a narrow type.
_TOLERANCES = {FLOAT32: 1e-6, FLOAT16: 2**-11, BFLOAT16: 2**-8, FLOAT64: 1e-15}


class Op:
    """A node whose first inputs match these. With `label`, the match keeps it under that name."""

    def __init__(self, op: str, *inputs: Pattern, label: str = "") -> None:
        self.op, self.inputs, self.label = op, inputs, label


class Number(NamedTuple):
    """A float constant of one element: this value as nearly as its type allows, or any if None."""

    value: float | None
    label: str = ""


Pattern = Op | Number | str | list["Pattern"]


def root_ops(pattern: Pattern) -> set[str]:
    """The operators that it may end in."""
    if isinstance(pattern, list):
        return {op for alternative in pattern for op in root_ops(alternative)}
    if not isinstance(pattern, Op):
        raise TypeError(f"a pattern must end in an Op, not {pattern!r}")
    return {pattern.op}


class Match(NamedTuple):
    graph: Graph
    #: The graph's name for each of the pattern's.
    values: Mapping[str, str]
    labelled: Mapping[str, Node]
    #: In the graph's order, once the match is complete.
    nodes: tuple[Node, ...]
    #: The highest rank among the numbers, to which they broadcast the result.
    rank: int = 0

    @property
    def root(self) -> Node:
        return self.nodes[-1]


class Matcher:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._made_by = producers(graph)
        self._uses = use_counts(graph)
        self._positions = {node: position for position, node in enumerate(graph.nodes)}

    def matches(self, pattern: Pattern, root: Node, *, allow_shared: bool) -> Iterator[Match]:
        """The ways in which the pattern ends at `root`."""
        for output in root.outputs[:1]:
            for match in self._match(pattern, output, Match(self.graph, {}, {}, ())):
                nodes = sorted(set(match.nodes), key=self._positions.__getitem__)
                match = match._replace(nodes=tuple(nodes))
                if allow_shared or self._is_private(match):
                    yield match

    def _is_private(self, match: Match) -> bool:
        """Whether nothing else needs its inner values."""
        inside = [name for node in match.nodes for name in node.inputs]
        inner = {node.outputs[0] for node in match.nodes[:-1]}
        is_unshared = all(inside.count(name) == self._uses[name] for name in inner)
        return is_unshared and inner.isdisjoint(match.values.values())

    def _match(self, pattern: Pattern, name: str, match: Match) -> Iterator[Match]:
        if isinstance(pattern, list):
            for alternative in pattern:
                yield from self._match(alternative, name, match)
        elif isinstance(pattern, str):
            if name and match.values.get(pattern, name) == name:
                yield match._replace(values={**match.values, pattern: name})
        elif isinstance(pattern, Number):
            if self._is_number(name, pattern.value):
                match = match._replace(rank=max(match.rank, len(self.graph.constants[name].shape)))
                yield from self._match(pattern.label, name, match) if pattern.label else [match]
        elif (node := self._made_by.get(name)) and node.full_op == pattern.op:
            if any(node.outputs[1:]) or len(node.inputs) < len(pattern.inputs):
                return
            if pattern.label:
                if match.labelled.get(pattern.label, node) is not node:
                    return
                match = match._replace(labelled={**match.labelled, pattern.label: node})
            match = match._replace(nodes=(*match.nodes, node))
            yield from self._match_all(pattern.inputs, node.inputs, match)
            if node.op in _COMMUTATIVE:
                yield from self._match_all(pattern.inputs, node.inputs[::-1], match)

    def _match_all(
        self, patterns: Sequence[Pattern], names: Sequence[str], match: Match
    ) -> Iterator[Match]:
        if not patterns:
            yield match
            return
        for further in self._match(patterns[0], names[0], match):
            yield from self._match_all(patterns[1:], names[1:], further)

    def _is_number(self, name: str, value: float | None) -> bool:
        data = self.graph.constants.get(name)
        if data is None or data.size != 1 or data.dtype not in _TOLERANCES:
            return False
        if value is None:
            return True
        # Nothing near 2 stands for it: as a power, it makes NaN of a negative base.
        is_exact = float(data.dtype.numpy.type(value)) == value
        tolerance = 0 if is_exact else _TOLERANCES[data.dtype]
        return isclose(float(data.array.item()), value, rel_tol=tolerance)
