"""ONNX's standard backend interface."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.graph.nodes import read_tensor
from onnx_wgpu.graph.session import InferenceSession
from onnx_wgpu.operators.registry import LATEST_OPSET
from onnx_wgpu.runtime.device import Device

__all__ = ["prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a mapping by name, or the inputs in order. Outputs index by position or name."""
        names = [argument.name for argument in self._session.get_inputs()]
        if not isinstance(inputs, Mapping):
            values = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
            if len(values) != len(names):
                raise InvalidArgumentError(
                    f"the model takes {len(names)} inputs, not {len(values)}"
                )
            inputs = dict(zip(names, values, strict=True))
        feeds = {name: _feed(value) for name, value in inputs.items()}
        outputs = self._session.run(None, feeds)
        names = [argument.name for argument in self._session.get_outputs()]
        return namedtupledict("Outputs", names)(*outputs)


def _feed(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_feed, value))
    return read_tensor(value) if isinstance(value, onnx.TensorProto) else value


def supports_device(device: str) -> bool:
    """ONNX's test runner calls its default device "CPU"; here that is the default adapter."""
    return device.partition(":")[0].upper() in ("CPU", "GPU", "WEBGPU")


def prepare(model: onnx.ModelProto, device: str | Device = "GPU", **kwargs: Any) -> PreparedModel:
    """`device` may also be an `ow.Device`."""
    if isinstance(device, str) and not supports_device(device):
        raise UnsupportedError(f"the device {device!r} is not supported; use 'GPU'")
    chosen = None if isinstance(device, str) else device
    return PreparedModel(InferenceSession(model, device=chosen, fuse=kwargs.get("fuse", True)))


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str | Device = "GPU", **kwargs: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str | Device = "GPU",
    outputs_info: Sequence[Any] | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Run one node, at `opset_version=` or else the latest, on its inputs that are not omitted."""
    names = [name for name in node.input if name]
    if not isinstance(inputs, Mapping):
        if len(inputs) != len(names):
            raise InvalidArgumentError(f"the node takes {len(names)} inputs, not {len(inputs)}")
        inputs = dict(zip(names, inputs, strict=True))
    graph = helper.make_graph(
        [node],
        node.op_type,
        [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(names)],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    opsets = {node.domain: 1, "": kwargs.pop("opset_version", LATEST_OPSET)}
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    return run_model(helper.make_model(graph, opset_imports=imports), inputs, device, **kwargs)


is_compatible = Backend.is_compatible
