"""Scales a Conv's weights and shifts its bias, in place of the BatchNormalization after it.

float16 weights would lose digits. There the normalization fuses into the Conv's store instead.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx_wgpu.core.dtypes import FLOAT32
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.graph.rewriting.matching import Match, Op
from onnx_wgpu.graph.rewriting.registry import Replacement, rewrites

#: In units of the result. A folded mean is rounded before it cancels, here with an error of 1.5e-5.
_MAX_FOLDED_MEAN = 256


@rewrites(Op("BatchNormalization", Op("Conv", label="conv")))
def batch_normalization(match: Match) -> Replacement | None:
    graph, norm, conv = match.graph, match.root, match.labelled["conv"]
    epsilon = norm.attributes.get("epsilon", 1e-5)
    if len(norm.inputs) != 5 or norm.attributes.get("training_mode") or type(epsilon) is not float:
        return None
    names = [*filter(None, conv.inputs[1:]), *norm.inputs[1:]]
    if len(names) not in (5, 6) or not all(name in graph.constants for name in names):
        return None
    weights, *vectors = (graph.constants[name] for name in names)
    if weights.dtype is not FLOAT32 or graph.constant_uses[weights] != 1:
        return None
    if any(vector.shape != weights.shape[:1] for vector in vectors):
        return None
    folded = _folded(weights, vectors, epsilon)
    if folded is None:
        return None
    fresh = [f"{norm.outputs[0]}\0{part}" for part in ("weights", "bias")]
    node = replace(conv, inputs=(conv.inputs[0], *fresh), outputs=norm.outputs[:1])
    return Replacement(node, dict(zip(fresh, folded, strict=True)))


def _folded(
    weights: Constant, vectors: Sequence[Constant], epsilon: float
) -> list[Constant] | None:
    """The new weights and bias, unless they would overflow or lose digits."""
    *bias, scale, shift, mean, variance = (v.array.astype(np.float64) for v in vectors)
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + epsilon)
        exact = (weights.array.T * factor).T, (sum(bias) - mean) * factor + shift
        arrays = [array.astype(weights.dtype.numpy, order="C") for array in exact]
        cancels = (abs(mean * factor) > _MAX_FOLDED_MEAN).any()
    if cancels or not all(np.isfinite(array).all() for array in arrays):
        return None
    return [Constant(array, weights.dtype) for array in arrays]
