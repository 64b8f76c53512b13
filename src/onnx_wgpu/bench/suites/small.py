"""Small cases that, with their tunables, reach every variant of every pattern."""

from collections.abc import Iterator

from onnx_wgpu.bench.suites.decoders import (
    causal_conv,
    grouped_attention,
    linear_attention,
    mixture,
    quantized_product,
)
from onnx_wgpu.bench.suites.patterns import (
    bigrams,
    deformation,
    determinants,
    recurrence,
    regions,
    suppression,
)
from onnx_wgpu.bench.suites.writing import Entry, Shape, entry, label, listed, reduced, tensor


def entries() -> Iterator[Entry]:
    families = _maps, _indexing, _reductions, _scans, _products, _narrow_products, _windows
    for family in (*families, _recurrences, _decoders, _spectra, _detections, _rarities, _float64):
        yield from family()


def _maps() -> Iterator[Entry]:
    x = tensor([67, 131])
    yield entry("Add", "rows", {"a": x, "b": tensor([131])}, {"y": x})
    yield entry("Transpose", "matrix", {"x": x}, {"y": tensor([131, 67])})
    yield entry("RandomNormalLike", "seeded", {"x": x}, {"y": x}, {"seed": 1})
    for dtype in ("float32", "uint8"):
        inputs = {"input": tensor([67, 131], dtype), "repeats": listed([2, 3])}
        yield entry("Tile", dtype, inputs, {"y": tensor([134, 393], dtype)})
    inputs = {"input": tensor([1001, 3], "uint8"), "repeats": listed([1, 7])}
    yield entry("Tile", "short-rows", inputs, {"y": tensor([1001, 21], "uint8")})
    inputs = {"x": tensor([5, 1001], "float16"), "y_scale": tensor([5], "float16", value=0.02)}
    yield entry(
        "QuantizeLinear", "odd-rows", inputs, {"y": tensor([5, 1001], "uint8")}, {"axis": 0}
    )
    packed = {"x": tensor([33, 96], "int4", min=-8, max=8), "x_scale": tensor([33, 3])}
    blocks = {"axis": 1, "block_size": 32}
    yield entry("DequantizeLinear", "int4-blocks", packed, {"y": tensor([33, 96])}, blocks)
    for widths, dtype in (((64, 32), "float32"), ((31, 17, 7), "float16")):
        parts = {f"x{i}": tensor([67, width], dtype) for i, width in enumerate(widths)}
        yield entry(
            "Concat", label(widths), parts, {"y": tensor([67, sum(widths)], dtype)}, {"axis": 1}
        )


def _indexing() -> Iterator[Entry]:
    picked = tensor([301], "int64", min=-97, max=97)
    for width in (64, 33):
        inputs = {"data": tensor([97, width]), "indices": picked}
        yield entry("Gather", f"rows-of-{width}", inputs, {"y": tensor([301, width])})
    # More than a chunk of updates goes to each of the three rows.
    inputs = {"data": tensor([3], "int32"), "indices": tensor([5001], "int32", min=0, max=3)}
    inputs["updates"] = tensor([5001], "int32")
    yield entry("ScatterElements", "sums", inputs, {"y": inputs["data"]}, {"reduction": "add"})
    for rows, width, k in ((67, 13, 3), (3, 5001, 50), (5, 300, 300), (2, 5001, 2500)):
        best = {"values": tensor([rows, k]), "indices": tensor([rows, k], "int64")}
        yield entry("TopK", f"{k}-of-{width}", {"x": tensor([rows, width])}, best, {"k": k})


def _reductions() -> Iterator[Entry]:
    def reduction(op: str, shape: Shape, axis: int, dtype: str = "float32") -> Entry:
        is_index = op.startswith("Arg")
        attrs = {"axis": axis} if is_index else {"axes": [axis]}
        y = tensor(reduced(shape, [axis], 1), "int64" if is_index else dtype)
        name = f"{dtype}-{label(shape)}-axis{axis}"
        return entry(op, name, {"x": tensor(shape, dtype)}, {"y": y}, attrs)

    yield reduction("ReduceSum", (1001, 3), 1)
    yield reduction("ReduceL2", (7, 9001), 1)
    yield reduction("ReduceL2", (5, 16384), 1, "float16")
    yield reduction("ReduceL2", (33, 257), 1, "int32")
    yield reduction("ReduceLogSumExp", (33, 260), 1)
    yield reduction("ArgMin", (2001, 36), 0)
    yield reduction("ArgMax", (301, 15), 0, "int8")
    yield reduction("ArgMax", (1001, 132), 0, "float16")
    yield reduction("ReduceL2", (1001, 132), 0, "bfloat16")
    yield reduction("ReduceSum", (9001, 5), 0)
    yield reduction("ArgMax", (9001, 132), 0, "uint8")
    for op, shape, axis in (
        ("Softmax", (1001, 4), 1),
        ("Softmax", (301, 17), 1),
        ("Softmax", (33, 1001), 1),
        ("LogSoftmax", (301, 36), 0),
        ("LogSoftmax", (3, 70_001), 1),
    ):
        yield entry(op, label(shape), {"x": tensor(shape)}, {"y": tensor(shape)}, {"axis": axis})
    for name, shape in ("odd", (13, 131)), ("many", (301, 516)), ("long", (3001, 65)):
        x, name = tensor(shape, "float16"), f"{name}-columns"
        yield entry("MeanVarianceNormalization", name, {"x": x}, {"y": x}, {"axes": [0]})
    x = tensor([2, 3001, 11], dist="uniform", scale=1, offset=3000)
    yield entry("MeanVarianceNormalization", "deep-columns", {"x": x}, {"y": x}, {"axes": [1]})
    x, y = tensor([3, 1001, 7], "float16"), tensor([1, 1001, 1], "float16")
    yield entry("MeanVarianceNormalization", "short-rows", {"x": x}, {"y": x}, {"axes": [0, 2]})
    yield entry("ReduceL2", "short-rows", {"x": x}, {"y": y}, {"axes": [0, 2]})
    x = tensor([33, 384], "float16")
    inputs = {"x": x, "scale": tensor([384], "float16", value=0.5)}
    yield entry("RMSNormalization", "float16", inputs, {"y": x})


def _scans() -> Iterator[Entry]:
    for shape, axis in (((33, 257), 1), ((2, 50_001), 1), ((9, 260), 0), ((1001, 7), 0)):
        x = tensor(shape)
        yield entry("CumSum", f"{label(shape)}-axis{axis}", {"x": x}, {"y": x}, {"axis": axis})


def _products() -> Iterator[Entry]:
    for m, k, n in ((131, 15, 133), (33, 2052, 36), (1, 301, 257)):
        inputs = {"a": tensor([m, k]), "b": tensor([k, n])}
        yield entry("MatMul", label([m, k, n]), inputs, {"y": tensor([m, n])})
    yield quantized_product(1, 4352, 37)
    yield quantized_product(3, 96, 68, 8, "float16", has_zeros=True)
    yield quantized_product(19, 288, 36, dtype="float16", level=4)
    for queries, keys in ((67, 67), (1, 300)):
        q, kv = tensor([1, 2, queries, 32]), tensor([1, 2, keys, 32])
        name, attrs = f"{queries}-by-{keys}", {"is_causal": int(queries > 1)}
        yield entry("Attention", name, {"q": q, "k": kv, "v": kv}, {"y": q}, attrs)
    yield grouped_attention(4, 2, 16, 3, 90, local_window_size=70, softcap=2.0, smooth_softmax=1)


def _narrow_products() -> Iterator[Entry]:
    """What matrix units take, or dots of bytes."""
    inputs = {"a": tensor([33, 65], "uint8"), "b": tensor([65, 37], "int8", min=-64, max=64)}
    yield entry("MatMulInteger", "33x65x37", inputs, {"y": tensor([33, 37], "int32")})
    inputs = {"a": tensor([131, 72], "float16"), "b": tensor([72, 136], "float16")}
    yield entry("MatMul", "float16", inputs, {"y": tensor([131, 136], "float16")})
    x, y = tensor([2, 16, 6, 8], "float16"), tensor([2, 12, 6, 8], "float16")
    for side in (1, 3):
        inputs, pads = {"x": x, "w": tensor([12, 16, side, side], "float16")}, [side // 2] * 4
        yield entry("Conv", f"float16-k{side}", inputs, {"y": y}, {"pads": pads})
    yield quantized_product(67, 96, 36, dtype="float16")
    yield quantized_product(67, 96, 36, level=4)
    yield quantized_product(1, 4384, 37, has_zeros=True, level=4)
    q = tensor([1, 2, 67, 40], "float16")
    yield entry("Attention", "float16", {"q": q, "k": q, "v": q}, {"y": q}, {"is_causal": 1})


def _windows() -> Iterator[Entry]:
    for channels, filters, side, kernel, groups in (
        (1, 20, 19, 3, 1),
        (128, 12, 6, 3, 1),
        (16, 12, 8, 1, 1),
        (6, 6, 19, 3, 6),
    ):
        x, y = tensor([2, channels, side, side]), tensor([2, filters, side, side])
        inputs = {"x": x, "w": tensor([filters, channels // groups, kernel, kernel])}
        attrs = {"pads": [kernel // 2] * 4, "group": groups}
        yield entry("Conv", f"{channels}to{filters}-k{kernel}", inputs, {"y": y}, attrs)
    x = tensor([1, 3, 19, 20])
    for op, side in (("MaxPool", 3), ("AveragePool", 7)):
        window = {"kernel_shape": [side] * 2, "strides": [2, 2], "pads": [side // 2] * 4}
        yield entry(op, f"k{side}s2", {"x": x}, {"y": tensor([1, 3, 10, 10])}, window)
    inputs = {"x": x, "sizes": listed([1, 3, 38, 40])}
    for mode in ("linear", "cubic"):
        yield entry("Resize", mode, inputs, {"y": tensor([1, 3, 38, 40])}, {"mode": mode})
    for dtype, filters, groups in (
        ("float32", 32, 1),
        ("float16", 32, 1),
        ("float32", 32, 32),
        ("float32", 1, 1),
    ):
        inputs = {
            "x": tensor([2, 7, 9, 32], dtype),
            "w": tensor([filters, 3, 3, 32 // groups], dtype),
        }
        y, attrs = {"y": tensor([2, 7, 9, filters], dtype)}, {"pads": [1] * 4, "group": groups}
        yield entry("com.microsoft.NhwcConv", f"{dtype}-32to{filters}-g{groups}", inputs, y, attrs)


def _decoders() -> Iterator[Entry]:
    for tokens, bits in ((1, 4), (2, 0), (70, 4), (71, 0)):
        yield mixture(tokens, 5, 2, 64, 96, bits)
    yield linear_attention(19, 2, 4, 40)
    yield causal_conv(19, 36)


def _spectra() -> Iterator[Entry]:
    for length in (360, 131):
        x = tensor([3, length, 2])
        yield entry("DFT", f"length-{length}", {"x": x}, {"y": x})


def _detections() -> Iterator[Entry]:
    yield suppression("most", 3, 701, 200, 0.1)
    yield regions("RoiAlign", 9, 6, 19)
    yield regions("MaxRoiPool", 9, 6, 19)


def _rarities() -> Iterator[Entry]:
    yield deformation(2, 6, 9)
    yield determinants(33, 5)
    yield bigrams(3, 67, 7)
    inputs = {"a": tensor([1, 64]), "b": tensor([256], "uint8", max=256), "absmax": tensor([8])}
    sizes = {"K": 64, "N": 8, "block_size": 64, "quant_type": 1}
    yield entry("com.microsoft.MatMulBnb4", "nf4", inputs, {"y": tensor([1, 8])}, sizes)


def _float64() -> Iterator[Entry]:
    x = tensor([3, 131], "float64", dist="uniform", scale=9)
    y = tensor([3, 131], "float64", relTolerance=1e-14)
    yield entry("Pow", "float64", {"x": x, "y": x}, {"z": y})
    yield entry("Sin", "float64", {"x": x}, {"y": y})
    yield entry("ReduceMean", "float64", {"x": x}, {"y": y | {"shape": [1, 1]}})


def _recurrences() -> Iterator[Entry]:
    yield recurrence("LSTM", 9, 3, 20)
    yield recurrence("GRU", 4, 5, 201)
