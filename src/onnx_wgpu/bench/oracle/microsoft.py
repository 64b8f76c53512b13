"""Microsoft's operators for encoders, from standard operators in float64."""

from dataclasses import replace
from math import prod

import numpy as np

from onnx_wgpu.bench.nodes import LATEST_OPSET
from onnx_wgpu.bench.oracle import reference
from onnx_wgpu.bench.oracle.call import Call
from onnx_wgpu.bench.oracle.composing import chosen, dequantized, plus, standard, widened
from onnx_wgpu.core.dtypes import Array


@widened("Gelu")
@widened("BiasGelu")
@widened("FastGelu")
def _gelu(call: Call) -> Array:
    form = "tanh" if call.op == "FastGelu" else "none"
    return standard("Gelu", plus(call[0], call.optional(1)), approximate=form)


@widened("QuickGelu")
def _quick_gelu(call: Call) -> Array:
    return standard("Swish", call[0], alpha=call.attr("alpha", 1.702))


@widened("BiasSplitGelu")
def _bias_split_gelu(call: Call) -> Array:
    linear, gate = np.split(call[0] + call[1], 2, axis=-1)
    return np.asarray(linear * standard("Gelu", gate))


def _standardized(x: Array, epsilon: float) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return np.asarray(centred / np.sqrt(np.square(centred).mean(-1, keepdims=True) + epsilon))


@widened("SkipLayerNormalization")
def _skip_layer_normalization(call: Call) -> list[Array]:
    x, epsilon = plus(call[0], call[1], call.optional(4)), call.attr("epsilon", 1e-12)
    y = plus(_standardized(x, epsilon) * call[2], call.optional(3))
    statistics = x.mean(-1, keepdims=True), (x.var(-1, keepdims=True) + epsilon) ** -0.5
    return [y, *(each.astype(np.float32) for each in statistics), x]


@widened("EmbedLayerNormalization")
def _embed_layer_normalization(call: Call) -> list[Array]:
    """Without ids every token is of the first segment. Only the ones of a mask count."""
    ids, segments, mask, positions = call[0], call.optional(1), call.optional(7), call.optional(8)
    x = call[2][ids] + call[3][np.arange(ids.shape[1]) if positions is None else positions]
    if segments is not None or call.optional(4) is not None:
        x = x + call[4][0 if segments is None else segments]
    y = plus(_standardized(x, call.attr("epsilon", 1e-12)) * call[5], call.optional(6))
    return [y, np.broadcast_to(mask == 1, ids.shape).sum(1, np.int32), x]


@widened("QEmbedLayerNormalization")
def _quantized_embed_layer_normalization(call: Call) -> list[Array]:
    tables = (
        None if call.optional(i) is None else dequantized(call[i], call[i + 6], call[i + 11])
        for i in range(2, 7)
    )
    inputs = *call.inputs[:2], *tables, call.optional(7)
    return reference.results(replace(call, op="EmbedLayerNormalization", inputs=inputs))


@widened("SkipGroupNorm")
def _skip_group_norm(call: Call) -> list[Array]:
    axis = -1 if call.attr("channels_last", 1) else 1
    skip = np.moveaxis(call[3], axis, -1) if call[3].ndim == 4 else call[3][:, None, None]
    x = np.moveaxis(plus(np.moveaxis(call[0], axis, -1), skip, call.optional(4)), -1, axis)
    return [*reference.results(replace(call, op="GroupNorm", inputs=(x, call[1], call[2]))), x]


@widened("GroupNorm")
def _group_norm(call: Call) -> Array:
    axis = -1 if call.attr("channels_last", 1) else 1
    x = np.moveaxis(call[0], axis, 1)
    y = _standardized(x.reshape(len(x), call.attr("groups"), -1), call.attr("epsilon", 1e-5))
    y = np.moveaxis(y.reshape(x.shape), 1, -1) * call[1] + call[2]
    y = standard("Swish", y) if call.attr("activation") else y
    return np.asarray(np.moveaxis(y, -1, axis))


@widened("FusedMatMul")
@widened("TransposeMatMul")
def _fused_matmul(call: Call) -> Array:
    def matrices(x: Array, name: str) -> Array:
        x = np.moveaxis(x, 0, -2) if call.attr(f"transBatch{name}") else x
        return x.swapaxes(-1, -2) if call.attr(f"trans{name}") and x.ndim > 1 else x

    return np.asarray(matrices(call[0], "A") @ matrices(call[1], "B") * call.attr("alpha", 1))


@widened("GemmFastGelu")
def _gemm_fast_gelu(call: Call) -> Array:
    return standard("Gelu", plus(call[0] @ call[1], call.optional(2)), approximate="tanh")


@widened("BiasSoftmax")
def _bias_softmax(call: Call) -> Array:
    width = prod(call[0].shape[call.attr("axis", 1) :])
    x, bias = (call[i].reshape(-1, width) for i in (0, 1))
    times = len(x) // len(bias)
    bias = bias.repeat(times, 0) if call.attr("is_inner_broadcast") else np.tile(bias, (times, 1))
    return standard("Softmax", x + bias).reshape(call[0].shape)


@widened("GridSample")
def _grid_sample(call: Call) -> Array:
    mode = call.attr("mode", "bilinear").removeprefix("bi")
    return standard(
        "GridSample", *call.inputs, mode=mode, **chosen(call, "align_corners", "padding_mode")
    )


@widened("FusedGemm")
def _fused_gemm(call: Call) -> Array:
    y = standard("Gemm", *call.inputs, **chosen(call, "alpha", "beta", "transA", "transB"))
    given = {name: call.attr(f"activation_{name}") for name in ("alpha", "beta", "gamma")}
    return standard(call.attr("activation"), y, **given)


@widened("FusedConv")
def _fused_conv(call: Call) -> Array:
    window = chosen(call, "auto_pad", "dilations", "group", "pads", "strides")
    y = plus(standard("Conv", *call.inputs[:3], **window), call.optional(3))
    activation, numbers = call.attr("activation", "Identity"), call.attr("activation_params", ())
    if activation == "Clip":
        return np.asarray(np.clip(y, *numbers))
    return standard(activation, y, **dict(zip(("alpha", "beta"), numbers, strict=False)))


@widened("NhwcConv")
def _nhwc_conv(call: Call) -> Array:
    window = chosen(call, "auto_pad", "dilations", "group", "pads", "strides")
    x, w = (np.moveaxis(call[i], -1, 1) for i in (0, 1))
    return np.moveaxis(standard("Conv", x, w, *call.inputs[2:], **window), 1, -1)


@widened("MatMulIntegerToFloat")
def _matmul_integer_to_float(call: Call) -> Array:
    a, b = (dequantized(call[i], call[2 + i], call.optional(4 + i)) for i in range(2))
    return plus(a @ b, call.optional(6))


@widened("DynamicQuantizeMatMul")
def _dynamic_quantize_matmul(call: Call) -> Array:
    step = Call("DynamicQuantizeLinear", [call[0].astype(np.float32)], {}, LATEST_OPSET, "", 3)
    a, b = dequantized(*reference.results(step)), dequantized(call[1], call[2], call.optional(3))
    return plus(a @ b, call.optional(4))


@widened("DynamicQuantizeLSTM")
def _dynamic_quantize_lstm(call: Call) -> list[Array]:
    def weights(codes: Array, scale: Array, zero: Array) -> Array:
        scale, zero = (x.reshape(len(x), 1, -1) for x in (scale, zero))
        return dequantized(codes, scale, zero).swapaxes(1, 2)

    w, r = weights(call[1], call[8], call[9]), weights(call[2], call[10], call[11])
    inputs = call[0], w, r, *call.inputs[3:8]
    return reference.results(replace(call, op="LSTM", domain="", inputs=inputs))
