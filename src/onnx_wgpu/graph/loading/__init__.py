"""Reads a model and its weights."""

from onnx_wgpu.graph.loading.model import Model, ModelSource, load_proto, naming, read_model

__all__ = ["Model", "ModelSource", "load_proto", "naming", "read_model"]
