"""Refuses a model that nests too deeply for Python's stack, or whose functions explode."""

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import onnx

from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError

#: Protobuf reads no deeper a file.
MAX_SUBGRAPHS = 32
#: Running a loop takes some 25 of Python's 1,000 frames.
MAX_LOOPS = 16
#: What inlining may add. Forty functions that each call the next twice would make a trillion.
MAX_INLINED_NODES = 1_000_000
TOO_DEEP = (
    f"the model nests too deeply: subgraphs may nest {MAX_SUBGRAPHS} deep, and loops {MAX_LOOPS}"
)

_Name = tuple[str, str, str]


class _Extent(NamedTuple):
    """Of some nodes, once the functions that they call are inlined."""

    subgraphs: int = 0
    loops: int = 0
    inlined: int = 0


def check_nesting(model: onnx.ModelProto) -> None:
    bodies = {(f.domain, f.name, f.overload): f.node for f in model.functions}
    calls = {
        name: {_called(node) for node, _, _ in _nodes(body)} & bodies.keys()
        for name, body in bodies.items()
    }
    extents: dict[_Name, _Extent] = {}
    try:
        for name in TopologicalSorter(calls).static_order():
            extents[name] = _extent(bodies[name], extents, is_inlined=True)
    except CycleError as error:
        raise InvalidArgumentError(
            f"of the model's functions, {error.args[1][0][1]} calls itself"
        ) from None
    whole = _extent(model.graph.node, extents, is_inlined=False)
    if whole.subgraphs > MAX_SUBGRAPHS or whole.loops > MAX_LOOPS:
        raise UnsupportedError(TOO_DEEP)
    if whole.inlined > MAX_INLINED_NODES:
        raise UnsupportedError(f"the model's functions come to over {MAX_INLINED_NODES:,} nodes")


def _extent(
    nodes: Iterable[onnx.NodeProto], functions: dict[_Name, _Extent], *, is_inlined: bool
) -> _Extent:
    deepest = most_loops = inlined = 0
    for node, subgraphs, loops in _nodes(nodes):
        body = functions.get(_called(node), _Extent())
        deepest = max(deepest, subgraphs + body.subgraphs)
        most_loops = max(most_loops, loops + body.loops)
        inlined += body.inlined + is_inlined
    return _Extent(deepest, most_loops, inlined)


def _called(node: onnx.NodeProto) -> _Name:
    return node.domain, node.op_type, node.overload


def _nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[tuple[onnx.NodeProto, int, int]]:
    """Each node at any depth, with the subgraphs and the loops that its own subgraphs lie in."""
    pending = [(nodes, 0, 0)]
    while pending:
        nodes, subgraphs, loops = pending.pop()
        for node in nodes:
            graphs = [a.g for a in node.attribute if a.HasField("g")]
            graphs += [graph for a in node.attribute for graph in a.graphs]
            within = subgraphs + bool(graphs), loops + (bool(graphs) and node.op_type != "If")
            yield node, *within
            pending += [(graph.node, *within) for graph in graphs]
