"""DequantizePacked against ONNX's reference evaluator. ONNX Runtime lacks it."""

import numpy as np
import onnx.defs
import pytest
from guarded import check

import onnx_wgpu as ow
from onnx_wgpu.operators.quantization.gguf import _FORMATS

pytestmark = pytest.mark.skipif(
    not onnx.defs.has("DequantizePacked"), reason="it came with onnx 1.24"
)


def check_random_bytes(device, name, rows, **attributes):
    """Every bit is random, so scales are infinite and NaN too."""
    elements, nbytes, _ = _FORMATS[name]
    x = np.random.default_rng(nbytes).integers(0, 256, (rows * 3, nbytes), np.uint8)
    # Arithmetic may flush a float32 scale that is subnormal.
    if name == "mxfp4":
        x[:, 0] = np.maximum(x[:, 0], 2)
    elif name == "q8_k":
        x[:, 3] |= 1
    attributes |= {"format": f"gguf:{name}", "shape": [rows, 3 * elements]}
    check(device, "DequantizePacked", [x.reshape(-1)], attributes, tolerance={"exact": True})


@pytest.mark.parametrize("name", _FORMATS)
def test_every_format_is_exact(device, name):
    check_random_bytes(device, name, 171)


def test_halves_are_rounded_once(any_device):
    check_random_bytes(any_device, "q4_k", 67, output_dtype=onnx.TensorProto.FLOAT16)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"format": "gguf:iq2_xs"}, ow.UnsupportedError, "gguf:iq2_xs is not supported"),
        ({"format": "q4_0"}, ow.InvalidArgumentError, "is not 'gguf:' and one of"),
        ({"shape": [2, 16]}, ow.InvalidArgumentError, "blocks of 32"),
        ({"shape": [2, 32]}, ow.InvalidArgumentError, "36 bytes"),
        ({"output_dtype": "int8"}, ow.InvalidArgumentError, "must be a float"),
    ],
)
def test_bad_arguments(change, error, message):
    attributes = {"format": "gguf:q4_0", "shape": [32], **change}
    with pytest.raises(error, match=message):
        ow.ops.dequantize_packed(np.zeros(18, np.uint8), **attributes)
