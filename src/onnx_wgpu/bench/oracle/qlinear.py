"""Microsoft's operators on quantized tensors, as real numbers that are rounded once."""

from collections.abc import Callable

import numpy as np

from onnx_wgpu.bench.oracle.call import Call, rule, wide
from onnx_wgpu.bench.oracle.composing import chosen, dequantized, plus, standard, widened
from onnx_wgpu.core.dtypes import Array

#: In steps of the result. Each operation of float32 errs by some 1e-7 of up to 255 steps.
_NEAR = 1e-3
_WINDOW = (
    "auto_pad",
    "ceil_mode",
    "count_include_pad",
    "dilations",
    "group",
    "kernel_shape",
    "pads",
    "strides",
)
#: The signed levels of the codes of bitsandbytes, by `quant_type`.
_LEVELS = (
    np.outer([1, -1], [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4]).reshape(-1),
    np.array(
        """-1 -0.69619280 -0.52507305 -0.39491749 -0.28444138 -0.18477343 -0.09105004 0 0.07958030
        0.16093020 0.24611230 0.33791524 0.44070983 0.56261700 0.72295684 1""".split(),  # noqa: SIM905
        float,
    ),
)


def _real(call: Call, first: int) -> Array:
    return dequantized(call[first], call[first + 1], call.optional(first + 2))


def _on_images(call: Call, op: str, x: Array, *others: Array | None) -> Array:
    axis = -1 if call.attr("channels_last") or call.op == "NhwcMaxPool" else 1
    return np.moveaxis(
        standard(op, np.moveaxis(x, axis, 1), *others, **chosen(call, *_WINDOW)), 1, axis
    )


def _softmax(call: Call) -> Array:
    x, axis = _real(call, 0), call.attr("axis", -1)
    rows = x if call.attr("opset") >= 13 else x.reshape(*x.shape[:axis], -1)
    return standard("Softmax", rows, axis=axis % x.ndim).reshape(x.shape)


def _gemm(call: Call) -> Array:
    a, b = (call[i].T if call.attr(name) else call[i] for i, name in ((0, "transA"), (3, "transB")))
    sums = plus((wide(a) - call[2]) @ (wide(b) - call[5]), call.optional(6))
    return np.asarray(sums * call[1] * call[4] * call.attr("alpha", 1))


def _conv(call: Call) -> Array:
    scale, zero = (x.reshape(-1, *[1] * (call[3].ndim - 1)) for x in (call[4], call[5]))
    bias = None if call.optional(8) is None else wide(call[8]) * call[1] * call[4]
    return _on_images(call, "Conv", _real(call, 0), dequantized(call[3], scale, zero), bias)


def _concat(call: Call) -> Array:
    return np.concatenate(
        [_real(call, i) for i in range(2, len(call.inputs), 3)], call.attr("axis")
    )


#: Each one's real result, and the position of its scale. Its zero point follows that.
_RESULTS: dict[str, tuple[Callable[[Call], Array], int]] = {
    "QGemm": (_gemm, 7),
    "QLinearAdd": (lambda call: _real(call, 0) + _real(call, 3), 6),
    "QLinearAveragePool": (lambda call: _on_images(call, "AveragePool", _real(call, 0)), 3),
    "QLinearConcat": (_concat, 0),
    "QLinearConv": (_conv, 6),
    "QLinearGlobalAveragePool": (
        lambda call: _on_images(call, "GlobalAveragePool", _real(call, 0)),
        3,
    ),
    "QLinearLeakyRelu": (lambda call: standard("LeakyRelu", _real(call, 0), **call.attrs), 3),
    "QLinearMul": (lambda call: _real(call, 0) * _real(call, 3), 6),
    "QLinearSigmoid": (lambda call: standard("Sigmoid", _real(call, 0)), 3),
    "QLinearSoftmax": (_softmax, 3),
    "QLinearWhere": (lambda call: np.where(call[0], _real(call, 1), _real(call, 4)), 7),
}


@rule(*(f"com.microsoft.{op}" for op in _RESULTS))
def _rounded(call: Call) -> Array:
    function, place = _RESULTS[call.op]
    scale, zero = call.optional(place), call.optional(place + 1)
    if zero is None and call.op == "QGemm":
        return (function(call) / (1 if scale is None else scale.item())).astype(np.float32)
    dtype = (call[0] if zero is None else zero).dtype
    steps = plus(
        np.rint(function(call) / call[place].item()), None if zero is None else zero.reshape(())
    )
    return np.asarray(np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


def near_ties(call: Call) -> Array | None:
    """Where float32 may round such a result to the other neighbour. None for other results."""
    if not call.domain or call.op not in _RESULTS:
        return None
    function, place = _RESULTS[call.op]
    scale = call.optional(place)
    if scale is None or (call.op == "QGemm" and call.optional(place + 1) is None):
        return None
    return np.asarray(abs(function(call) / scale.item() % 1 - 0.5) < _NEAR)


@rule("com.microsoft.NhwcMaxPool")
def _nhwc_max_pool(call: Call) -> Array:
    return _on_images(call, "MaxPool", call[0])


@widened("MatMulBnb4")
def _matmul_bnb4(call: Call) -> Array:
    rows, depth = call.attr("N"), call.attr("K")
    codes = np.stack([call[1] >> 4, call[1] & 15], -1).reshape(-1)[: rows * depth]
    scales = call[2].repeat(call.attr("block_size"))[: len(codes)]
    weights = (_LEVELS[call.attr("quant_type")][codes] * scales).reshape(rows, depth)
    return np.asarray(call[0] @ (weights.T if call.attr("transB", 1) else weights))
