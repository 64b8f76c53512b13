"""Finds the ONNX function body of an operator that has no function of its own here."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.symbolic import (
    Symbolic,
    any_symbolic,
    pinned,
    simplified,
)
from onnx_wgpu.graph.nodes import Graph, read_graph, read_node, read_opsets
from onnx_wgpu.operators import schema
from onnx_wgpu.operators.registry import LATEST_OPSET


def has_body(op: str, domain: str, opset: int) -> bool:
    found = schema.find(op, opset, domain)
    if found is None or opset > LATEST_OPSET:
        return False
    return bool(found.has_function or found.has_context_dependent_function)  # type: ignore[attr-defined]


def function_body(
    op: str,
    domain: str,
    opset: int,
    inputs: Sequence[Value | None],
    attributes: Mapping[str, Any],
    outputs: int,
) -> tuple[Graph, Mapping[str, Any]]:
    """The body for these arguments, and the defaults of its attributes."""
    found: Any = schema.find(op, opset, domain)
    if not has_body(op, domain, opset):
        name = f"{domain}.{op}" if domain else op
        raise UnsupportedError(f"the operator {name} (opset {opset}) is not supported")
    for name, value in attributes.items():
        if callable(value):
            raise UnsupportedError(f"{op} is not supported with the graph attribute {name}")
    schema.check_types(found, inputs)
    defaults = onnx.NodeProto()
    defaults.attribute.extend(
        a.default_value for a in found.attributes.values() if a.default_value.type
    )
    try:
        if found.has_context_dependent_function:
            version = _nearest(found.context_dependent_function_opset_versions, opset)
            types = [
                helper.make_tensor_type_proto(
                    v.dtype.onnx,
                    [None if isinstance(n, Symbolic) else n for n in simplified(v.shape)],
                )
                if v
                else onnx.TypeProto()
                for v in inputs
            ]
            data = found.get_context_dependent_function_with_opset_version(
                version,
                _node(found, inputs, attributes, outputs).SerializeToString(),
                [proto.SerializeToString() for proto in types],
            )
        else:
            version = _nearest(found.function_opset_versions, opset)
            data = found.get_function_with_opset_version(version)
    except (
        RuntimeError,
        ValueError,
        TypeError,
        KeyError,
        onnx.shape_inference.InferenceError,
    ) as e:
        raise InvalidArgumentError(f"{op}: ONNX has no body for these arguments: {e}") from None
    body = onnx.FunctionProto.FromString(data)
    if not body.node and any(any_symbolic(simplified(value.shape)) for value in inputs if value):
        # The few bodies that depend on sizes need those of weights, which come last.
        shapes = [simplified(value.shape) for value in inputs if value]
        pinned(next(shape for shape in shapes[::-1] if any_symbolic(shape)))
        return function_body(op, domain, opset, inputs, attributes, outputs)
    if not body.node:
        raise UnsupportedError(f"{op} is not supported with these attributes and types")
    opsets = {"": version, **read_opsets(body.opset_import)}
    return read_graph(body, opsets), read_node(defaults, opsets).attributes


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _node(
    found: Any, inputs: Sequence[Value | None], attributes: Mapping[str, Any], outputs: int
) -> onnx.NodeProto:
    node = helper.make_node(
        found.name,
        [f"x{i}" if value else "" for i, value in enumerate(inputs)],
        [f"y{i}" for i in range(outputs)],
    )
    for name, value in attributes.items():
        value = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        kind = found.attributes[name].type.value
        node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    return node
