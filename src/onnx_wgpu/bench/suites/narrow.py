"""The pattern suite's cases for matrix units and for dots of bytes. `--match narrow` picks them."""

from collections.abc import Iterator
from itertools import product

from onnx_wgpu.bench.suites.decoders import quantized_product
from onnx_wgpu.bench.suites.writing import Entry, entry, label, tensor


def entries() -> Iterator[Entry]:
    for op, case in _cases():
        yield op, {**case, "name": f"narrow-{case['name']}"}


def _cases() -> Iterator[Entry]:
    for m, k, n in ((4096,) * 3, (2048,) * 3, (2047,) * 3, (4096, 384, 1536), (128, 384, 1536)):
        inputs = {"a": tensor([m, k], "float16"), "b": tensor([k, n], "float16")}
        y = tensor([m, n], "float16")
        yield entry("MatMul", label([m, k, n]), inputs, {"y": y}, operations=2 * m * k * n)
    # Signed and with no zero points, which is all that PyTorch has.
    x, y = tensor([4096, 4096], "int8", min=-128, max=128), tensor([4096, 4096], "int32")
    inputs = {"a": x, "b": {**x, "seed": 2}}
    yield entry("MatMulInteger", label([4096] * 3), inputs, {"y": y}, operations=2 * 4096**3)
    q = tensor([8, 12, 512, 64], "float16")
    work = 4 * 8 * 12 * 512 * 512 * 64
    yield entry("Attention", "8x12x512x512", {"q": q, "k": q, "v": q}, {"y": q}, operations=work)
    x, w = tensor([16, 128, 28, 28], "float16"), tensor([128, 128, 3, 3], "float16")
    work = 2 * 16 * 128 * 28 * 28 * 128 * 9
    yield entry(
        "Conv", "128to128-k3", {"x": x, "w": w}, {"y": x}, {"pads": [1] * 4}, operations=work
    )
    for level in (0, 4):
        yield quantized_product(512, 4096, 4096, dtype="float16", level=level)
    for vectors, sizes in product((1, 8, 32), [(4096, 14336), (14336, 4096)]):
        yield quantized_product(vectors, *sizes, dtype="float16", level=4)
