"""The arithmetic of every kernel: a WGSL library, and a compiler of expressions that calls it."""

from onnx_wgpu.kernels.scalar.compiler import (
    check,
    function,
    guess,
    is_emulated,
    is_long,
    must_be_stored,
)
from onnx_wgpu.kernels.scalar.library import link
from onnx_wgpu.kernels.scalar.registers import literal, wgsl_type

__all__ = [
    "check",
    "function",
    "guess",
    "is_emulated",
    "is_long",
    "link",
    "literal",
    "must_be_stored",
    "wgsl_type",
]
