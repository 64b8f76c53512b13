"""A ResNet-50 with seeded weights, and the forms that ONNX Runtime's static quantizer gives it."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

#: The blocks of each stage.
RESNET50 = (3, 4, 6, 3)


def resnet(stages=RESNET50, width=64, classes=1000):
    """As PyTorch exports one, with each BatchNormalization folded into its Conv."""
    random, nodes, weights = np.random.default_rng(0), [], []

    def node(op, *inputs, **attributes):
        nodes.append(
            helper.make_node(op, inputs, [name := f"{op}{len(nodes)}"], name, **attributes)
        )
        return name

    def noise(spread, *shape):
        array = random.standard_normal(shape, np.float32) * spread
        weights.append(numpy_helper.from_array(array, f"weight{len(weights)}"))
        return weights[-1].name

    def conv(x, channels, filters, size, stride=1, gain=2.0):
        w = noise((gain / channels / size**2) ** 0.5, filters, channels, size, size)
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        return node("Conv", x, w, noise(0.1, filters), **window)

    x, channels = node("Relu", conv("images", 3, width, 7, 2)), width
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate(stages):
        for block in range(blocks):
            inner, stride = width << stage, 2 if stage and not block else 1
            y = node("Relu", conv(x, channels, inner, 1))
            y = node("Relu", conv(y, inner, inner, 3, stride))
            y = conv(y, inner, 4 * inner, 1, gain=0.2)
            skip = x if block else conv(x, channels, 4 * inner, 1, stride, gain=1.0)
            x, channels = node("Relu", node("Add", y, skip)), 4 * inner
    x = node("Flatten", node("GlobalAveragePool", x))
    y = node("Gemm", x, noise(channels**-0.5, classes, channels), noise(0.1, classes), transB=1)
    images = helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, ["batch", 3, "h", "w"])
    logits = helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, ["batch", classes])
    graph = helper.make_graph(nodes, "resnet", [images], [logits], weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


def quantize(source, target, feeds, **options):
    """`quantize_static`, calibrated on these feeds."""
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    remaining = iter(feeds)

    class Reader(CalibrationDataReader):
        def get_next(self):
            return next(remaining, None)

    quantize_static(source, target, Reader(), **options)
