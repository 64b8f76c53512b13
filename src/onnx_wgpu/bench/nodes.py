"""Single ONNX nodes and one-node models, built from an operator's name and Python values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx_wgpu.core.dtypes import Array
from onnx_wgpu.core.errors import InvalidArgumentError

Inputs = Sequence[Array | None]
Attrs = Mapping[str, Any]
LATEST_OPSET = onnx.defs.onnx_opset_version()


def usable_opset(opset: int | None) -> int:
    """The opset asked for, or the newest that the installed onnx knows."""
    return min(opset or LATEST_OPSET, LATEST_OPSET)


def make_node(
    op: str, inputs: Inputs, attrs: Attrs, *, opset: int | None, domain: str, outputs: int
) -> onnx.NodeProto:
    """A node with inputs `in0`, `in1`... and outputs `out0`, `out1`..."""
    node = helper.make_node(
        op,
        ["" if array is None else f"in{i}" for i, array in enumerate(inputs)],
        [f"out{i}" for i in range(outputs)],
        domain=domain,
    )
    has_schema = not domain and onnx.defs.has(op)
    declared: Mapping[str, Any] = (
        onnx.defs.get_schema(op, usable_opset(opset)).attributes if has_schema else {}
    )
    for name, value in attrs.items():
        if value is None:
            continue
        if has_schema and name not in declared:
            raise InvalidArgumentError(f"{op} has no attribute {name!r}")
        kind: Any = int(declared[name].type) if has_schema else None
        node.attribute.append(helper.make_attribute(name, _typed(value, kind), attr_type=kind))
    return node


def _typed(value: Any, kind: int | None) -> Any:
    if kind == onnx.AttributeProto.FLOAT:
        return float(value)
    if kind == onnx.AttributeProto.FLOATS:
        return [float(item) for item in value]
    if kind == onnx.AttributeProto.TENSOR and isinstance(value, np.ndarray):
        return numpy_helper.from_array(value)
    return int(value) if isinstance(value, bool) else value


def type_of(array: Array) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def make_model(
    nodes: Sequence[onnx.NodeProto], inputs: Inputs, opset: int | None
) -> onnx.ModelProto:
    """A model of nodes that all read the inputs of `make_node`. Every output is returned."""
    graph = helper.make_graph(
        nodes,
        "case",
        [
            helper.make_value_info(f"in{i}", type_of(x))
            for i, x in enumerate(inputs)
            if x is not None
        ],
        [helper.make_empty_tensor_value_info(name) for node in nodes for name in node.output],
    )
    imports = [helper.make_opsetid("", usable_opset(opset))]
    imports += [helper.make_opsetid(domain, 1) for domain in {n.domain for n in nodes} - {""}]
    return helper.make_model(graph, opset_imports=imports)


def feeds(inputs: Inputs) -> dict[str, Array]:
    return {f"in{i}": array for i, array in enumerate(inputs) if array is not None}
