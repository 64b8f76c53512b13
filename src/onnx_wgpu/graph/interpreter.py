"""Applies nodes and graphs to traced values, at any opset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from onnx_wgpu.compiler.tracer import in_use
from onnx_wgpu.compiler.value import Value, constant, full
from onnx_wgpu.core.dtypes import FLOAT32, INT64, as_dtype
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.symbolic.guards import origin
from onnx_wgpu.graph.expansion import function_body
from onnx_wgpu.graph.folding import fold_shapes
from onnx_wgpu.graph.nodes import Graph, Node, Reference
from onnx_wgpu.graph.ordering import producers
from onnx_wgpu.operators.linalg.precision import at_precision, precision
from onnx_wgpu.operators.registry import LATEST_OPSET, Operator, Plugin, find_operator


def apply_node(
    op: str,
    inputs: Sequence[Value | None],
    attributes: Mapping[str, Any],
    *,
    opset: int = LATEST_OPSET,
    domain: str = "",
    outputs: int = 1,
    label: str = "",
    plugin: Plugin | None = None,
) -> list[Value]:
    """Trace one operator: by its own function, or else by its ONNX function body."""
    operator = plugin.operator if plugin else find_operator(op, opset, domain)
    if operator is None:
        body, defaults = function_body(op, domain, opset, inputs, attributes, outputs)
        scope = Scope(caller={**defaults, **attributes}, label=label or op)
        return scope.run(body, inputs, outputs=outputs)
    inputs, attributes = _attributes_as_inputs(operator, inputs, attributes)
    if "outputs" in operator.attributes:
        attributes["outputs"] = outputs
    results = operator.apply(inputs, attributes, label)
    if len(results) < outputs:
        raise InvalidArgumentError(f"{label or op} has {len(results)} outputs, not {outputs}")
    return results[:outputs]


def _attributes_as_inputs(
    operator: Operator, inputs: Sequence[Value | None], attributes: Mapping[str, Any]
) -> tuple[list[Value | None], dict[str, Any]]:
    """Earlier opsets have attributes, such as `axes`, where later ones have inputs."""
    inputs, attributes = list(inputs), dict(attributes)
    for name in attributes.keys() - set(operator.attributes):
        position = operator.input_position(name)
        if position is None:
            continue
        inputs += [None] * (position + 1 - len(inputs))
        array = np.asarray(attributes.pop(name))
        if array.dtype.kind not in "biuf":
            raise InvalidArgumentError(f"{operator.name}: {name} must hold numbers")
        if array.dtype.kind != "f" or array.size == 0:
            inputs[position] = constant(array, INT64)
        else:
            # A single float, such as Clip's min, has the type of the data.
            data = inputs[0] if array.ndim == 0 else None
            with np.errstate(over="ignore"):
                inputs[position] = constant(array, data.dtype if data else FLOAT32)
    return inputs, attributes


@dataclass
class Scope:
    """What a graph sees from outside."""

    outer: Mapping[str, Value | None] = field(default_factory=dict)
    #: The attributes of the node whose function body this is.
    caller: Mapping[str, Any] = field(default_factory=dict)
    #: Without it, every node's outputs are written to memory.
    fuse: bool = True
    #: The label of the node whose function body this is, which its own nodes then take.
    label: str = ""
    #: A loop's body is traced apart from its graph, so each scope remembers this.
    precision: str | None = field(default_factory=precision.get)

    def run(
        self, graph: Graph, inputs: Sequence[Value | None], outputs: int | None = None
    ) -> list[Value]:
        values = {name: self.outer[name] for name in graph.captures if name in self.outer}
        values.update(dict.fromkeys(graph.inputs))
        values.update(zip(graph.inputs, inputs, strict=False))

        # Constants join at their first use, since every readback looks through the values.
        def add_constants(names: Sequence[str]) -> None:
            for name in names:
                if name not in values and (data := graph.constants.get(name)):
                    values[name] = Value(data.shape, data.dtype, data)

        with in_use(values.values()), at_precision(self.precision):
            for node, finished in zip(graph.nodes, graph.last_uses, strict=True):
                add_constants(node.needs)
                results = self._apply(node, graph.opsets, values)
                values.update(pair for pair in zip(node.outputs, results, strict=False) if pair[0])
                for name in finished:
                    values.pop(name, None)
        add_constants(graph.outputs)
        wanted = [values.get(name) for name in graph.outputs[:outputs]]
        if outputs is None and None in wanted:
            missing = graph.outputs[wanted.index(None)]
            raise InvalidArgumentError(f"nothing computes the output {missing!r}")
        # A function's body may leave out an output that its caller skipped.
        return [value or constant(()) for value in wanted]

    def _apply(
        self, node: Node, opsets: Mapping[str, int], values: Mapping[str, Value | None]
    ) -> list[Value]:
        for name in node.inputs:
            if name and name not in values:
                raise InvalidArgumentError(f"{node.label}: nothing computes its input {name!r}")
        if node.domain not in opsets:
            raise UnsupportedError(f"{node.label}: the model imports no opset of {node.domain!r}")
        attributes = {}
        for name, value in node.attributes.items():
            if isinstance(value, Reference):
                value = self.caller.get(value.name)
            elif isinstance(value, Graph):
                value = _Subgraph(value, replace(self, outer=values))
            if value is not None:
                attributes[name] = value
        inputs, label = [values.get(name) for name in node.inputs], self.label or node.label
        results = apply_node(
            node.op,
            inputs,
            attributes,
            opset=opsets[node.domain],
            domain=node.domain,
            outputs=max((i + 1 for i, name in enumerate(node.outputs) if name), default=1),
            label=label,
            plugin=node.plugin,
        )
        token = origin.set(label)
        results = fold_shapes(node.op, inputs, attributes, results)
        origin.reset(token)
        if not self.fuse:
            for result in results:
                result.pinned = True
        return results


@dataclass(frozen=True)
class _Subgraph:
    graph: Graph
    scope: Scope

    def __call__(self, *inputs: Value) -> list[Value]:
        return self.scope.run(self.graph, inputs)

    @property
    def captured(self) -> dict[str, Value]:
        outer = ((name, self.scope.outer.get(name)) for name in self.graph.captures)
        return {name: value for name, value in outer if value is not None}

    def capturing(self, outer: Mapping[str, Value]) -> "_Subgraph":
        return _Subgraph(self.graph, replace(self.scope, outer=outer))

    def reads(self, position: int) -> bool:
        graph = self.graph
        used = {*graph.outputs, *(name for node in graph.nodes for name in node.needs)}
        return not used.isdisjoint(graph.inputs[position : position + 1])

    def passes_on(self, input: int, output: int) -> bool:
        made_by, name = producers(self.graph), self.graph.outputs[output]
        while (node := made_by.pop(name, None)) and node.full_op == "Identity" and node.inputs:
            name = node.inputs[0]
        return name in self.graph.inputs[input : input + 1]

    def input_rank(self, position: int) -> int | None:
        names = self.graph.inputs[position : position + 1]
        shapes = (known.shape for known in self.graph.declared if known.name in names)
        return next((len(shape) for shape in shapes if shape is not None), None)

    def declared_outputs(self) -> list[Value | None]:
        declared = {known.name: known for known in self.graph.declared}
        outputs = map(declared.get, self.graph.outputs)
        return [known and full(known.shape or (), 0, as_dtype(known.dtype)) for known in outputs]

    @property
    def outputs(self) -> int:
        return len(self.graph.outputs)
