"""Finds, without a device, the nodes of a model that cannot run."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import suppress
from typing import NamedTuple, NoReturn

import onnx

from onnx_wgpu.compiler.tracer import rehearse
from onnx_wgpu.compiler.value import Input, Value
from onnx_wgpu.core.errors import Error, UnsupportedError
from onnx_wgpu.graph.expansion import has_body
from onnx_wgpu.graph.interpreter import Scope
from onnx_wgpu.graph.nodes import Graph, Node
from onnx_wgpu.graph.rewriting.blocked_pools import BLOCKED, unblock_pools
from onnx_wgpu.graph.rewriting.plugins import with_plugins
from onnx_wgpu.graph.signature import read_argument
from onnx_wgpu.operators.registry import HOW_TO_PLUG_IN, MICROSOFT, find_operator

#: Stands in for every size that the model leaves open.
_SAMPLE_SIZE = 2
#: Domains that ONNX Runtime writes at its highest level of optimization.
_OF_ONE_MACHINE = {BLOCKED: "the CPU", "com.ms.internal.nhwc": "the provider"}


class Refusal(NamedTuple):
    node: Node
    reason: str
    #: The nodes whose subgraphs it is in, from the outside in.
    within: tuple[Node, ...] = ()

    @property
    def place(self) -> str:
        return " in ".join(map(_called, (self.node, *reversed(self.within))))


class _NeedsData(Exception):
    """The node's shapes depend on values that only a run would give."""


def refuse_unknown_operators(graph: Graph) -> None:
    """The quick check of a session. It names each missing operator, and the first such node."""
    refused = list(_unknown_operators(graph))
    if not refused:
        return
    first, names = refused[0], list(dict.fromkeys(refusal.node.full_op for refusal in refused))
    if first.node.domain in _OF_ONE_MACHINE:  # The others are of the same kind.
        raise UnsupportedError(f"{first.place}: {first.reason}")
    others = f"; nor are {', '.join(names[1:])}" * (len(names) > 1)
    hint = f"; `onnx-wgpu inspect` lists all {len(refused)} such nodes" * (len(refused) > 1)
    if first.node.domain not in ("", MICROSOFT) and not first.node.domain.startswith("ai.onnx"):
        hint += f". If it is yours, {HOW_TO_PLUG_IN}"
    raise UnsupportedError(f"{first.place}: {first.reason}{others}{hint}")


def _unknown_operators(graph: Graph, within: tuple[Node, ...] = ()) -> Iterator[Refusal]:
    for node in graph.nodes:
        if reason := _unknown_operator(node, graph.opsets):
            yield Refusal(node, reason, within)
        for subgraph in _reachable(node, graph):
            yield from _unknown_operators(subgraph, (*within, node))


def _reachable(node: Node, graph: Graph) -> list[Graph]:
    """Its subgraphs, but for a branch that a constant rules out."""
    subgraphs = node.subgraphs
    if node.full_op == "If" and node.inputs:
        condition = graph.constants.get(node.inputs[0])
        if condition and condition.size == 1:
            subgraphs.pop("else_branch" if condition.array.item() else "then_branch", None)
    return list(subgraphs.values())


def _called(node: Node) -> str:
    return node.label if node.name or not node.outputs else f"{node.op} giving {node.outputs[0]!r}"


def _unknown_operator(node: Node, opsets: Mapping[str, int]) -> str | None:
    """Why the node cannot run whatever its inputs, if that is so."""
    if node.domain not in opsets:
        return f"the model imports no opset of {node.domain!r}"
    opset = opsets[node.domain]
    if (
        node.plugin
        or find_operator(node.op, opset, node.domain)
        or has_body(node.op, node.domain, opset)
    ):
        return None
    if node.domain in _OF_ONE_MACHINE:
        return (
            f"{node.full_op} has a layout that fits only {_OF_ONE_MACHINE[node.domain]} for which "
            "ONNX Runtime optimized this file; use the original, or save it at ORT_ENABLE_EXTENDED"
        )
    return f"the operator {node.full_op} (opset {opset}) is not supported"


def refusals(graph: Graph, proto: onnx.ModelProto) -> list[Refusal]:
    """Traces each node on sample sizes, which finds unsupported types and attributes too."""

    def refuse_to_read(value: Value) -> NoReturn:
        raise _NeedsData

    graph = unblock_pools(with_plugins(graph))
    return rehearse(lambda: list(_refusals(graph, _declared_values(proto))), refuse_to_read)


def _refusals(
    graph: Graph, known: MutableMapping[str, Value], within: tuple[Node, ...] = ()
) -> Iterator[Refusal]:
    values = ChainMap({name: Value(c.shape, c.dtype, c) for name, c in graph.constants.items()})
    values.maps.append(known)
    for node in graph.nodes:
        for subgraph in _reachable(node, graph):
            yield from _refusals(subgraph, values, (*within, node))
        if reason := _unknown_operator(node, graph.opsets):
            yield Refusal(node, reason, within)
        elif not node.subgraphs and all(name in values for name in node.needs):
            alone = Graph((), tuple(filter(None, node.outputs)), (node,), graph.opsets)
            try:
                values.update(zip(alone.outputs, Scope(values).run(alone, ()), strict=True))
            except UnsupportedError as error:
                yield Refusal(node, str(error).rpartition("): ")[2], within)
            except (Error, _NeedsData):
                continue  # The sample sizes may be at fault.


def _declared_values(proto: onnx.ModelProto) -> dict[str, Value]:
    """Stand-ins for all values whose type is known, so that one refusal does not hide the next."""
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        proto = onnx.shape_inference.infer_shapes(proto)
    values = {}
    for info in _value_infos(proto.graph):
        with suppress(Error):
            declared = read_argument(info)
            shape = [size if isinstance(size, int) else _SAMPLE_SIZE for size in declared.shape]
            if declared.element_type and declared.is_tensor:
                values[info.name] = Value(shape, declared.element_type, Input(0))
    return values


def _value_infos(graph: onnx.GraphProto) -> Iterator[onnx.ValueInfoProto]:
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            yield from _value_infos(attribute.g)
    yield from (*graph.value_info, *graph.output, *graph.input)
