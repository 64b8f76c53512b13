"""ONNX graphs as plain Python values, which are quicker to walk than protobuf."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from onnx_wgpu.core.dtypes import Array, as_dtype
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.core.shapes import Shape, check_shape
from onnx_wgpu.operators.registry import Plugin


@dataclass(frozen=True)
class Reference:
    """In a function's body, an attribute that takes its value from the caller's."""

    name: str


class Declared(NamedTuple):
    name: str
    #: ONNX's number for it.
    dtype: int
    #: With 0 for a size that varies. None if the rank does too.
    shape: Shape | None


@dataclass(frozen=True, eq=False)
class Node:
    """An omitted input or output has the name ""."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    domain: str = ""
    name: str = ""
    #: The user's operator that runs it, once the graph is rewritten.
    plugin: Plugin | None = None

    @property
    def label(self) -> str:
        return f"{self.op} {self.name!r}" if self.name else self.op

    @property
    def full_op(self) -> str:
        return f"{self.domain}.{self.op}" if self.domain else self.op

    @property
    def subgraphs(self) -> dict[str, Graph]:
        return {name: value for name, value in self.attributes.items() if isinstance(value, Graph)}

    @cached_property
    def needs(self) -> list[str]:
        """Its inputs, and the outer values that its subgraphs use."""
        subgraphs = self.subgraphs.values()
        return [*filter(None, self.inputs), *(n for graph in subgraphs for n in graph.captures)]


@dataclass(frozen=True, eq=False)
class Graph:
    """A graph or a function's body, with its nodes in order."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    opsets: Mapping[str, int]
    constants: Mapping[str, Constant] = field(default_factory=dict)
    #: A subgraph's inputs and outputs that declare a tensor's type.
    declared: tuple[Declared, ...] = ()

    @cached_property
    def captures(self) -> list[str]:
        own = {*self.inputs, *self.constants, *(n for node in self.nodes for n in node.outputs)}
        used = [*(name for node in self.nodes for name in node.needs), *self.outputs]
        return [name for name in dict.fromkeys(used) if name not in own]

    @cached_property
    def constant_uses(self) -> Counter[Constant]:
        """How often each constant is read, under any of its names."""
        used = [*(name for node in self.nodes for name in node.needs), *self.outputs]
        return Counter(self.constants[name] for name in used if name in self.constants)

    @cached_property
    def last_uses(self) -> list[list[str]]:
        """For each node, the names that nothing needs after it."""
        last = {n: i for i, node in enumerate(self.nodes) for n in (*node.needs, *node.outputs)}
        finished: list[list[str]] = [[] for _ in self.nodes]
        for name in last.keys() - set(self.outputs):
            finished[last[name]].append(name)
        return finished


def standard_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def read_opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {standard_domain(entry.domain): entry.version for entry in imports}


def read_graph(
    proto: onnx.GraphProto | onnx.FunctionProto,
    opsets: Mapping[str, int],
    stored: Mapping[str, Constant] | None = None,
) -> Graph:
    """Initializers and Constant nodes both become constants. `stored` has those left in files."""
    stored = stored or {}
    constants: dict[str, Constant] = {}
    if isinstance(proto, onnx.GraphProto):
        constants = {
            t.name: stored.get(t.name) or constant_of(read_tensor(t)) for t in proto.initializer
        }
        constants |= {t.values.name: constant_of(_dense(t)) for t in proto.sparse_initializer}
        inputs = tuple(info.name for info in proto.input if info.name not in constants)
        outputs = tuple(info.name for info in proto.output)
    else:
        inputs, outputs = tuple(proto.input), tuple(proto.output)
    nodes = []
    for node in (read_node(node, opsets) for node in proto.node):
        value = node.attributes.get("value")
        is_constant = (node.domain, node.op) == ("", "Constant") and node.outputs
        if is_constant and isinstance(value, np.ndarray):
            constants[node.outputs[0]] = constant_of(value)
        else:
            nodes.append(node)
    return Graph(inputs, outputs, tuple(nodes), opsets, constants)


def constant_of(array: Array) -> Constant:
    return Constant(array, as_dtype(array.dtype))


def read_node(proto: onnx.NodeProto, opsets: Mapping[str, int]) -> Node:
    attributes = {attribute.name: _attribute(attribute, opsets) for attribute in proto.attribute}
    inputs, outputs = tuple(proto.input), tuple(proto.output)
    return Node(
        proto.op_type, inputs, outputs, attributes, standard_domain(proto.domain), proto.name
    )


def read_tensor(proto: onnx.TensorProto) -> Array:
    as_dtype(proto.data_type)
    if proto.data_location == proto.EXTERNAL:
        raise InvalidArgumentError(
            f"tensor {proto.name!r} has external data; give the model by its path"
        )
    try:
        return numpy_helper.to_array(proto)
    except (ValueError, TypeError) as error:
        raise InvalidArgumentError(f"tensor {proto.name!r} is damaged: {error}") from None


def _dense(proto: onnx.SparseTensorProto) -> Array:
    """Its indices are flat, or else a row of coordinates for each value."""
    values, indices, shape = read_tensor(proto.values), read_tensor(proto.indices), (*proto.dims,)
    check_shape(shape)
    dense = np.zeros(shape, values.dtype)
    try:
        flat = np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices
        if flat.shape != values.shape or (flat < 0).any():
            raise ValueError("its indices do not fit its values")
        dense.reshape(-1)[flat] = values
    except (IndexError, ValueError, TypeError) as error:
        raise InvalidArgumentError(f"tensor {proto.values.name!r} is damaged: {error}") from None
    return dense


def _declared(info: onnx.ValueInfoProto) -> Declared | None:
    tensor = info.type.tensor_type
    shape = tuple(max(size.dim_value, 0) for size in tensor.shape.dim)
    known = Declared(info.name, tensor.elem_type, shape if tensor.HasField("shape") else None)
    return known if tensor.elem_type else None


def _attribute(proto: onnx.AttributeProto, opsets: Mapping[str, int]) -> Any:
    if proto.ref_attr_name:
        return Reference(proto.ref_attr_name)

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(plain, value))
        if isinstance(value, onnx.GraphProto):
            declared = filter(None, map(_declared, (*value.input, *value.output)))
            return replace(read_graph(value, opsets), declared=tuple(declared))
        if isinstance(value, onnx.TensorProto):
            return read_tensor(value)
        if isinstance(value, onnx.SparseTensorProto):
            return _dense(value)
        if isinstance(value, onnx.TypeProto):
            return value.SerializeToString()
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return plain(onnx.helper.get_attribute_value(proto))
