"""A session's state as plain data, so that a pickle outlives the modules that wrote it."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from onnx_wgpu.core.dtypes import as_dtype
from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.core.pickles import check_version, from_plain, to_plain
from onnx_wgpu.graph.loading import Model
from onnx_wgpu.graph.nodes import Declared, Graph, Node, Reference, constant_of
from onnx_wgpu.graph.rewriting.plugins import plugins_in
from onnx_wgpu.graph.signature import ModelMetadata, NodeArg
from onnx_wgpu.operators.registry import PLUGINS

VERSION = 1


class SessionState(NamedTuple):
    model: Model
    #: None for the default device.
    adapter: str | None
    fuse: bool
    precision: str | None = None


def write_state(state: SessionState, rewritten: Graph) -> dict[str, Any]:
    """Users' operators are only named: their code does not travel."""
    model = state.model
    return {
        "version": VERSION,
        "graph": _write_graph(model.graph),
        "inputs": [_write_argument(arg) for arg in model.inputs.values()],
        "optional_inputs": [_write_argument(arg) for arg in model.optional_inputs.values()],
        "outputs": [_write_argument(arg) for arg in model.outputs],
        "metadata": asdict(model.metadata),
        "adapter": state.adapter,
        "fuse": state.fuse,
        "precision": state.precision,
        "plugins": plugins_in(rewritten),
    }


def read_state(state: Mapping[str, Any] | tuple[Model, str | None, bool]) -> SessionState:
    if isinstance(state, tuple):
        return SessionState(*state)
    check_version("session", state["version"], VERSION)
    declared = {plugin.name for plugin in PLUGINS.values()}
    for name, home in state.get("plugins", {}).items():
        if name not in declared:
            raise UnsupportedError(
                f"this session needs the plugin operator {name}, which {home} declared; "
                "import that before you unpickle the session"
            )
    inputs, optional, outputs = (
        [_read_argument(*arg) for arg in state[key]]
        for key in ("inputs", "optional_inputs", "outputs")
    )
    model = Model(
        _read_graph(state["graph"]),
        {arg.name: arg for arg in inputs},
        {arg.name: arg for arg in optional},
        tuple(outputs),
        ModelMetadata(**state.get("metadata", {})),
    )
    return SessionState(model, state["adapter"], state["fuse"], state.get("precision"))


def _write_argument(arg: NodeArg) -> tuple[Any, ...]:
    return arg.name, arg.type, arg.shape, arg.element_type and arg.element_type.name, arg.rank


def _read_argument(
    name: str, kind: str, shape: list[int | str | None], dtype: str | None, rank: int | None
) -> NodeArg:
    return NodeArg(name, kind, shape, as_dtype(dtype) if dtype else None, rank)


def _write_graph(graph: Graph) -> dict[str, Any]:
    return {
        "inputs": graph.inputs,
        "outputs": graph.outputs,
        "nodes": [_write_node(node) for node in graph.nodes],
        "opsets": dict(graph.opsets),
        "constants": {name: to_plain(data.array) for name, data in graph.constants.items()},
        "declared": [tuple(known) for known in graph.declared],
    }


def _read_graph(plain: Mapping[str, Any]) -> Graph:
    constants = {name: constant_of(from_plain(data)) for name, data in plain["constants"].items()}
    steps = tuple(_read_node(*node) for node in plain["nodes"])
    declared = tuple(Declared(*known) for known in plain.get("declared", ()))
    return Graph(plain["inputs"], plain["outputs"], steps, plain["opsets"], constants, declared)


def _write_node(node: Node) -> tuple[Any, ...]:
    attributes = {name: _write_attribute(value) for name, value in node.attributes.items()}
    return node.op, node.inputs, node.outputs, attributes, node.domain, node.name


def _read_node(
    op: str,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    attributes: Mapping[str, Any],
    domain: str,
    name: str,
) -> Node:
    attributes = {key: _read_attribute(value) for key, value in attributes.items()}
    return Node(op, inputs, outputs, attributes, domain, name)


def _write_attribute(value: Any) -> Any:
    match value:
        case tuple():
            return tuple(map(_write_attribute, value))
        case Graph():
            return {"graph": _write_graph(value)}
        case np.ndarray():
            return {"tensor": to_plain(value)}
        case Reference(name):
            return {"reference": name}
    return value


def _read_attribute(value: Any) -> Any:
    match value:
        case tuple():
            return tuple(map(_read_attribute, value))
        case {"graph": graph}:
            return _read_graph(graph)
        case {"tensor": tensor}:
            return from_plain(tensor)
        case {"reference": name}:
            return Reference(name)
    return value
