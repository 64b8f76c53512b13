"""ONNX's reference evaluator, run in float64 wherever the operator does arithmetic."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from onnx_wgpu.bench import nodes
from onnx_wgpu.bench.oracle.call import RULES, Call, wide
from onnx_wgpu.core.dtypes import Array, as_dtype

#: Copies, selections, casts and quantization: one answer is right, in the input's own type.
EXACT = frozenset(
    """Abs BitCast Cast CastLike Ceil CenterCropPad Clip Compress Concat Constant ConstantOfShape
    DepthToSpace DequantizeLinear Equal Expand EyeLike Flatten Floor Gather GatherElements GatherND
    GlobalMaxPool Greater GreaterOrEqual Hardmax Identity IsInf IsNaN Less LessOrEqual Max MaxPool
    Min Neg NonZero OneHot Pad QuantizeLinear ReduceMax ReduceMin Relu Reshape ReverseSequence Round
    Shape Sign Size Slice SpaceToDepth Split Squeeze TensorScatter Tile TopK Transpose Trilu Unique
    Unsqueeze Where MaxRoiPool SequenceConstruct SplitToSequence""".split()  # noqa: SIM905
)
#: Their results depend on rounding in the declared type, or hold no arithmetic worth widening.
_NOT_WIDENED = EXACT | {"DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul", "Range", "Resize"}


def results(call: Call) -> list[Array]:
    """By the operator's NumPy rule, if it has one that takes this call."""
    own = RULES.get(f"{call.domain}.{call.op}") or RULES.get(call.op)
    result = own(call) if own else None
    if result is None:
        return evaluate(call)
    return result if isinstance(result, list) else [result]


def evaluate(call: Call) -> list[Array]:
    node = nodes.make_node(
        call.op, call.inputs, call.attrs, opset=call.opset, domain=call.domain, outputs=call.outputs
    )
    inputs = list(call.inputs)
    floats = [i for i, x in enumerate(inputs) if x is not None and as_dtype(x.dtype).is_float]
    if call.op in _NOT_WIDENED:
        floats = [0] if call.op == "Resize" and 0 in floats else []
    for position in floats:
        inputs[position] = wide(call[position])
    evaluator = ReferenceEvaluator(nodes.make_model([node], inputs, call.opset))
    results = [np.asarray(result) for result in evaluator.run(None, nodes.feeds(inputs))]
    declared = _output_types(call, node)
    for position, name in enumerate(node.output):
        if name in declared:
            results[position] = results[position].astype(as_dtype(declared[name]).numpy, copy=False)
        elif floats and results[position].dtype == np.float64:
            results[position] = results[position].astype(call[floats[0]].dtype)
    return results


def _output_types(call: Call, node: onnx.NodeProto) -> dict[str, int]:
    model = onnx.shape_inference.infer_shapes(nodes.make_model([node], call.inputs, call.opset))
    values = [*model.graph.value_info, *model.graph.output]
    return {v.name: v.type.tensor_type.elem_type for v in values if v.type.tensor_type.elem_type}
