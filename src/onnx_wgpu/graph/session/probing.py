"""Finds what ONNX Runtime's options change in a model.

They hand it tensors or sizes, and offer no way to read them back. So it is asked to run a probe, a
model with no nodes, in which they show.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper

from onnx_wgpu.core.dtypes import Array, DType
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.graph.loading import Model, ModelSource, read_model
from onnx_wgpu.graph.nodes import Graph, constant_of
from onnx_wgpu.graph.session import native
from onnx_wgpu.graph.session.options import check_run_options
from onnx_wgpu.graph.signature import NodeArg

_MARK = np.array([0x6F77], np.uint16)
_NO_WEIGHT = (0,) * 7


def read_with_options(proto: ModelProto, source: ModelSource, options: Any) -> Model:
    """The model with the weights and the sizes that SessionOptions give it."""
    if options is None:
        return read_model(proto, source)
    weights = proto.graph.initializer
    # Without a folder to find them in, only the options can have these.
    has_folder = isinstance(source, str | os.PathLike)
    external = {x.name: x for x in weights if x.data_location == x.EXTERNAL and not has_folder}
    marks = {x.name: numpy_helper.from_array(_MARK, x.name) for x in weights} | external
    probed = [*marks.values()]
    added = _changed(marks, _probe(probed, options).run(None, {})) if marks else {}
    if external:
        weights = (proto := deepcopy(proto)).graph.initializer
        for weight in (x for x in weights if x.name in external):
            weight.CopyFrom(numpy_helper.from_array(added.pop(weight.name), weight.name))
    model = read_model(proto, source)
    graph, sized = (
        _with_added_initializers(model.graph, added),
        _sizes_of(proto.graph, options, probed),
    )
    inputs = {name: sized(arg) for name, arg in model.inputs.items()}
    return replace(model, graph=graph, inputs=inputs, outputs=tuple(map(sized, model.outputs)))


def with_run_options(model: Model, feeds: Mapping[str, Any], options: Any) -> Mapping[str, Any]:
    """The feeds, and the weights of the active LoRA adapters, which are feeds too."""
    if options is None:
        return feeds
    check_run_options(options)
    optional = model.optional_inputs.values()
    inputs = tuple((arg.name, arg.element_type) for arg in optional if arg.element_type)
    if not inputs:
        return feeds
    try:
        with native.without_shrinking(options):
            arrays = _adapter_probe(inputs).run(None, {}, options)
    except Exception as error:
        raise InvalidArgumentError(
            f"run_options has an adapter that does not fit: {error}"
        ) from None
    pairs = zip(inputs, arrays, strict=True)
    return {**feeds, **{name: x for (name, _), x in pairs if x.shape != _NO_WEIGHT}}


def _with_added_initializers(graph: Graph, arrays: Mapping[str, Array]) -> Graph:
    """The graph with the weights that `SessionOptions.add_initializer` has replaced."""
    constants = dict(graph.constants)
    for name, array in arrays.items():
        own, added = constants[name], constant_of(array)
        if (added.shape, added.dtype) != (own.shape, own.dtype):
            raise InvalidArgumentError(
                f"sess_options gives {added.dtype}{list(added.shape)} for the initializer "
                f"{name!r}, which is {own.dtype}{list(own.shape)}"
            )
        constants[name] = added
    return replace(graph, constants=constants)


def _sizes_of(
    graph: GraphProto, options: Any, weights: Sequence[TensorProto]
) -> Callable[[NodeArg], NodeArg]:
    """Gives an input or output the sizes that `add_free_dimension_override_by_name`, or by
    denotation, has fixed."""
    free = [
        (info.name, axis, size)
        for info in (*graph.input, *graph.output)
        for axis, size in enumerate(info.type.tensor_type.shape.dim)
        if not size.HasField("dim_value")
    ]
    vectors = [
        helper.make_tensor_value_info(f"onnx-wgpu {i}", TensorProto.FLOAT, [1])
        for i in range(len(free))
    ]
    for vector, (_, _, size) in zip(vectors, free, strict=True):
        vector.type.tensor_type.shape.dim[0].CopyFrom(size)
    found = _probe(weights, options, vectors).get_inputs() if free else []
    pairs = zip(free, (vector.shape[0] for vector in found), strict=True)
    fixed = {(name, axis): size for (name, axis, _), size in pairs if isinstance(size, int)}

    def sized(arg: NodeArg) -> NodeArg:
        return replace(arg, shape=[fixed.get((arg.name, i), n) for i, n in enumerate(arg.shape)])

    return sized


def _changed(names: Iterable[str], arrays: Sequence[Array]) -> dict[str, Array]:
    pairs = zip(names, arrays, strict=True)
    return {name: x.copy() for name, x in pairs if x.dtype != _MARK.dtype or x.tolist() != [*_MARK]}


@lru_cache(maxsize=16)
def _adapter_probe(inputs: tuple[tuple[str, DType], ...]) -> Any:
    options = native.module().SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    empty = [helper.make_tensor(name, dtype.onnx, _NO_WEIGHT, []) for name, dtype in inputs]
    infos = [helper.make_tensor_value_info(name, dtype.onnx, None) for name, dtype in inputs]
    return _probe(empty, options, infos)


def _probe(
    weights: Sequence[TensorProto], options: Any, inputs: Sequence[ValueInfoProto] = ()
) -> Any:
    """A session whose outputs are its initializers and its inputs."""
    outputs = {x.name: helper.make_tensor_value_info(x.name, x.data_type, None) for x in weights}
    outputs |= {info.name: info for info in inputs}
    graph = helper.make_graph([], "probe", inputs, [*outputs.values()], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    try:
        return native.open_on_cpu(model, options)
    except Exception as error:  # ONNX Runtime's errors have no base of their own.
        raise UnsupportedError(
            "sess_options has something that is not supported, such as external initializers "
            f"for a model that is given by its path: {error}"
        ) from None
