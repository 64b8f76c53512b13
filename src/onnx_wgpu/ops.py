"""One function per ONNX operator: arrays or Tensors in, Tensors out, without waiting."""

from onnx_wgpu.operators.eager import public_function
from onnx_wgpu.operators.registry import public_operators

__all__ = sorted(operator.function.__name__ for operator in public_operators())
globals().update({op.function.__name__: public_function(op) for op in public_operators()})


def __dir__() -> list[str]:
    return __all__
