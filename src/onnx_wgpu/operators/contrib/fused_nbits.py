"""A decoder's norm with the MatMulNBits that follow it, as ONNX Runtime fuses them for WebGPU."""

from functools import partial

from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.operators.contrib.sums import plus
from onnx_wgpu.operators.elementwise.activations import swiglu
from onnx_wgpu.operators.quantization.matmul_nbits import matmul_nbits
from onnx_wgpu.operators.reductions.normalization import rms_normalization
from onnx_wgpu.operators.registry import MICROSOFT, operator
from onnx_wgpu.operators.schema import require_floats


def _normalized(
    x: Value, skip: Value | None, scale: Value | None, epsilon: float
) -> tuple[Value, list[Value]]:
    """What the products take, and the sum if there is one."""
    require_floats(x, skip, scale)
    if skip and not scale:
        raise InvalidArgumentError("skip needs norm_scale")
    summed = plus(x, skip) if skip else x
    y = rms_normalization(summed, scale, epsilon=epsilon) if scale else x
    return y, [summed.astype(x.dtype)] if skip else []


def _projected(
    x: Value, N: int, B: Value | None, scales: Value | None, bias: Value | None, **attributes: int
) -> Value:
    if not B or not scales:
        raise InvalidArgumentError("each projection needs its weights and their scales")
    return matmul_nbits(x, B, scales, None, None, bias, N=N, **attributes)


@operator("MatMulNBitsQkv", domain=MICROSOFT)
def _matmul_nbits_qkv(
    A: Value,
    skip: Value | None = None,
    norm_scale: Value | None = None,
    q_B: Value | None = None,
    q_scales: Value | None = None,
    q_bias: Value | None = None,
    k_B: Value | None = None,
    k_scales: Value | None = None,
    k_bias: Value | None = None,
    v_B: Value | None = None,
    v_scales: Value | None = None,
    v_bias: Value | None = None,
    *,
    K: int,
    Nq: int,
    Nkv: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    epsilon: float = 1e-6,
) -> list[Value]:
    """Three projections of the RMS norm of `A + skip`, and that sum."""
    if not norm_scale:
        raise InvalidArgumentError("'norm_scale' is required")
    x, summed = _normalized(A, skip, norm_scale, epsilon)
    project = partial(
        _projected, x, K=K, block_size=block_size, bits=bits, accuracy_level=accuracy_level
    )
    parts = (Nq, q_B, q_scales, q_bias), (Nkv, k_B, k_scales, k_bias), (Nkv, v_B, v_scales, v_bias)
    return [*(project(*part) for part in parts), *summed]


@operator("MatMulNBitsMlp", domain=MICROSOFT)
def _matmul_nbits_mlp(
    A: Value,
    skip: Value | None = None,
    norm_scale: Value | None = None,
    gate_B: Value | None = None,
    gate_scales: Value | None = None,
    gate_bias: Value | None = None,
    up_B: Value | None = None,
    up_scales: Value | None = None,
    up_bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    activation: str,
    bits: int = 4,
    accuracy_level: int = 0,
    epsilon: float = 1e-5,
) -> list[Value]:
    """`silu(gate) * up`, both of A or of the RMS norm of `A + skip`; and that sum."""
    if activation != "silu":
        raise UnsupportedError(f"the activation {activation!r} is not supported, only 'silu'")
    x, summed = _normalized(A, skip, norm_scale, epsilon)
    project = partial(
        _projected, x, N, K=K, block_size=block_size, bits=bits, accuracy_level=accuracy_level
    )
    gate, up = project(gate_B, gate_scales, gate_bias), project(up_B, up_scales, up_bias)
    return [swiglu(gate, up), *summed]
