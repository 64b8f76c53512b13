"""A checkpoint of transformers, config.json and safetensors, as the graph of a decoder."""

from onnx_wgpu.language.checkpoint.graph import decoder_graph
from onnx_wgpu.language.checkpoint.matrices import weight_bytes
from onnx_wgpu.language.checkpoint.settings import read_settings
from onnx_wgpu.language.checkpoint.tensors import read_tensors

__all__ = ["decoder_graph", "read_settings", "read_tensors", "weight_bytes"]
