"""The shapes of outputs as ONNX Runtime reports them: what is declared, and what follows."""

from dataclasses import replace
from math import prod

import onnx
from onnx import helper

from onnx_wgpu.graph.loading import Model
from onnx_wgpu.graph.signature import NodeArg, read_argument

#: Larger weights are no shapes or axes, so their contents are left out.
_SHAPE_ELEMENTS = 64


def with_inferred_shapes(model: Model, proto: onnx.ModelProto) -> Model:
    named = {size for arg in model.inputs.values() for size in arg.shape if isinstance(size, str)}
    if all(_is_known(arg, named) for arg in model.outputs):
        return model
    graph = proto.graph
    # ONNX Runtime takes no weight that may be fed for a constant.
    weights = [x for x in graph.initializer if x.name not in model.optional_inputs]
    small = [x for x in weights if prod(x.dims) <= _SHAPE_ELEMENTS and not x.external_data]
    inputs = {x.name: helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in weights}
    inputs |= {info.name: info for info in graph.input}
    for arg in model.inputs.values():
        if arg.is_tensor and arg.element_type and arg.rank:  # Options may have fixed its sizes.
            inputs[arg.name] = helper.make_tensor_value_info(
                arg.name, arg.element_type.onnx, arg.shape
            )
    light = helper.make_graph(
        graph.node, "", [*inputs.values()], graph.output, small, value_info=graph.value_info
    )
    outline = helper.make_model(
        light, opset_imports=proto.opset_import, ir_version=max(proto.ir_version, 4)
    )
    try:
        inferred = onnx.shape_inference.infer_shapes(outline, data_prop=True).graph.output
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return model  # The first run says what is wrong, if anything is.
    pairs = zip(model.outputs, map(read_argument, inferred), strict=True)
    return replace(model, outputs=tuple(_merged(*pair, named) for pair in pairs))


def _is_known(arg: NodeArg, named: set[str]) -> bool:
    return arg.rank is not None and all(type(size) is int or size in named for size in arg.shape)


def _merged(declared: NodeArg, inferred: NodeArg, named: set[str]) -> NodeArg:
    """ONNX makes up names for unknown sizes."""
    own = declared.shape if declared.rank == inferred.rank else [None] * len(inferred.shape)
    pairs = zip(own, inferred.shape, strict=True)
    shape = [b if type(a) is not int and (type(b) is int or b in named) else a for a, b in pairs]
    return replace(inferred, shape=shape)
