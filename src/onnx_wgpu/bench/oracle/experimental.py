"""The experimental operators that ONNX has dropped."""

import numpy as np

from onnx_wgpu.bench.oracle.call import Call, rule, wide
from onnx_wgpu.bench.oracle.composing import standard
from onnx_wgpu.core.dtypes import Array


@rule("Affine")
def _affine(call: Call) -> Array:
    return np.asarray(wide(call[0]) * call.attr("alpha", 1) + call.attr("beta", 0), call[0].dtype)


@rule("ImageScaler")
def _image_scaler(call: Call) -> Array:
    bias = np.reshape(call.attr("bias", 0), (-1, 1, 1))
    return np.asarray(wide(call[0]) * call.attr("scale", 1) + bias, call[0].dtype)


@rule("Crop")
def _crop(call: Call) -> Array:
    left, top, right, bottom = call.attr("border")
    x = call[0][:, :, top:, left:]
    height, width = call.attr("scale", (x.shape[2] - bottom, x.shape[3] - right))
    return x[:, :, :height, :width]


@rule("DynamicSlice")
def _dynamic_slice(call: Call) -> Array:
    return standard("Slice", *call.inputs)
