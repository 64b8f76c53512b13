"""The right answer for one node. Shares no code with the kernels."""

import ml_dtypes
import numpy as np

from onnx_wgpu.bench.nodes import Attrs, Inputs
from onnx_wgpu.bench.oracle import (
    attention,
    decoders,
    deformation,
    detection,
    experimental,
    experts,
    matrix,
    microsoft,
    movement,
    qlinear,
    quantization,
    randomness,
    recurrent,
    reductions,
    reference,
    resizing,
    signals,
    states,
)
from onnx_wgpu.bench.oracle.call import Call, wide
from onnx_wgpu.bench.tolerance import ATOL
from onnx_wgpu.core.dtypes import Array, as_dtype
from onnx_wgpu.core.errors import Error, InvalidArgumentError, UnsupportedError

__all__ = [
    "attention",
    "decoders",
    "deformation",
    "detection",
    "expected",
    "experimental",
    "is_exact",
    "magnitude",
    "microsoft",
    "movement",
    "quantization",
    "randomness",
    "recurrent",
    "reductions",
    "resizing",
    "states",
]

_NEWEST_OPSET = 29
#: Plain sums and means are dot products with a constant.
_DOT_PRODUCTS = {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"}
_DOT_PRODUCTS |= {"AveragePool", "CumSum", "GlobalAveragePool", "ReduceMean", "ReduceSum"}
#: They multiply factors that they have made in the input's type, as ONNX Runtime does.
_ROUNDED_FACTORS = {
    "DecoderMaskedMultiHeadAttention",
    "PackedAttention",
    "PackedMultiHeadAttention",
}
_ROUNDED_FACTORS |= {"MatMulBnb4", "MatMulNBitsMlp", "MatMulNBitsQkv"}


def expected(
    op: str,
    inputs: Inputs,
    attrs: Attrs,
    *,
    opset: int | None = None,
    domain: str = "",
    outputs: int = 1,
) -> list[Array]:
    """The node's outputs, in their ONNX types, or the tensors of its sequence.

    Raises InvalidArgumentError if it has none.
    """
    arrays = [None if x is None else np.asarray(x) for x in inputs]
    call = Call(op, arrays, attrs, opset or _NEWEST_OPSET, domain, outputs)
    try:
        with np.errstate(all="ignore"):
            return reference.results(call)
    except (Error, MemoryError):
        raise
    except NotImplementedError as error:
        raise UnsupportedError(f"{op}: the oracle cannot compute this ({error})") from error
    except Exception as error:  # the reference evaluator raises whatever NumPy does
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InvalidArgumentError(f"{op}: {reason}") from error


def is_exact(op: str) -> bool:
    """Whether the operator's float outputs have one right value."""
    return op in reference.EXACT


def _rounding(call: Call) -> float:
    """Of the first input's type, in units of ATOL."""
    return float(ml_dtypes.finfo(call[0].dtype).eps) / ATOL  # type: ignore[no-untyped-call]


def magnitude(
    op: str, inputs: Inputs, attrs: Attrs, *, opset: int | None = None, domain: str = ""
) -> Array | None:
    """Each output's sum of |a*b|, or the like, for `tolerance.mismatch`. Most have none."""
    call = Call(op, inputs, attrs, _NEWEST_OPSET, domain, 1)
    if (ties := qlinear.near_ties(call)) is not None:
        return np.asarray(ties * (1.5 / ATOL), np.float32)  # One step, and not two.
    if op == "MatMulNBits":
        weights = np.abs(matrix.nbits_weights(call))
        sizes = np.abs(wide(call[0])) + matrix.nbits_permitted_error(call) / ATOL
        return np.asarray(sizes @ weights, np.float32)
    if op in ("MoE", "QMoE"):
        # The values between the two products have the input's type.
        return np.asarray(experts.mixed(call)[1] * (1 + _rounding(call)), np.float32)
    if op in _ROUNDED_FACTORS and call[0].itemsize == 2:
        largest = np.abs(wide(expected(op, inputs, attrs, domain=domain)[0])).max(initial=0)
        return np.asarray(largest * _rounding(call), np.float32)
    if op in ("DFT", "STFT"):
        return signals.typical_bin(expected(op, inputs, attrs, opset=opset)[0])
    if op not in _DOT_PRODUCTS or inputs[0] is None or not as_dtype(inputs[0].dtype).is_float:
        return None
    absolute = [
        np.abs(x.astype(np.float32)) if x is not None and as_dtype(x.dtype).is_float else x
        for x in inputs
    ]
    positive = {k: abs(v) if k in ("alpha", "beta") else v for k, v in attrs.items()}
    return expected(op, absolute, positive, opset=opset, domain=domain)[0]
