"""The recorded run that an export's test page repeats, and how closely it must."""

import re
from pathlib import Path
from typing import Any

from onnx_wgpu.core.dtypes import Array, as_dtype, pack
from onnx_wgpu.core.plan import padded
from onnx_wgpu.export.capture import Capture
from onnx_wgpu.export.targets import lowest, shaders_of

#: How far a browser's floats may be from the recorded ones, as a share of the largest.
FLOAT32_TOLERANCE, NARROW_TOLERANCE = 1e-4, 1e-2
#: A value that is quantized to its other neighbour moves later ones. In an 8-bit MiniLM, two levels
#: of ONNX Runtime's optimizer differ by 0.4 of the largest value, at a cosine of 0.994.
QUANTIZED_COSINE = 0.99
_ROUNDING = re.compile(r"\bfn (round|encode)_b?float16\(")


def write_sample(capture: Capture, path: Path) -> dict[str, Any]:
    """Writes the inputs and the outputs. Returns where each is, and what an output must meet."""
    sources = {x.source for each in capture.programs.values() for x in shaders_of(lowest(each))}
    quantizes = any("fn quantize_" in source for source in sources)
    rounds = quantizes or any(map(_ROUNDING.search, sources))

    def demands(output: Array) -> dict[str, float]:
        dtype = as_dtype(output.dtype)
        if not dtype.is_float or dtype.bits not in (16, 32):
            return {"tolerance": 0}
        tolerance = NARROW_TOLERANCE if rounds or dtype.bits == 16 else FLOAT32_TOLERANCE
        return {"tolerance": tolerance} | ({"cosine": QUANTIZED_COSINE} if quantizes else {})

    with path.open("wb") as file:

        def record(array: Array) -> dict[str, Any]:
            data, offset = pack(array, as_dtype(array.dtype)), file.tell()
            file.write(data.tobytes().ljust(padded(data.size), b"\0"))
            return {"offset": offset, "bytes": data.size, "shape": array.shape}

        inputs = list(map(record, capture.inputs.values()))
        outputs = [record(y) | demands(y) for y in capture.outputs.values()]
    return {"inputs": inputs, "outputs": outputs}
