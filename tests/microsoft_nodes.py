"""Small nodes of the operators that ONNX Runtime's quantizer and its other tools write.

Each is its operator, its inputs, its attributes and its number of outputs. The first of each
operator uses most of it.
"""

import numpy as np

RANDOM = np.random.default_rng(0)
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}


def noise(*shape, spread=1.0, dtype=np.float32):
    return (RANDOM.standard_normal(shape) * spread).astype(dtype)


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def grid(dtype, scale, zero=3):
    """A scale, and a zero point near the middle."""
    return [np.float32(scale), dtype(zero + 128 * (dtype is np.uint8))]


def quantized(dtype, *shape, scale=0.031):
    return [codes(dtype, *shape), *grid(dtype, scale, -7)]


def qlinear_nodes(t):
    """Unsigned images have their channels last."""
    is_unsigned = t is np.uint8
    last, images = {"channels_last": int(is_unsigned)}, quantized(t, 2, 8, 7, 8)
    a, b, y = quantized(t, 2, 3, 50), quantized(t, 3, 1, scale=0.017), grid(t, 0.043)
    unit = [np.float32(1 / 256), t(np.iinfo(t).min)]
    yield "QLinearAdd", [*a, *b, *y], {}, 1
    yield "QLinearAdd", [*b[:2], None, *a[:2], None, *y], {}, 1
    yield "QLinearMul", [*a, *b, *y], {}, 1
    yield "QLinearWhere", [noise(2, 1, 50) > 0, *a, *b, *y], {}, 1
    yield "QLinearConcat", [*y, *a, codes(t, 2, 1, 50), *y], {"axis": -2}, 1
    yield "QLinearSigmoid", [*a, *unit], {}, 1
    yield "QLinearLeakyRelu", [*a, *y], {"alpha": 0.3}, 1
    yield "QLinearSoftmax", [*a, *unit], {"axis": 1, "opset": 13}, 1
    yield "QLinearSoftmax", [*a, *unit], {"axis": 1, "opset": 11}, 1
    yield "QLinearGlobalAveragePool", [*images, *grid(t, 0.007)], last, 1
    for more in ({"count_include_pad": 1}, {"ceil_mode": 1}):
        yield "QLinearAveragePool", [*images, *y], WINDOW | last | more, 1
    yield "NhwcMaxPool", images[:1], WINDOW | {"dilations": [1, 2], "ceil_mode": 1}, 1
    each = np.float32(RANDOM.uniform(0.002, 0.004, 8)), np.zeros(8, np.int8)
    bias = np.int32(noise(8, spread=2000))
    for group in (1, 8):
        weights = codes(np.int8, 8, 8 // group, 3, 2) // 2
        inputs = [*images, weights, *each, *y, bias]
        yield "QLinearConv", inputs, WINDOW | last | {"group": group}, 1
    # Without VNNI, ONNX Runtime's sums of larger pairs saturate.
    weights = codes(np.int8, 8, 20) // 2
    inputs = [*quantized(t, 5, 20), weights, *each, bias, *y]
    yield "QGemm", inputs, {"transB": 1, "alpha": 0.7}, 1
    yield "QGemm", inputs[:-1], {"transB": 1}, 1
    yield "QGemm", [*quantized(t, 20, 1), *quantized(t, 20, 8, scale=0.002)], {"transA": 1}, 1
    yield "QuantizeLinear", [noise(4, 8), each[0] * 5, codes(t, 8) // 4], {"axis": 1}, 1
    yield "DequantizeLinear", a, {}, 1
    tables = [quantized(t, *shape) for shape in ((9, 8), (5, 8), (2, 8), (8,), (8,))]
    data, scales, zeros = zip(*tables, strict=True)
    ids, flags = np.int32([[8, 0, 3], [1, 1, 7]]), np.int32([[1, 1, 0], [1, 0, 0]])
    yield "QEmbedLayerNormalization", [ids, flags, *data, flags, *scales, *zeros], {}, 2


def product_nodes(t):
    x = noise(2, 9, 64, dtype=t)
    yield "TransposeMatMul", [x, noise(5, 9, dtype=t)], {"transA": 1, "transB": 1, "alpha": 0.1}, 1
    yield "GemmFastGelu", [x, noise(64, 6, spread=0.1, dtype=t), noise(6, dtype=t)], {}, 1
    for rows, depth, kind, transposed in ((9, 64, 0, 1), (1, 21, 1, 1), (4, 7, 1, 0)):
        width = 7 if transposed else 20
        weights = (
            codes(np.uint8, (width * depth + 1) // 2),
            noise(-(-width * depth // 16), spread=0.2, dtype=t),
        )
        attributes = {
            "K": depth,
            "N": width,
            "block_size": 16,
            "quant_type": kind,
            "transB": transposed,
        }
        yield (
            "MatMulBnb4",
            [noise(rows, depth if transposed else width, dtype=t), *weights],
            attributes,
            1,
        )

    def projection(rows, has_bias):
        bias = noise(rows, dtype=t) if has_bias else None
        return [codes(np.uint8, rows, 2, 16), noise(rows, 2, spread=0.02, dtype=t), bias]

    for tokens, has_skip in ((1, True), (40, False)):
        x, skip = noise(2, 1, tokens, 64, dtype=t)
        norm, sizes = (
            [x, skip if has_skip else None, noise(64, dtype=t)],
            {"K": 64, "block_size": 32},
        )
        inputs = [*norm, *projection(16, has_skip), *projection(8, False), *projection(8, has_skip)]
        yield "MatMulNBitsQkv", inputs, sizes | {"Nq": 16, "Nkv": 8}, 3 + has_skip
        inputs = [
            *(norm if has_skip else [x, None, None]),
            *projection(16, has_skip),
            *projection(16, True),
        ]
        yield "MatMulNBitsMlp", inputs, sizes | {"N": 16, "activation": "silu"}, 1 + has_skip


def composite_nodes(t):
    def floats(*shapes):
        return [noise(*shape, dtype=t) for shape in shapes]

    for skip, last in (((2, 8), 1), ((2, 3, 5, 8), 1), ((2, 1, 1, 8), 1), ((2, 8), 0)):
        inputs = floats((2, 3, 5, 8) if last else (2, 8, 3, 5), (8,), (8,), skip, (8,))
        yield "SkipGroupNorm", inputs, {"groups": 2, "activation": last, "channels_last": last}, 2
    yield "BiasSoftmax", floats((2, 3, 4, 5), (2, 1, 4, 5)), {"axis": 2, "is_inner_broadcast": 1}, 1
    yield "BiasSoftmax", floats((2, 3, 4, 5), (3, 4, 5)), {"axis": -1, "is_inner_broadcast": 0}, 1
    yield "EngramGate", floats(*[(2, 3, 2, 8)] * 2, (2, 3, 8), *[(2, 8)] * 3), {"epsilon": 0.1}, 2
    angles = noise(2, 3, 8, spread=50)
    yield "GemmaRotaryEmbedding", [angles, *floats(*[(2, 2, 3, 8)] * 4)], {}, 2
    for attributes in ({}, {"mode": "bicubic", "padding_mode": "border", "align_corners": 1}):
        yield (
            "GridSample",
            [*floats((1, 2, 4, 5)), RANDOM.uniform(-1, 1, (1, 3, 3, 2)).astype(t)],
            attributes,
            1,
        )
    images = floats((2, 3, 6, 7))
    yield "ai.onnx.Affine", images, {"alpha": 0.3, "beta": -2.0}, 1
    yield "ai.onnx.ImageScaler", images, {"scale": 0.3, "bias": [1.0, -2.0, 0.5]}, 1
    yield "ai.onnx.Crop", images, {"border": [1, 2, 3, 1]}, 1
    yield "ai.onnx.Crop", images, {"border": [1, 2, 0, 0], "scale": [3, 4]}, 1
    yield "ai.onnx.DynamicSlice", [*images, *np.int64([[1, -5], [99, -1], [3, 2]])], {}, 1
    yield "ai.onnx.SimplifiedLayerNormalization", [*images, *floats((6, 7))], {"axis": 2}, 2


def hash_nodes(t):
    ids, past = (RANDOM.integers(0, 5, (3, length), t) for length in (9, 3))
    tables = [codes(t, 4), t([7, 101, 9973, 13, 2**30 + 3, 2])]
    segments = np.int32(RANDOM.random(ids.shape) < 0.3).cumsum(1, np.int32)
    attributes = {"max_ngram_size": 4, "n_head_per_ngram": 2, "pad_id": 17}
    for inputs, resets in (
        ([ids, *tables, past, t(range(6)), t(2), segments], 1),
        ([ids, *tables, None, None, t(2)], 0),
        ([ids, *tables, past, None, None, segments], 1),
        ([ids[:, :1], *tables], 0),
    ):
        yield "NGramHashMapping", inputs, attributes | {"reset_on_eos": resets}, 2


def attention_nodes(t):
    def floats(*shapes, spread=1.0):
        return [noise(*shape, spread=spread, dtype=t) for shape in shapes]

    name, heads = "DecoderMaskedMultiHeadAttention", {"num_heads": 2}
    new, past, (bias,) = floats(*[(4, 1, 16)] * 3), floats(*[(4, 2, 8, 8)] * 2), floats((48,))
    mask = np.int32((RANDOM.random((4, 6)) < 0.7) | (np.arange(6) == 5))
    beams, shared = (
        [np.int32([2]), RANDOM.integers(0, 2, (2, 2, 8), np.int32)],
        heads | {"past_present_share_buffer": 1},
    )
    inputs = [*new, mask, *floats((1, 2, 1, 6)), *past, np.int32([5])]
    yield name, [*inputs, *beams, bias], shared, 3
    yield name, [*inputs, *beams], shared | {"output_qk": 1, "scale": 0.2}, 4
    yield name, inputs, shared | {"output_qk": 1}, 4
    yield name, [new[0], *floats(*[(4, 2, 6, 8)] * 2), mask, *[None] * 6, bias], heads, 1
    yield name, [*floats((4, 1, 48)), *[None] * 4, *past, np.int32([0])], shared, 3

    counts = np.int32([2, 0, 5, 3])
    is_padding = np.arange(5) >= counts[:, None]
    offsets = np.int32(is_padding.argsort(None, "stable")).reshape(4, 5)
    packing = [offsets, np.int32([0, *counts.cumsum()])]
    yield "RemovePadding", [*floats((4, 5, 8)), counts], {}, 4
    yield "RestorePadding", [*floats((10, 8)), offsets], {}, 1
    inputs = [
        *floats((10, 12)),
        *floats((12, 40), (40,), spread=0.3),
        *packing,
        *floats((1, 2, 5, 5)),
    ]
    yield "PackedAttention", inputs, heads | {"qkv_hidden_sizes": [16, 16, 8]}, 1
    inputs = [*floats(*[(10, 16)] * 3), bias, *packing, *floats((4, 1, 5, 5))]
    yield "PackedMultiHeadAttention", inputs, heads | {"scale": 0.2}, 1
    yield "PackedMultiHeadAttention", [*floats((10, 2, 3, 8)), None, None, None, *packing], heads, 1
    gates = floats((16,), (1, 2, 5, 5), (8, 6), (6,), (1, 2, 1, 1), spread=0.4)
    yield "GatedRelativePositionBias", [*floats((10, 16)), *gates, offsets], heads, 1
    yield "GatedRelativePositionBias", [*floats((4, 5, 16)), *gates], heads, 1

    heads = {"num_heads": 4, "kv_num_heads": 2}
    angles = [f(np.outer(range(64), 0.5 ** np.arange(8))).astype(t) for f in (np.cos, np.sin)]
    starts = np.int32([[0, 1, 3, 5, 8], [0, 1, 2, 5, 6]])
    columns = np.int32([[0, 0, 1, 1, 2, 1, 2, 3], [0, 1, 0, 1, 2, 3, -1, -1]])
    rest, sparse = (
        [*floats(*[(2, 2, 64, 16)] * 2), starts, columns],
        heads | {"sparse_block_size": 16},
    )
    inputs = [*floats((2, 1, 64), *[(2, 1, 32)] * 2), *rest, np.int32([60]), np.int32([33, 60])]
    yield "SparseAttention", [*inputs, *angles], sparse | {"do_rotary": 1}, 3
    inputs = [*floats((2, 50, 128)), None, None, *rest, np.int32([50]), np.int32([50, 50])]
    yield "SparseAttention", inputs, sparse | {"scale": 0.1}, 3

    new, caches = floats((10, 64), *[(10, 32)] * 2), floats(*[(8, 16, 2, 16)] * 2)
    table = np.int32([[6, 1, -1], [-1, -1, -1], [3, 7, 0], [4, -1, -1]])
    rest = [packing[1], np.int32([15, 0, 40, 0]), table]
    inputs = [*new, *caches, *rest, *angles, None, *floats((4,), (16,), (16,))]
    yield "PagedAttention", inputs, heads | {"do_rotary": 1, "local_window_size": 20}, 3
    inputs = [*floats((10, 128)), None, None, *caches, *rest, *[None] * 8, np.int32([6, 0])]
    yield "PagedAttention", inputs, heads | {"is_causal": 0, "scale": 0.1}, 3
    slots = np.int32([111, -1, 8, 9, 10, 11, 128, 64, 65, 66])
    rest[2] = np.where(table == 7, -1, table)
    inputs = [new[0], *floats((10, 32)), None, *floats((8, 16, 1, 32)), None, *rest, *angles, slots]
    latent = {"kv_cache_layout": "LATENT", "v_head_size": 16, "rotary_offset": 16, "scale": 0.2}
    more = {
        "num_heads": 2,
        "kv_num_heads": 1,
        "do_rotary": 1,
        "rotary_interleaved": 1,
        "softcap": 2.0,
    }
    yield "PagedAttention", inputs, latent | more, 2


NODES = [
    (
        op if "." in op else f"com.microsoft.{op}",
        [x if x is None else np.asarray(x) for x in inputs],
        *rest,
    )
    for family, dtypes in (
        (qlinear_nodes, (np.uint8, np.int8)),
        (hash_nodes, (np.int64, np.int32)),
        *(
            (family, (np.float32, np.float16))
            for family in (product_nodes, composite_nodes, attention_nodes)
        ),
    )
    for dtype in dtypes
    for op, inputs, *rest in family(dtype)
]
