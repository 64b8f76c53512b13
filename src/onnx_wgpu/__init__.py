"""ONNX operators and models on any GPU, through WebGPU."""

from importlib import import_module
from typing import TYPE_CHECKING

from onnx_wgpu.core import __version__ as __version__
from onnx_wgpu.core.errors import DeviceError, Error, InvalidArgumentError, UnsupportedError

if TYPE_CHECKING:
    from onnx_wgpu import ops
    from onnx_wgpu.graph.session import InferenceSession
    from onnx_wgpu.graph.session.patch import patch_onnxruntime
    from onnx_wgpu.language.model import LanguageModel
    from onnx_wgpu.operators.custom.kernel import kernel
    from onnx_wgpu.operators.custom.plugins import operator
    from onnx_wgpu.runtime.compiled import compile
    from onnx_wgpu.runtime.device import Device, default_device
    from onnx_wgpu.runtime.tensor import Tensor, asarray

__all__ = [
    "Device",
    "DeviceError",
    "Error",
    "InferenceSession",
    "InvalidArgumentError",
    "LanguageModel",
    "Tensor",
    "UnsupportedError",
    "asarray",
    "compile",
    "default_device",
    "kernel",
    "operator",
    "ops",
    "patch_onnxruntime",
]

# These load on first use, so that the command starts quickly.
_HOMES = {
    "Device": "runtime.device",
    "default_device": "runtime.device",
    "Tensor": "runtime.tensor",
    "asarray": "runtime.tensor",
    "compile": "runtime.compiled",
    "kernel": "operators.custom.kernel",
    "operator": "operators.custom.plugins",
    "InferenceSession": "graph.session",
    "LanguageModel": "language.model",
    "patch_onnxruntime": "graph.session.patch",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("ops", "backend"):
            return import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
