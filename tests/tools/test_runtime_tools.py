"""Small networks through each mode of ONNX Runtime's quantizer and optimizer."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.onnx_model import OnnxModel
from onnxruntime.transformers.onnx_model_bert import BertOnnxModel
from onnxruntime.transformers.onnx_model_unet import UnetOnnxModel

import onnx_wgpu as ow
from benchmarks.zoo.quantized import quantize, resnet
from onnx_wgpu.bench.models import LoadedModel, difference

LEVELS = ort.GraphOptimizationLevel
RANDOM = np.random.default_rng(0)
#: It has each operator that the quantizer knows in operator form.
DETECTOR = """g(float[n, 3, 16, 16] images) => (float[n, 10] classes, float[n, 16, 16] boxes) {
    a = Conv<pads = [1, 1, 1, 1]>(images, first, bias) b = Relu(a)
    c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
    d = Conv<group = 16, pads = [1, 1, 1, 1]>(c, depthwise, bias) e = Sigmoid(d) f = Mul(d, e)
    g = Conv(f, pointwise) h = LeakyRelu<alpha = 0.1>(g) i = Add(h, c)
    j = Where(mask, i, f) k = Concat<axis = 1>(j, c)
    l = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(k) m = Reshape(l, rows)
    o = Transpose<perm = [0, 2, 1]>(m) boxes = MatMul(o, matrix)
    p = GlobalAveragePool(k) q = Flatten(p) r = Gemm<transB = 1>(q, last, offsets)
    classes = Softmax(r) }"""
#: A layer of BERT in PyTorch's spelling, and an LSTM.
ENCODER = """g(int64[n, t] ids) => (float[n, t, 32] hidden, float[n, 1, t, 8] states) {
    a = Gather(words, ids)
    q0 = MatMul(a, wq) q1 = Add(q0, b) q2 = Reshape(q1, split)
    k0 = MatMul(a, wk) k1 = Add(k0, b) k2 = Reshape(k1, split)
    q = Transpose<perm = [0, 2, 1, 3]>(q2) k = Transpose<perm = [0, 2, 3, 1]>(k2)
    s0 = MatMul(q, k) s1 = Div(s0, four) s = Softmax(s1)
    c0 = MatMul(s, q) c1 = Transpose<perm = [0, 2, 1, 3]>(c0) c = Reshape(c1, joined)
    d = MatMul(c, wo) e = Add(d, b) f = Add(e, a) g = LayerNormalization(f, gain, b)
    h0 = MatMul(g, up) h = Add(h0, b) i = Div(h, root) j = Erf(i) l = Add(j, one) m = Mul(h, l)
    hidden = Mul(m, half) states = LSTM<hidden_size = 8>(g, gates, again) }"""

#: A residual block of a UNet, with PyTorch's spelling of GroupNorm.
UNET = """g(float[n, 8, 6, 6] images, float[n, 8, 1, 1] time) => (float[n, 8, 6, 6] y) {
    a = Conv<pads = [1, 1, 1, 1]>(images, w, bias) b = Add(a, time)
    c = Reshape(b, groups) d = InstanceNormalization(c, ones, zeros) e = Shape(b) f = Reshape(d, e)
    g = Mul(f, gain) h = Add(g, shift) i = Sigmoid(h) j = Mul(h, i)
    k = Conv<pads = [1, 1, 1, 1]>(j, v, other) y = Add(k, images) }"""


def noise(*shape):
    return RANDOM.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) ** 0.5)


def parsed(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 17]> {text}')
    arrays = (onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    model.graph.initializer.extend(arrays)
    return model


NETWORKS = {
    "unet": parsed(
        UNET,
        w=noise(8, 8, 3, 3),
        v=noise(8, 8, 3, 3),
        bias=noise(8),
        other=noise(8),
        gain=noise(8, 1, 1),
        shift=noise(8, 1, 1),
        groups=np.int64([0, 2, -1]),
        ones=np.float32([1, 1]),
        zeros=np.float32([0, 0]),
    ),
    "detector": parsed(
        DETECTOR,
        first=noise(16, 3, 3, 3),
        bias=noise(16) / 4,
        depthwise=noise(16, 1, 3, 3),
        pointwise=noise(16, 16, 1, 1),
        mask=noise(8, 8) > 0,
        rows=np.int64([0, 32, 16]),
        matrix=noise(32, 16),
        last=noise(10, 32),
        offsets=noise(10),
    ),
    "encoder": parsed(
        ENCODER,
        **{name: noise(32, 32) for name in ("wq", "wk", "wo", "up")},
        **dict(zip(("four", "root", "one", "half"), np.float32([4, 2**0.5, 1, 0.5]), strict=True)),
        words=noise(50, 32) * 5,
        b=noise(32) / 4,
        gain=noise(32),
        gates=noise(1, 32, 32) * 3,
        again=noise(1, 32, 8) * 3,
        split=np.int64([0, 0, 2, 16]),
        joined=np.int64([0, 0, 32]),
    ),
}
FEEDS = {
    "unet": {"images": noise(2, 8, 6, 6) * 17, "time": noise(2, 8, 1, 1)},
    "detector": {"images": RANDOM.standard_normal((2, 3, 16, 16), np.float32)},
    "encoder": {"ids": RANDOM.integers(0, 50, (2, 9))},
}


def on_the_cpu(path, level=LEVELS.ORT_DISABLE_ALL, saved=None):
    options = ort.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = level, 3
    options.optimized_model_filepath = str(saved or "")
    return ort.InferenceSession(path, options, ["CPUExecutionProvider"])


def statically(**options):
    """Weights of 7 bits, since ONNX Runtime's sums saturate on a CPU without VNNI."""
    return lambda source, target, feeds: quantize(
        source, target, [feeds], reduce_range=True, **options
    )


def dynamically(**options):
    return lambda source, target, _: quantize_dynamic(source, target, reduce_range=True, **options)


def by_class(make):
    def write(source, target, _):
        quantizer = make(onnx.load(source))
        quantizer.process()
        onnx.save(quantizer.model.model, target)

    return write


def halved(source, target, _):
    model = OnnxModel(convert_float_to_float16(onnx.load(source), keep_io_types=True))
    model.topological_sort()
    onnx.save(model.model, target)


def optimized(level, first=None):
    def write(source, target, feeds):
        if first:
            first(source, source := target.with_name("first.onnx"), feeds)
        on_the_cpu(source, level, target)

    return write


def for_transformers(kind, name):
    """`optimizer.py` would import PyTorch."""

    def write(source, target, _):
        model = kind(onnx.load(source))
        model.optimize(FusionOptions(name))
        model.save_model_to_file(str(target))

    return write


UNSIGNED = {"activation_type": QuantType.QUInt8, "per_channel": True}
OPERATORS = {"quant_format": QuantFormat.QOperator}
QLINEAR = "Add AveragePool Concat Conv GlobalAveragePool LeakyRelu MatMul Mul Sigmoid Softmax"
QLINEAR = " ".join(["QGemm", *(f"QLinear{name}" for name in QLINEAR.split())])
FORCED = {"extra_options": {"ForceQuantizeNoInputCheck": True}}
#: A step of the results is 1 / 255 of their range, and a tie in one layer moves the next.
BYTES, FLOATS, HALVES = 0.03, 1e-5, 5e-3
#: The network, its writer, operators that it must write, and the greatest difference.
MODES = {
    "qdq": ("detector", statically(), "QuantizeLinear", BYTES),
    "qdq-unsigned": ("detector", statically(**UNSIGNED), "QuantizeLinear", BYTES),
    "qdq-16-bits": (
        "detector",
        statically(activation_type=QuantType.QUInt16, extra_options={"UseQDQContribOps": True}),
        "com.microsoft.QuantizeLinear",
        1e-3,
    ),
    "qdq-4-bits": (
        "detector",
        lambda source, target, feeds: quantize(
            source,
            target,
            [feeds],
            weight_type=QuantType.QInt4,
            extra_options={"UseQDQContribOps": True},
        ),
        "com.microsoft.DequantizeLinear",
        BYTES,
    ),
    "operators": (
        "detector",
        statically(**OPERATORS, **UNSIGNED, **FORCED),
        f"{QLINEAR} QLinearWhere",
        BYTES,
    ),
    "operators-signed": ("detector", statically(**OPERATORS, **FORCED), QLINEAR, BYTES),
    "operators-encoder": (
        "encoder",
        statically(**OPERATORS, **UNSIGNED),
        "QLinearMatMul QLinearSoftmax",
        BYTES,
    ),
    "dynamic": (
        "detector",
        dynamically(weight_type=QuantType.QUInt8),
        "ConvInteger MatMulInteger",
        BYTES,
    ),
    "dynamic-encoder": (
        "encoder",
        dynamically(per_channel=True),
        "DynamicQuantizeLSTM MatMulInteger",
        BYTES,
    ),
    "4-bits": (
        "encoder",
        by_class(lambda x: MatMulNBitsQuantizer(x, block_size=16)),
        "MatMulNBits",
        FLOATS,
    ),
    "fp4": ("encoder", by_class(lambda x: MatMulBnb4Quantizer(x, 0, 16)), "MatMulBnb4", FLOATS),
    "nf4": ("encoder", by_class(lambda x: MatMulBnb4Quantizer(x, 1, 64)), "MatMulBnb4", FLOATS),
    "float16": ("encoder", halved, "Cast", HALVES),
    "bert": (
        "encoder",
        for_transformers(BertOnnxModel, "bert"),
        "SkipLayerNormalization BiasGelu",
        FLOATS,
    ),
    "unet": ("unet", for_transformers(UnetOnnxModel, "unet"), "NhwcConv SkipGroupNorm", FLOATS),
    "basic": ("detector", optimized(LEVELS.ORT_ENABLE_BASIC), "Conv", FLOATS),
    "extended": ("detector", optimized(LEVELS.ORT_ENABLE_EXTENDED), "FusedConv QuickGelu", FLOATS),
    "extended-encoder": ("encoder", optimized(LEVELS.ORT_ENABLE_EXTENDED), "FusedMatMul", FLOATS),
    "extended-dynamic": (
        "encoder",
        optimized(LEVELS.ORT_ENABLE_EXTENDED, dynamically()),
        "DynamicQuantizeMatMul",
        BYTES,
    ),
    "extended-qdq": (
        "detector",
        optimized(LEVELS.ORT_ENABLE_EXTENDED, statically(**UNSIGNED)),
        QLINEAR,
        BYTES,
    ),
    "all-qdq-signed": ("detector", optimized(LEVELS.ORT_ENABLE_ALL, statically()), "QGemm", BYTES),
    "all-qdq": (
        "detector",
        optimized(LEVELS.ORT_ENABLE_ALL, statically(**UNSIGNED, **FORCED)),
        "com.microsoft.QLinearConv",
        BYTES,
    ),
}


def operators_in(path):
    nodes = onnx.load(path).graph.node
    return {name for node in nodes for name in (node.op_type, f"{node.domain}.{node.op_type}")}


@pytest.mark.parametrize("mode", MODES)
def test_it_gives_onnx_runtimes_results(mode, tmp_path):
    network, write, operators, tolerance = MODES[mode]
    onnx.save(NETWORKS[network], source := tmp_path / "source.onnx")
    write(source, path := tmp_path / "written.onnx", feeds := FEEDS[network])
    assert set(operators.split()) <= operators_in(path)
    peer = on_the_cpu(source if mode == "unet" else path)  # It has no CPU kernels for that one.
    results = (x.run(None, feeds) for x in (ow.InferenceSession(path), peer))
    for got, want in zip(*results, strict=True):
        assert want.std() > 0.02
        assert difference(got, want) <= tolerance


def test_a_file_for_one_cpu_says_what_to_do(tmp_path):
    on_the_cpu(
        NETWORKS["detector"].SerializeToString(),
        LEVELS.ORT_ENABLE_ALL,
        path := tmp_path / "all.onnx",
    )
    if "ReorderOutput" not in operators_in(path):
        pytest.skip("ONNX Runtime blocks channels only on some CPUs")
    with pytest.raises(
        ow.UnsupportedError, match=r"nchwc.* fits only the CPU .* ORT_ENABLE_EXTENDED"
    ):
        ow.InferenceSession(path)


@pytest.mark.parametrize("last", [0, 1])
def test_a_lone_pool_in_that_layout_runs(last):
    text = """<ir_version: 10, opset_import: ["": 17, "com.microsoft.nchwc": 1]>
        g(float[2, 16, 16, 16] x) => (float[n, a, b, c] y) {{
        blocked = com.microsoft.nchwc.ReorderInput<channels_last = {0}>(x)
        pooled = com.microsoft.nchwc.MaxPool<kernel_shape = [2, 1], strides = [2, 1]>(blocked)
        y = com.microsoft.nchwc.ReorderOutput<channels = 16, channels_last = {1}>(pooled) }}"""
    model, x = onnx.parser.parse_model(text.format(last, 1 - last)), noise(2, 16, 16, 16)
    wanted = np.moveaxis(x, -1 if last else 1, 1).reshape(2, 16, 8, 2, 16).max(3)
    (y,) = ow.InferenceSession(model, fuse=bool(last)).run(None, {"x": x})
    np.testing.assert_array_equal(y, np.moveaxis(wanted, 1, 1 if last else -1))


def test_operator_form_is_fused_as_qdq_is(tmp_path):
    """Scales, sums and quantization go into the convolutions, whose channels stay last."""
    onnx.save(resnet((2, 1), 16, 10), source := tmp_path / "source.onnx")
    feeds, counts = {"images": RANDOM.standard_normal((8, 3, 32, 32), np.float32)}, []
    for write in (
        statically(**UNSIGNED),
        statically(**OPERATORS, **UNSIGNED),
        optimized(LEVELS.ORT_ENABLE_ALL, statically(**UNSIGNED)),
    ):
        write(source, path := tmp_path / f"{len(counts)}.onnx", feeds)
        ((plan, _),) = LoadedModel(
            ow.InferenceSession(path), feeds, ow.default_device()
        ).default.runs
        inner = (d.variant.split("-")[0] for d in plan.dispatches if "Gemm" not in d.origin)
        counts.append(Counter(kind for kind in inner if kind != "merge"))
    assert counts[0] == counts[1] == counts[2]
