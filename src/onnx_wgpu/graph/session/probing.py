"""Finds what ONNX Runtime's options change in a model.

They hand it tensors or sizes, and offer no way to read them back. So it is asked to run a probe, a
model with no nodes, in which they show.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, ValueInfoProto, helper, numpy_helper

from onnx_wgpu.core.dtypes import Array
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.graph.loading import Model
from onnx_wgpu.graph.nodes import Graph, constant_of
from onnx_wgpu.graph.session.options import FILE_OPTIONS
from onnx_wgpu.graph.signature import NodeArg

_MARK = np.array([0x6F77], np.uint16)


def with_options(model: Model, proto: GraphProto, options: Any) -> Model:
    """The model with the weights and the sizes that SessionOptions give it."""
    if options is None:
        return model
    names = dict.fromkeys(tensor.name for tensor in proto.initializer)
    graph = _with_added_initializers(model.graph, names, options)
    sized = _sizes_of(proto, options)
    inputs = {name: sized(arg) for name, arg in model.inputs.items()}
    return replace(model, graph=graph, inputs=inputs, outputs=tuple(map(sized, model.outputs)))


def _with_added_initializers(graph: Graph, names: Iterable[str], options: Any) -> Graph:
    """The graph with the weights that `SessionOptions.add_initializer` has replaced."""
    constants = dict(graph.constants)
    for name, array in _added_initializers(options, list(names)).items():
        own, added = constants[name], constant_of(array)
        if (added.shape, added.dtype) != (own.shape, own.dtype):
            raise InvalidArgumentError(
                f"sess_options gives {added.dtype}{list(added.shape)} for the initializer "
                f"{name!r}, which is {own.dtype}{list(own.shape)}"
            )
        constants[name] = added
    return replace(graph, constants=constants)


def _sizes_of(graph: GraphProto, options: Any) -> Callable[[NodeArg], NodeArg]:
    """Gives an input or output the sizes that `add_free_dimension_override_by_name`, or by
    denotation, has fixed."""
    free = [
        (info.name, axis, size)
        for info in (*graph.input, *graph.output)
        for axis, size in enumerate(info.type.tensor_type.shape.dim)
        if not size.HasField("dim_value")
    ]
    vectors = [
        helper.make_tensor_value_info(str(i), TensorProto.FLOAT, [1]) for i in range(len(free))
    ]
    for vector, (_, _, size) in zip(vectors, free, strict=True):
        vector.type.tensor_type.shape.dim[0].CopyFrom(size)
    with _probing(options):
        found = _probe([], options, vectors).get_inputs() if free else []
    pairs = zip(free, (vector.shape[0] for vector in found), strict=True)
    fixed = {(name, axis): size for (name, axis, _), size in pairs if isinstance(size, int)}

    def sized(arg: NodeArg) -> NodeArg:
        return replace(arg, shape=[fixed.get((arg.name, i), n) for i, n in enumerate(arg.shape)])

    return sized


def refuse_adapters(options: Any) -> None:
    try:
        _plain_probe().run(None, {}, options)
    except Exception as error:
        # An adapter's weights are feeds, which the probe lacks.
        if "input name" in str(error).lower():
            raise UnsupportedError(
                "LoRA adapters in run_options are not supported; feed their weights as inputs"
            ) from None


def _added_initializers(options: Any, names: Sequence[str]) -> Mapping[str, Array]:
    if not names:
        return {}
    with _probing(options):
        arrays = _probe(names, options).run(None, {})
    pairs = zip(names, arrays, strict=True)
    return {name: x.copy() for name, x in pairs if x.dtype != _MARK.dtype or x.tolist() != [*_MARK]}


@contextmanager
def _probing(options: Any) -> Iterator[None]:
    own = {name: getattr(options, name) for name in FILE_OPTIONS}
    try:
        _set(options, FILE_OPTIONS)
        yield
    except Exception as error:  # ONNX Runtime's errors have no base of their own.
        raise UnsupportedError(
            "sess_options has something that is not supported, such as external initializers: "
            f"{error}"
        ) from None
    finally:
        _set(options, own)


def _set(options: Any, values: Mapping[str, object]) -> None:
    for name, value in values.items():
        setattr(options, name, value)


@cache
def _plain_probe() -> Any:
    options = sys.modules["onnxruntime"].SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return _probe(["mark"], options)


def _probe(names: Sequence[str], options: Any, inputs: Sequence[ValueInfoProto] = ()) -> Any:
    """A session whose outputs are its initializers and its inputs."""
    marks = [numpy_helper.from_array(_MARK, name) for name in names]
    outputs = [helper.make_tensor_value_info(mark.name, mark.data_type, None) for mark in marks]
    graph = helper.make_graph([], "probe", inputs, [*outputs, *inputs], marks)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    theirs = sys.modules["onnxruntime"].InferenceSession
    session = object.__new__(theirs)
    # Under the patch, the constructor would make one of ours.
    start = getattr(theirs.__init__, "__wrapped__", theirs.__init__)
    start(session, model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=0)
    return session
