"""Cases for every kernel pattern, each at a friendly shape and at an awkward one."""

import math
from collections.abc import Iterator

import numpy as np
import onnx.defs

from onnx_wgpu.bench.suites import decoders, microsoft, narrow
from onnx_wgpu.bench.suites.writing import (
    Entry,
    Shape,
    entry,
    label,
    listed,
    normal,
    reduced,
    tensor,
)

#: ResNet-50's distinct convolutions: channels in, channels out, input side, kernel side, stride.
_RESNET_50 = (
    (3, 64, 224, 7, 2),
    (64, 64, 56, 1, 1), (64, 64, 56, 3, 1), (64, 256, 56, 1, 1), (256, 64, 56, 1, 1),
    (256, 128, 56, 1, 1), (128, 128, 56, 3, 2), (256, 512, 56, 1, 2),
    (128, 512, 28, 1, 1), (512, 128, 28, 1, 1), (128, 128, 28, 3, 1),
    (512, 256, 28, 1, 1), (256, 256, 28, 3, 2), (512, 1024, 28, 1, 2),
    (256, 1024, 14, 1, 1), (1024, 256, 14, 1, 1), (256, 256, 14, 3, 1),
    (1024, 512, 14, 1, 1), (512, 512, 14, 3, 2), (1024, 2048, 14, 1, 2),
    (512, 2048, 7, 1, 1), (2048, 512, 7, 1, 1), (512, 512, 7, 3, 1),
)  # fmt: skip
_MATRICES = ((4096, 2048), (4099, 2047))


def entries() -> Iterator[Entry]:
    """Those marked primary are bound by bandwidth and move 16 MiB or more."""
    families = _maps, _movement, _indexing, _rows, _products, _quantized_products, _windows
    for family in (
        *families,
        _recurrences,
        _draws,
        _spectra,
        _detections,
        _rarities,
        _packed_blocks,
        microsoft.entries,
        decoders.entries,
        narrow.entries,
    ):
        yield from family()


def _maps() -> Iterator[Entry]:
    pairs: list[tuple[Shape, Shape]] = [(shape, shape[1:]) for shape in _MATRICES]
    pairs += [((16, 256, 49, 49), (256, 1, 1)), ((4096, 1), (1, 2047))]
    for a, b in pairs:
        inputs, y = {"a": tensor(a), "b": tensor(b)}, tensor(np.broadcast_shapes(a, b))
        yield entry("Add", f"{label(a)}-plus-{label(b)}", inputs, {"y": y}, tags="primary")
    for shape in _MATRICES:
        x, name, rows = tensor(shape), label(shape), shape[0]
        yield entry("Tanh", name, {"x": x}, {"y": x})
        yield entry("Cast", f"{name}-to-float16", {"x": x}, {"y": tensor(shape, "float16")})
        choices = {"condition": tensor(shape, "bool"), "x": x, "y": tensor([])}
        yield entry("Where", name, choices, {"output": x})
        stored = {"x": tensor(shape, "uint8"), "x_scale": tensor([rows])}
        stored["x_zero_point"] = tensor([rows], "uint8")
        yield entry(
            "DequantizeLinear", f"rows-{name}", stored, {"y": x}, {"axis": 0}, tags="primary"
        )
    packed = {"x": tensor([4096, 4096], "int4", min=-8, max=8), "x_scale": tensor([4096, 128])}
    blocks, y = {"axis": 1, "block_size": 32}, tensor([4096, 4096])
    yield entry(
        "DequantizeLinear", "blocks-4096x4096-int4", packed, {"y": y}, blocks, tags="primary"
    )


def _movement() -> Iterator[Entry]:
    permutations: list[tuple[Shape, list[int]]] = [(shape, [1, 0]) for shape in _MATRICES]
    permutations += [((32, 512, 12, 32), [0, 2, 1, 3]), ((32, 3, 224, 224), [0, 2, 3, 1])]
    for shape, perm in permutations:
        name, y = f"{label(shape)}-to-{''.join(map(str, perm))}", tensor([shape[a] for a in perm])
        yield entry(
            "Transpose", name, {"x": tensor(shape)}, {"y": y}, {"perm": perm}, tags="primary"
        )
    for widths in ((1024, 1024), (1023, 513, 7)):
        parts = {f"x{i}": tensor([4096, width]) for i, width in enumerate(widths)}
        name, y = f"4096x{'+'.join(map(str, widths))}", tensor([4096, sum(widths)])
        yield entry("Concat", name, parts, {"y": y}, {"axis": 1}, tags="primary")
    x = tensor([4096, 2048])
    bounds = {"starts": listed([1, 1]), "ends": listed([4095, 2046])}
    yield entry("Slice", "inset-4096x2048", {"x": x, **bounds}, {"y": tensor([4094, 2045])})
    border = {"x": x, "pads": listed([1, 1, 1, 2])}
    yield entry("Pad", "border-4096x2048", border, {"y": tensor([4098, 2051])})


def _indexing() -> Iterator[Entry]:
    for width in (768, 767):
        table, picked = tensor([8192, width]), tensor([8192], "int64", min=0, max=8192)
        inputs = {"data": table, "indices": picked}
        yield entry("Gather", f"rows-8192x{width}", inputs, {"y": table}, tags="primary")
        distinct = tensor([2048, 1], "int64", dist="linearMod", step=7, mod=8192)
        inputs = {"data": table, "indices": distinct, "updates": tensor([2048, width])}
        yield entry("ScatterND", f"rows-8192x{width}", inputs, {"y": table})
    x = tensor([4096, 1023])
    shuffle = tensor([4096, 1023], "int32", dist="linearMod", step=7, mod=1023)
    inputs = {"data": x, "indices": shuffle}
    yield entry("GatherElements", "4096x1023", inputs, {"y": x}, {"axis": 1})
    yield entry("ScatterElements", "4096x1023", {**inputs, "updates": x}, {"y": x}, {"axis": 1})


def _rows() -> Iterator[Entry]:
    for shape in (*_MATRICES, (49152, 128), (128, 50257)):
        x, name, row = tensor(shape), label(shape), tensor(shape[1:])
        yield entry("Softmax", name, {"x": x}, {"y": x}, tags="primary")
        affine = {"x": x, "scale": row, "b": row}
        yield entry("LayerNormalization", name, affine, {"y": x}, tags="primary")
        yield entry("CumSum", name, {"x": x}, {"y": x}, {"axis": 1}, tags="primary")
    for shape in _MATRICES:
        y, attrs = tensor(reduced(shape, [0])), {"axes": [0], "keepdims": 0}
        yield entry("ReduceSum", f"columns-{label(shape)}", {"x": tensor(shape)}, {"y": y}, attrs)
    for rows, width, k in ((1024, 1000, 5), (8, 50257, 50)):
        best = {"values": tensor([rows, k]), "indices": tensor([rows, k], "int64")}
        yield entry("TopK", f"{k}-of-{rows}x{width}", {"x": tensor([rows, width])}, best, {"k": k})


def _products() -> Iterator[Entry]:
    def matmul(
        what: str, m: int, k: int, n: int, dtype: str = "float32", batch: Shape = ()
    ) -> Entry:
        inputs = {"a": tensor([*batch, m, k], dtype), "b": tensor([*batch, k, n], dtype)}
        work = None if what == "vector" else 2 * math.prod(batch) * m * k * n
        y = tensor([*batch, m, n], dtype)
        return entry(
            "MatMul", f"{what}-{label([*batch, m, k, n])}", inputs, {"y": y}, operations=work
        )

    yield matmul("square", 2048, 2048, 2048)
    yield matmul("square", 2047, 2047, 2047)
    yield matmul("half", 2048, 2048, 2048, "float16")
    yield matmul("tokens", 128, 384, 1536)
    yield matmul("deep", 64, 16384, 64)
    yield matmul("batched", 128, 32, 128, batch=[384])
    for sizes in ((1, 4096, 4096), (4096, 4096, 1), (1, 768, 50257), (4099, 4095, 1)):
        yield matmul("vector", *sizes)
    for batch, heads, queries, keys, causal in (
        (8, 12, 512, 512, 0),
        (2, 12, 1023, 1023, 1),
        (1, 6, 1500, 1500, 0),
        (8, 32, 1, 2048, 0),
    ):
        q, kv = tensor([batch, heads, queries, 64]), tensor([batch, heads, keys, 64])
        name = f"{'causal' if causal else 'full'}-{label([batch, heads, queries, keys])}"
        work = (2 if causal else 4) * batch * heads * queries * keys * 64
        inputs = {"q": q, "k": kv, "v": kv}
        yield entry("Attention", name, inputs, {"y": q}, {"is_causal": causal}, operations=work)


def _quantized_products() -> Iterator[Entry]:
    for m, k, n in ((1024, 1024, 1024), (127, 385, 1535)):
        inputs = {"a": tensor([m, k], "uint8"), "b": tensor([k, n], "int8", min=-64, max=64)}
        inputs["a_zero_point"] = tensor([], "uint8")
        y = tensor([m, n], "int32")
        yield entry("MatMulInteger", label([m, k, n]), inputs, {"y": y}, operations=2 * m * k * n)


def _packed_blocks() -> Iterator[Entry]:
    if not onnx.defs.has("DequantizePacked"):  # It came with onnx 1.24.
        return
    for name, shape, nbytes in (("q4_0", [2048, 2048], 18 * 64), ("q4_k", [1023, 1792], 144 * 7)):
        # Bytes this small make every scale finite.
        x, y = tensor([shape[0] * nbytes], "uint8", min=0, max=64), tensor(shape)
        attrs = {"format": f"gguf:{name}", "shape": shape}
        yield entry("DequantizePacked", f"{name}-{label(shape)}", {"x": x}, {"y": y}, attrs)


def _windows() -> Iterator[Entry]:
    def conv(what: str, sizes: tuple[int, int, int, int, int], groups: int = 1) -> Entry:
        sources, filters, side, kernel, stride = sizes
        w = [filters, sources // groups, kernel, kernel]
        out = (side - 1) // stride + 1
        return entry(
            "Conv",
            f"{what}-{sources}to{filters}-{side}px-k{kernel}s{stride}",
            {"x": tensor([16, sources, side, side]), "w": tensor(w), "b": tensor([filters])},
            {"y": tensor([16, filters, out, out])},
            {"strides": [stride] * 2, "pads": [kernel // 2] * 4, "group": groups},
            tags="model",
            operations=2 * 16 * out * out * math.prod(w) if groups == 1 else None,
        )

    for sizes in _RESNET_50:
        yield conv("resnet", sizes)
    yield conv("odd", (37, 53, 61, 3, 1))
    yield conv("depthwise", (144, 144, 56, 3, 1), groups=144)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    for op, side in (("MaxPool", 112), ("AveragePool", 111)):
        x, y = tensor([16, 64, side, side]), tensor([16, 64, 56, 56])
        yield entry(op, f"k3s2-{label(x['shape'])}", {"x": x}, {"y": y}, window)
    x, y = tensor([64, 2048, 7, 7]), tensor([64, 2048, 1, 1])
    yield entry("GlobalAveragePool", label(x["shape"]), {"x": x}, {"y": y})


def _draws() -> Iterator[Entry]:
    for op, shape in zip(("RandomUniform", "RandomNormal"), _MATRICES, strict=True):
        yield entry(op, label(shape), {}, {"y": tensor(shape)}, {"shape": list(shape), "seed": 1})
    logits, y = normal([8, 50257], 1, 3), tensor([8, 1], "int32")
    yield entry("Multinomial", "8x50257", {"x": logits}, {"y": y}, {"seed": 1})


def _spectra() -> Iterator[Entry]:
    for rows, length in ((4096, 1024), (1, 1 << 20), (257, 4099)):
        x = tensor([rows, length, 2])
        yield entry("DFT", label([rows, length]), {"x": x}, {"y": x})
    for samples, length, step in ((480_000, 400, 160), (120_001, 20, 5)):
        inputs = {"signal": tensor([1, samples, 1]), "window": tensor([length])}
        y = tensor([1, (samples - length) // step + 1, length // 2 + 1, 2])
        yield entry("STFT", f"{samples}-by-{length}", inputs, {"y": y}, {"frame_step": step})


def _detections() -> Iterator[Entry]:
    yield suppression("few", 80, 8400, 20, 0.99)
    yield suppression("all", 80, 8400, 300, 0)
    yield suppression("all", 1, 4741, 1000, 0)
    for op in ("RoiAlign", "MaxRoiPool"):
        yield regions(op, 512, 256, 50)
        yield regions(op, 301, 255, 67)


def suppression(what: str, classes: int, boxes: int, limit: int, least: float) -> Entry:
    """A case declares its output's shape, so every class must have `limit` boxes to keep."""
    inputs = {
        "boxes": tensor([1, boxes, 4], min=0, max=640, seed=1),
        "scores": tensor([1, classes, boxes], min=0, max=1, seed=2),
    }
    attrs = {"max_output_boxes_per_class": limit, "iou_threshold": 0.6, "score_threshold": least}
    y = tensor([classes * limit, 3], "int64")
    return entry("NonMaxSuppression", f"{what}-of-{classes}x{boxes}", inputs, {"y": y}, attrs)


def regions(op: str, count: int, channels: int, side: int) -> Entry:
    x, y = tensor([1, channels, side, side]), tensor([count, channels, 7, 7])
    # Numbers below 1 that are scaled to the image, so that as a batch index each is 0.
    rois = tensor([count, 4 if op == "RoiAlign" else 5], min=0, max=0.99)
    inputs, name = {"x": x, "rois": rois}, f"{count}-of-{label(x['shape'])}"
    if op == "MaxRoiPool":
        return entry(op, name, inputs, {"y": y}, {"pooled_shape": [7, 7], "spatial_scale": side})
    inputs["batch_indices"] = tensor([count], "int64", value=0)
    attrs = {"output_height": 7, "output_width": 7, "sampling_ratio": 2, "spatial_scale": side}
    return entry(op, name, inputs, {"y": y}, attrs)


def _rarities() -> Iterator[Entry]:
    yield deformation(2, 128, 64)
    yield deformation(3, 67, 37)
    yield determinants(65536, 4)
    yield determinants(301, 19)
    yield bigrams(32, 512, 64)
    yield bigrams(7, 1001, 31)
    # Each holds every value that it can, so the count is known.
    ids = tensor([1 << 20], "int64", min=0, max=1000)
    yield entry("Unique", "1000-of-1048576", {"x": ids}, {"y": tensor([1000], "int64")})
    points = tensor([100_003, 3], "int32", min=0, max=9)
    yield entry(
        "Unique", "rows-100003x3", {"x": points}, {"y": tensor([729, 3], "int32")}, {"axis": 0}
    )


def deformation(batch: int, channels: int, side: int) -> Entry:
    x = tensor([batch, channels, side, side])
    inputs = {
        "x": x,
        "w": normal([channels, channels, 3, 3], 1, (9 * channels) ** -0.5),
        "offset": normal([batch, 18, side, side], 2, 2),
        "mask": tensor([batch, 9, side, side], min=0, max=1),
    }
    name, work = label(x["shape"]), 18 * channels * math.prod(x["shape"])
    return entry("DeformConv", name, inputs, {"y": x}, {"pads": [1] * 4}, operations=work)


def bigrams(rows: int, length: int, tokens: int) -> Entry:
    pool = np.indices([tokens, tokens]).reshape(2, -1).T[::2]
    attrs = {
        "mode": "TF",
        "min_gram_length": 2,
        "max_gram_length": 2,
        "max_skip_count": 1,
        "ngram_counts": [0, 0],
        "ngram_indexes": list(range(len(pool))),
        "pool_int64s": pool.ravel().tolist(),
    }
    x, y = tensor([rows, length], "int64", min=0, max=tokens), tensor([rows, len(pool)])
    return entry("TfIdfVectorizer", label([rows, length]), {"x": x}, {"y": y}, attrs)


def determinants(count: int, order: int) -> Entry:
    x = normal([count, order, order], 1, math.factorial(order) ** (-0.5 / order))  # Results near 1.
    return entry("Det", label(x["shape"]), {"x": x}, {"y": tensor([count])})


def _recurrences() -> Iterator[Entry]:
    yield recurrence("LSTM", 300, 1, 128)
    yield recurrence("LSTM", 32, 16, 512)
    yield recurrence("GRU", 101, 7, 67)
    yield recurrence("GRU", 31, 3, 515)


def recurrence(op: str, steps: int, rows: int, hidden: int) -> Entry:
    width = {"LSTM": 4, "GRU": 3}[op] * hidden
    inputs = {
        "x": normal([steps, rows, 64], 1, 1),
        "w": normal([1, width, 64], 2, 0.125),
        "r": normal([1, width, hidden], 3, hidden**-0.5),
        "b": normal([1, 2 * width], 4, 0.1),
    }
    name, y = label([steps, rows, hidden]), tensor([steps, 1, rows, hidden])
    work = 2 * steps * rows * width * (64 + hidden)
    return entry(op, name, inputs, {"y": y}, {"hidden_size": hidden}, operations=work)
