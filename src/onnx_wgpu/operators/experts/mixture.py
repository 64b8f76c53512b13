"""MoE and QMoE. Tokens are routed on the GPU, and nothing is read back."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from onnx_wgpu.compiler.value import Value, apply, from_sizes, reinterpreted
from onnx_wgpu.core.dtypes import FLOAT32, RAW, UINT8, UINT32
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.symbolic import pinned
from onnx_wgpu.kernels.matvec import Codes
from onnx_wgpu.operators.elementwise.activations import gelu, relu, swish
from onnx_wgpu.operators.experts.products import Matrices, Routes
from onnx_wgpu.operators.indexing.gather import gather_elements
from onnx_wgpu.operators.indexing.selection import topk
from onnx_wgpu.operators.quantization.weights import BlockWeights
from onnx_wgpu.operators.reductions.normalization import softmax
from onnx_wgpu.operators.reductions.reduce import total, widened
from onnx_wgpu.operators.registry import MICROSOFT, operator
from onnx_wgpu.operators.schema import refuse, require_floats

_PLAIN: dict[str, Callable[[Value], Value]] = {
    "relu": relu,
    "relu2": lambda x: relu(x) * relu(x),
    "gelu": lambda x: gelu(x, approximate="tanh"),
    "silu": swish,
    "identity": lambda x: x,
}
_GATED = "swiglu", "geglu"


class _Activation(NamedTuple):
    kind: str
    #: With 2, a row of fc1's results is all gates and then all linear parts. Else they alternate.
    fusion: int
    alpha: float
    beta: float
    limit: float
    limits_after: bool

    def __call__(self, x: Value, linear: Value | None = None) -> Value:
        if self.kind in _PLAIN:
            return _PLAIN[self.kind](x) * linear if linear else _PLAIN[self.kind](x)
        if not linear:
            axis, half = x.rank - 1, x.shape[-1] // 2
            start, step = (half, 1) if self.fusion == 2 else (1, 2)
            x, linear = x.narrow(axis, 0, half, step), x.narrow(axis, start, half, step)
        if self.kind == "geglu":
            return gelu(x, approximate="tanh") * linear
        if self.limit == inf:
            return swish(x, alpha=self.alpha) * (linear + self.beta)
        gate = swish(x if self.limits_after else apply("min", x, self.limit), alpha=self.alpha)
        gate = apply("min", gate, self.limit) if self.limits_after else gate
        return gate * (apply("max", apply("min", linear, self.limit), -self.limit) + self.beta)


@operator("MoE", domain=MICROSOFT)
def _moe(
    input: Value,
    router_probs: Value,
    fc1_experts_weights: Value,
    fc1_experts_bias: Value | None = None,
    fc2_experts_weights: Value | None = None,
    fc2_experts_bias: Value | None = None,
    fc3_experts_weights: Value | None = None,
    fc3_experts_bias: Value | None = None,
    *,
    k: int = 1,
    normalize_routing_weights: bool = False,
    use_sparse_mixer: bool = False,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = inf,
    swiglu_limit_after_activation: bool = False,
) -> Value:
    """`router_probs` are logits. Weights are `[expert, row, depth]`."""
    refuse(use_sparse_mixer=use_sparse_mixer)
    weights = fc1_experts_weights, fc2_experts_weights, fc3_experts_weights
    biases = fc1_experts_bias, fc2_experts_bias, fc3_experts_bias
    require_floats(input, *weights, *biases)
    layers = [
        Matrices(x, _stack_shape(x), b) if x else None for x, b in zip(weights, biases, strict=True)
    ]
    numbers = activation_alpha, activation_beta, swiglu_limit, swiglu_limit_after_activation
    activation = _Activation(activation_type, swiglu_fusion, *numbers)
    return _mixed(input, _routed(router_probs, k, normalize_routing_weights), layers, activation)


@operator("QMoE", domain=MICROSOFT)
def _quantized_moe(
    input: Value,
    router_probs: Value,
    fc1_experts_weights: Value,
    fc1_scales: Value | None = None,
    fc1_experts_bias: Value | None = None,
    fc2_experts_weights: Value | None = None,
    fc2_scales: Value | None = None,
    fc2_experts_bias: Value | None = None,
    fc3_experts_weights: Value | None = None,
    fc3_scales: Value | None = None,
    fc3_experts_bias: Value | None = None,
    fc1_zero_points: Value | None = None,
    fc2_zero_points: Value | None = None,
    fc3_zero_points: Value | None = None,
    router_weights: Value | None = None,
    *other_scales: Value,
    k: int = 1,
    normalize_routing_weights: bool = False,
    use_sparse_mixer: bool = False,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = inf,
    swiglu_limit_after_activation: bool = False,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    block_size: int = 0,
    quant_type: str = "int",
    weights_prepacked: int = -1,
    accuracy_level: int = 0,
) -> Value:
    """MoE, with weights packed along their depth. A row is one block unless `block_size` says."""
    refuse(use_sparse_mixer=use_sparse_mixer)
    refuse(**{f"quant_type {quant_type!r}": quant_type != "int", "a global scale": other_scales})
    refuse(**{"a weight that is prepacked for CUDA": weights_prepacked == 1})
    require_floats(input, fc1_experts_bias, fc2_experts_bias, fc3_experts_bias)
    parts = (
        (fc1_experts_weights, fc1_scales, fc1_zero_points, fc1_experts_bias),
        (fc2_experts_weights, fc2_scales, fc2_zero_points, fc2_experts_bias),
        (fc3_experts_weights, fc3_scales, fc3_zero_points, fc3_experts_bias),
    )
    widths = fc1_expert_weight_bits, fc2_expert_weight_bits, fc3_expert_weight_bits
    layers = [
        _quantized(packed, scales, zeros, bias, bits or expert_weight_bits, block_size)
        if packed
        else None
        for (packed, scales, zeros, bias), bits in zip(parts, widths, strict=True)
    ]
    numbers = activation_alpha, activation_beta, swiglu_limit, swiglu_limit_after_activation
    activation = _Activation(activation_type, swiglu_fusion, *numbers)
    routing = _routed(router_probs, k, normalize_routing_weights, router_weights)
    return _mixed(input, routing, layers, activation)


def _stack_shape(weights: Value) -> tuple[int, int, int]:
    if weights.rank != 3 or weights.size == 0:
        raise InvalidArgumentError("the experts' weights must be [expert, row, depth]")
    experts, rows, depth = pinned(weights.shape)
    return experts, rows, depth


def _quantized(
    packed: Value,
    scales: Value | None,
    zeros: Value | None,
    biases: Value | None,
    bits: int,
    block_size: int,
) -> Matrices:
    if bits not in (2, 4, 8):
        raise UnsupportedError("bits other than 2, 4 and 8 are not supported")
    if (
        not scales
        or not scales.dtype.is_float
        or any(x.dtype is not UINT8 for x in (packed, zeros) if x)
    ):
        raise InvalidArgumentError("weights and zero points must be uint8, and need float scales")
    experts, rows, row_bytes = _stack_shape(packed)
    depth = row_bytes * 8 // bits
    pinned(tuple(x.shape for x in (scales, zeros) if x))
    codes = Codes(experts * rows, depth, bits, block_size if block_size > 0 else depth)
    if depth % codes.block_size != 0 or scales.size != codes.rows * codes.blocks:
        raise InvalidArgumentError(f"the scales must fit {rows} rows of {depth} in whole blocks")
    if zeros and zeros.rank == 2:  # With one for each row, those of an expert are packed together.
        zeros = reinterpreted(zeros, RAW[bits]).reshape(
            [experts, zeros.size * 8 // bits // experts]
        )
        zeros = zeros.narrow(1, 0, rows).astype(FLOAT32)
    return Matrices(BlockWeights.of(codes, packed, scales, zeros), (experts, rows, depth), biases)


class _Routing(NamedTuple):
    #: Both are `[token, k]`.
    experts: Value
    weights: Value
    #: Of all experts.
    total: int


def _routed(logits: Value, k: int, normalizes: bool, weights: Value | None = None) -> _Routing:
    require_floats(logits, weights)
    if (
        logits.rank != 2
        or not 0 < k <= logits.shape[1]
        or (weights or logits).shape != logits.shape
    ):
        raise InvalidArgumentError(
            f"the router must give [token, expert], with {k} experts or more"
        )
    best, experts = topk(logits, from_sizes([k]), index_dtype=UINT32.numpy)
    if weights:
        chosen = widened(gather_elements(weights, experts, axis=1))
        chosen = chosen / total(chosen, [1]) if normalizes else chosen
    elif normalizes:
        chosen = softmax(widened(best))
    else:
        chosen = gather_elements(softmax(widened(logits)), experts, axis=1)
    return _Routing(experts, chosen, logits.shape[1])


def _mixed(
    x: Value, routing: _Routing, layers: list[Matrices | None], activation: _Activation
) -> Value:
    first, last, third = layers
    if activation.kind not in (*_PLAIN, *_GATED):
        raise InvalidArgumentError(f"activation_type is not one of {[*_PLAIN, *_GATED]}")
    if not first or not last or x.rank not in (2, 3):
        raise InvalidArgumentError("needs an input of 2 or 3 axes, and the weights of fc1 and fc2")
    (experts, width, inner), tokens = last.shape, routing.experts.shape[0]
    is_fused = activation.kind in _GATED and not third
    before = [first, *filter(None, [third])]
    if any(layer.shape != (routing.total, inner * (1 + is_fused), width) for layer in before):
        raise InvalidArgumentError("the router, fc1, fc2 and fc3 do not fit together")
    if experts != routing.total or x.shape[-1] != width or x.size != tokens * width:
        raise InvalidArgumentError(f"the input must have {tokens} tokens of {width}")
    if any(y.biases and y.biases.shape != y.shape[:2] for y in (*before, last)):
        raise InvalidArgumentError("a bias must hold a value for each row of each expert")
    if tokens == 0:
        return x

    routes = Routes(routing.experts, [*before, last])
    rows = routes.spread(x.reshape([tokens, width]))
    hidden = activation(*(routes.product(rows, layer) for layer in before)).astype(x.dtype)
    y = routes.collected(routes.product(hidden, last))
    y = total(y * routing.weights.reshape([*routing.weights.shape, 1]), [1])
    return y.reshape(x.shape).astype(x.dtype)
