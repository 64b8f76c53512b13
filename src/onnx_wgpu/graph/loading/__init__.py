"""Reads a model and its weights."""

import sys

from onnx_wgpu.graph import nodes
from onnx_wgpu.graph.loading.model import Model, ModelSource, load_proto, naming, read_model

__all__ = ["Model", "ModelSource", "load_proto", "naming", "read_model"]

# Unversioned pickles name `graph.session.InferenceSession` and `graph.loading.Model`, and then this
# module, which has moved; also `graph.signature.NodeArg`, `core.plan.Constant` and `as_dtype`.
sys.modules["onnx_wgpu.ops.nodes"] = nodes
