"""The gates that models put around linear attention, and on a shared expert."""

from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.symbolic import pinned
from onnx_wgpu.operators.elementwise.activations import sigmoid, softplus, swish
from onnx_wgpu.operators.linalg.matmul import product
from onnx_wgpu.operators.reductions.normalization import normalized
from onnx_wgpu.operators.reductions.reduce import widened
from onnx_wgpu.operators.registry import MICROSOFT, operator
from onnx_wgpu.operators.schema import require_floats


@operator("LinearAttentionGate", domain=MICROSOFT)
def _linear_attention_gate(
    a: Value, dt_bias: Value, decay_scale: Value, b: Value | None = None
) -> list[Value]:
    """The decay, `decay_scale * softplus(a + dt_bias)`, and with b the beta, `sigmoid(b)`."""
    require_floats(a, b)
    require_floats(dt_bias, decay_scale)
    if any(x.shape != a.shape[-1:] for x in (dt_bias, decay_scale)) or (b or a).shape != a.shape:
        raise InvalidArgumentError("b must be like a, and the others have a value for each head")
    decay = softplus(widened(a) + widened(dt_bias)) * widened(decay_scale)
    return [decay.astype(a.dtype), *([sigmoid(b)] if b else [])]


@operator("GatedRMSNorm", domain=MICROSOFT)
def _gated_rms_norm(
    X: Value, scale: Value, gate: Value, *, epsilon: float = 1e-5, activation: str = "silu"
) -> Value:
    """RMSNormalization of each run that is as long as `scale`, times the activated gate."""
    require_floats(X, scale, gate)
    size = pinned(scale.size)
    if X.rank == 0 or size == 0 or X.shape[-1] % size != 0 or gate.shape != X.shape:
        raise InvalidArgumentError("the gate must be like X, and the scale divide its last axis")
    if activation not in ("silu", "swish", "sigmoid"):
        raise InvalidArgumentError("activation is not one of silu, swish and sigmoid")
    y = normalized(X.reshape([X.size // size, size]), [1], "rms", epsilon) * widened(scale)
    activate = sigmoid if activation == "sigmoid" else swish
    return (y.reshape(X.shape) * activate(widened(gate))).astype(X.dtype)


@operator("GatedAdd", domain=MICROSOFT)
def _gated_add(X: Value, Y: Value, gate: Value, gate_weight: Value | None = None) -> Value:
    """`X + Y * gate`, with a gate for each row. With a weight, that is `sigmoid(gate @ weight)`."""
    require_floats(X, Y, gate, gate_weight)
    gate = sigmoid(product(gate, gate_weight).astype(X.dtype)) if gate_weight else gate
    if X.rank == 0 or Y.shape != X.shape or gate.shape != (*X.shape[:-1], 1):
        raise InvalidArgumentError("Y must be like X, and the gate have a value for each row")
    return X + Y * gate
