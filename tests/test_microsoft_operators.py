"""The operators that ONNX Runtime's optimizer writes, against its CPU provider."""

from itertools import count

import numpy as np
import pytest
from against_runtime import assert_same, compare, compare_runs, theirs
from guarded import random_array, run

import onnx_wgpu as ow
from onnx_wgpu.bench.oracle import expected

MICROSOFT = "com.microsoft"
BATCH, LENGTH, HEADS, WIDTH = 3, 77, 12, 384
ROWS = (BATCH, LENGTH, WIDTH)
PAST = (BATCH, HEADS, 9, WIDTH // HEADS)
#: ONNX Runtime's float32 sums of some hundred terms, and its approximations of exp and erf.
NEAR = {"rtol": 1e-4, "atol": 1e-4}


def noise(*shapes, spread=1.0):
    seeds = count()
    return [shape and random_array(shape, "float32", next(seeds)) * spread for shape in shapes]


def same(device, op, inputs, attributes=None, outputs=1):
    actual = compare(device, f"{MICROSOFT}.{op}", inputs, attributes or {}, outputs, **NEAR)
    assert_same(expected(op, inputs, attributes or {}, domain=MICROSOFT), actual[:1], **NEAR)
    return actual


def ours(device, op, inputs, attributes=None, outputs=1):
    return run(device, op, inputs, attributes, outputs=outputs, domain=MICROSOFT)[0]


def masks(keys):
    flags = random_array((BATCH, LENGTH, keys), "int32", spread=2).clip(0, 1)
    return {
        "none": None,
        "ends": np.int32([keys, 5, 40]),
        "ends and starts": np.int32([keys, 5, 40, 0, 2, 39]),
        "keys": np.ascontiguousarray(flags[:, 0]),
        "pairs": flags,
    }


@pytest.mark.parametrize("mask", masks(1))
@pytest.mark.parametrize("has_past", [False, True])
def test_attention(device, mask, has_past):
    (x,), weights = noise(ROWS), noise((WIDTH, 3 * WIDTH), (3 * WIDTH,), spread=0.05)
    keys = LENGTH + PAST[2] * has_past
    mask = masks(keys)[mask]
    if has_past and mask is not None:
        mask = (
            np.where(np.arange(len(mask)) < BATCH, mask, 0)
            if mask.ndim == 1
            else mask | (np.arange(keys) == 0)
        )
    inputs = [x, *weights, mask, *(noise((2, *PAST)) if has_past else [])]
    attributes = {"num_heads": HEADS, "unidirectional": int(has_past)}
    same(device, "Attention", inputs, attributes, outputs=1 + has_past)


def test_attention_with_narrow_values_a_bias_and_a_scale(device):
    x, extra = noise(ROWS, (1, HEADS, LENGTH, LENGTH))
    inputs = [x, *noise((WIDTH, 960), (960,), spread=0.05), masks(LENGTH)["keys"], None, extra]
    attributes = {"qkv_hidden_sizes": [384, 384, 192], "scale": 0.3, "mask_filter_value": -3.0}
    same(device, "Attention", inputs, {"num_heads": HEADS, **attributes})


def test_a_row_that_is_wholly_masked_is_as_if_it_were_not(device):
    inputs, attributes = noise(ROWS, ROWS, ROWS, None), {"num_heads": HEADS}
    masked = ours(device, "MultiHeadAttention", [*inputs, np.zeros(ROWS[:2], np.int32)], attributes)
    # Scores beside -10,000 are multiples of 2^-10.
    assert_same(masked, same(device, "MultiHeadAttention", inputs, attributes), atol=2**-8)


@pytest.mark.parametrize("mask", ["none", "ends", "keys", "pairs"])
def test_multi_head_attention_to_another_sequence(device, mask):
    other = (BATCH, 50, WIDTH)
    inputs = [*noise(ROWS, other, other, (3 * WIDTH,)), masks(50)[mask]]
    same(device, "MultiHeadAttention", inputs, {"num_heads": HEADS})


@pytest.mark.parametrize("length", [1, 6])
def test_multi_head_attention_after_a_past(device, length):
    new, extra = (BATCH, length, WIDTH), (BATCH, 1, length, length + PAST[2])
    inputs = noise(new, new, new, (3 * WIDTH,), None, extra, PAST, PAST)
    same(device, "MultiHeadAttention", inputs, {"num_heads": HEADS, "unidirectional": 1}, 3)


def test_a_cache_takes_no_bias(device):
    same(device, "MultiHeadAttention", noise(ROWS, PAST, PAST, (3 * WIDTH,)), {"num_heads": HEADS})


def test_packed_inputs_equal_separate_ones(device):
    *parts, bias = noise(ROWS, ROWS, ROWS, (3 * WIDTH,))
    attributes = {"num_heads": HEADS}
    wanted = same(device, "MultiHeadAttention", [*parts, bias], attributes)
    packed = np.stack([x.reshape(BATCH, LENGTH, HEADS, -1) for x in parts], axis=3)
    for inputs in ([packed, None], [parts[0], packed[:, :, :, 1:].copy()]):
        assert_same(ours(device, "MultiHeadAttention", [*inputs, None, bias], attributes), wanted)


def test_new_sizes_are_not_traced_again():
    weights = noise((64, 192), (192,), spread=0.1)
    sizes = [(2 + n % 3, 7 + 5 * n) for n in range(12)]
    runs = [[*noise((b, n, 64)), *weights, np.full(b, n - 2, np.int32)] for b, n in sizes]
    assert compare_runs(f"{MICROSOFT}.Attention", runs, {"num_heads": 2}, **NEAR)["traces"] <= 2


def quantized(shape, columns):
    scale = abs(random_array((columns,), "float32")) * 1e-3 + 1e-4
    return random_array(shape, "int8", spread=60), scale, np.zeros(columns, np.int8)


def test_quantized_products(device):
    weights, scale, zero = quantized((WIDTH, 3 * WIDTH), 3 * WIDTH)
    codes, (x, bias) = random_array(ROWS, "uint8", spread=255), noise(ROWS, (3 * WIDTH,))
    step, middle = np.float32(0.01), np.uint8(130)
    same(device, "MatMulIntegerToFloat", [codes, weights, step, scale, middle, zero, bias])
    same(device, "DynamicQuantizeMatMul", [x, weights, scale, zero, bias])
    inputs = [codes, weights, bias, step, scale, masks(LENGTH)["ends"], middle, zero]
    same(device, "QAttention", inputs, {"num_heads": HEADS})


@pytest.mark.parametrize("per_column", [False, True])
def test_lstm_with_quantized_weights(device, per_column):
    hidden, attributes = 128, {"hidden_size": 128, "direction": "bidirectional"}
    x, bias = noise((40, 2, 96), (2, 8 * hidden), spread=0.5)
    shape = (2, 4 * hidden) if per_column else (2,)
    scale, zero = abs(*noise(shape, spread=5e-4)) + np.float32(1e-3), np.zeros(shape, np.int8)
    w, r = (random_array((2, rows, 4 * hidden), "int8", spread=60) for rows in (96, hidden))
    inputs = [x, w, r, bias, None, None, None, None, scale, zero, scale, zero]
    actual = ours(device, "DynamicQuantizeLSTM", inputs, attributes, 3)
    floats = [(m * scale.reshape(2, 1, -1)).swapaxes(1, 2).copy() for m in (w, r)]
    assert_same(actual, theirs("LSTM", [x, *floats, bias], attributes, 3), **NEAR)
    # ONNX Runtime also rounds the inputs and the states to 8 bits.
    rounded = theirs(f"{MICROSOFT}.DynamicQuantizeLSTM", inputs, attributes, 3)
    assert_same(actual, rounded, atol=0.02)


@pytest.mark.parametrize("skip", [ROWS, (1, LENGTH, WIDTH), (LENGTH, WIDTH)])
def test_skip_layer_normalization(device, skip):
    inputs = noise(ROWS, skip, (WIDTH,), (WIDTH,), (WIDTH,))
    (y,) = same(device, "SkipLayerNormalization", inputs)
    same(device, "SkipLayerNormalization", inputs[:3], {"epsilon": 0.1})
    total = inputs[0] + inputs[4] + inputs[1]
    spread = np.sqrt(total.var(-1, keepdims=True))
    wanted = [y, total.mean(-1, keepdims=True), 1 / spread, total]
    assert_same(ours(device, "SkipLayerNormalization", inputs, outputs=4), wanted)


@pytest.mark.parametrize("is_full", [False, True])
def test_embed_layer_normalization(device, is_full):
    rng = np.random.default_rng(0)
    ids, segments, positions = (rng.integers(0, n, ROWS[:2], np.int32) for n in (1000, 2, 512))
    tables = noise((1000, WIDTH), (512, WIDTH), (2, WIDTH) if is_full else None, (WIDTH,), (WIDTH,))
    mask = (np.arange(LENGTH) < np.int32([[77], [1], [30]])).astype(np.int32)
    inputs = [ids, segments, *tables, mask, positions] if is_full else [ids, None, *tables]
    same(device, "EmbedLayerNormalization", inputs, outputs=3)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [("Gelu", 1, {}), ("BiasGelu", 2, {}), ("FastGelu", 1, {}), ("FastGelu", 2, {}),
     ("QuickGelu", 1, {}), ("QuickGelu", 1, {"alpha": -0.5})],
)  # fmt: skip
def test_gelus(device, op, inputs, attributes):
    same(device, op, noise(ROWS, (WIDTH,), spread=3)[:inputs], attributes)


@pytest.mark.parametrize(
    ("a", "b", "flags"),
    [
        ((3, 40, 64), (64, 50), []),
        ((3, 64, 40), (3, 50, 64), ["transA", "transB"]),
        ((40, 2, 3, 64), (64, 2, 3, 50), ["transBatchA", "transBatchB"]),
        ((64, 3, 40), (3, 50, 64), ["transBatchA", "transA", "transB"]),
        ((64,), (50, 64), ["transA", "transB"]),
    ],
)
def test_fused_matmul(device, a, b, flags):
    same(device, "FusedMatMul", noise(a, b), {"alpha": 0.125, **dict.fromkeys(flags, 1)})


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", {}), ("Tanh", {}), ("Softplus", {}), ("LeakyRelu", {"alpha": 0.2}),
     ("HardSigmoid", {"alpha": 0.1, "beta": 0.4}), ("Selu", {"alpha": 1.5, "gamma": 2.0})],
)  # fmt: skip
def test_fused_gemm(device, activation, parameters):
    attributes = {f"activation_{name}": value for name, value in parameters.items()}
    attributes |= {"activation": activation, "alpha": 0.1, "beta": 0.5, "transB": 1}
    same(device, "FusedGemm", noise((33, 256), (100, 256), (100,)), attributes)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", None), ("Sigmoid", None), ("LeakyRelu", [0.1]), ("Clip", [0.0, 6.0]),
     ("HardSigmoid", [0.2, 0.3])],
)  # fmt: skip
def test_fused_conv(device, activation, parameters):
    inputs = noise((2, 16, 28, 28), (32, 16, 3, 3), (32,), (2, 32, 14, 14))
    attributes = {"activation": activation, "activation_params": parameters}
    same(device, "FusedConv", inputs, {**attributes, "pads": [1] * 4, "strides": [2, 2]})


@pytest.mark.parametrize("channels_last", [0, 1])
def test_group_norm_equals_its_steps(device, channels_last):
    x, gamma, beta = noise((2, 320, 16, 12), (320,), (320,))
    (y,) = theirs("GroupNormalization", [x, gamma, beta], {"num_groups": 32})
    order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    for activation, wanted in enumerate([y, y / (1 + np.exp(-y))]):
        attributes = {"groups": 32, "activation": activation, "channels_last": channels_last}
        actual = ours(device, "GroupNorm", [x.transpose(order).copy(), gamma, beta], attributes)
        assert_same(actual, [wanted.transpose(order)], **NEAR)


def test_bias_split_gelu_equals_its_steps(device):
    x, bias = noise((2, 64, 2560), (2560,))
    linear, gate = np.split(x + bias, 2, axis=-1)
    wanted = linear * theirs("Gelu", [gate.copy()], {})[0]
    assert_same(ours(device, "BiasSplitGelu", [x, bias]), [wanted], **NEAR)


X, W = noise((2, 5, 8), (8, 24))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "error", "message"),
    [
        ("Attention", [X, W], {"num_heads": 2, "do_rotary": 1}, ow.UnsupportedError, "do_rotary"),
        ("Attention", [X, W], {"num_heads": 3}, ow.InvalidArgumentError, "number of heads"),
        (
            "Attention",
            [X, W, None, np.int32([1, 2, 3])],
            {"num_heads": 2},
            ow.InvalidArgumentError,
            "mask",
        ),
        ("MultiHeadAttention", [X, X], {"num_heads": 2}, ow.InvalidArgumentError, "packed"),
        ("FastGelu", [X], {"novel": 1}, ow.InvalidArgumentError, "no attribute 'novel'"),
        ("BiasGelu", [X, X.astype(np.float16)], {}, ow.InvalidArgumentError, "one float type"),
        ("FusedGemm", [X[0], W], {"activation": "If"}, ow.UnsupportedError, "activation 'If'"),
    ],
)
def test_refusals_name_their_cause(device, op, inputs, attributes, error, message):
    with pytest.raises(error, match=message):
        ours(device, op, inputs, attributes)
