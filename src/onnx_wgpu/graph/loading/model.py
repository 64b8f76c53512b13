"""Reads a model from a file, bytes or a ModelProto, and says what is wrong with a damaged one."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from onnx_wgpu.core.errors import Error, InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.graph.loading.external import ExternalData, refuse_lfs_pointer
from onnx_wgpu.graph.loading.nesting import TOO_DEEP, check_nesting
from onnx_wgpu.graph.loading.skimming import SKIPPED_BYTES, skim
from onnx_wgpu.graph.nodes import Graph, read_graph, read_opsets
from onnx_wgpu.graph.ordering import in_order
from onnx_wgpu.graph.signature import ModelMetadata, NodeArg, read_argument, read_metadata
from onnx_wgpu.operators.registry import LATEST_OPSET, MICROSOFT, find_operator, find_plugin

ModelSource = str | os.PathLike[str] | bytes | onnx.ModelProto
FIRST_OPSET = 7
_NO_METADATA = ModelMetadata()


@dataclass(frozen=True)
class Model:
    graph: Graph
    inputs: Mapping[str, NodeArg]
    #: Inputs that have an initializer, and so need no feed.
    optional_inputs: Mapping[str, NodeArg]
    outputs: tuple[NodeArg, ...]
    #: A default, so that unversioned pickles have it too.
    metadata: ModelMetadata = _NO_METADATA


@contextmanager
def naming(source: ModelSource) -> Iterator[None]:
    """Errors start with the model's path, if it has one."""
    try:
        yield
    except Error as error:
        if not isinstance(source, str | os.PathLike):
            raise
        raise type(error)(f"{os.fspath(source)}: {error}") from None


def load_proto(source: ModelSource) -> onnx.ModelProto:
    """The model with its local functions inlined. Its graph's large weights stay in their files."""
    if isinstance(source, onnx.ModelProto):
        proto = source
    elif isinstance(source, bytes | bytearray | memoryview):
        proto = _parse(bytes(source))
    elif isinstance(source, str | os.PathLike):
        proto, external = _parse(_read(Path(source))), ExternalData(Path(source))
        for owner in (proto.graph, *proto.functions):
            for tensor in filter(_is_external, _attribute_tensors(owner)):
                external.embed(tensor)
    else:
        raise InvalidArgumentError(
            f"a model is a path, bytes or a ModelProto, not {type(source).__name__}"
        )
    if not proto.graph.output:
        raise InvalidArgumentError("this is not an ONNX model, or its graph has no outputs")
    check_nesting(proto)
    return _inlined(proto) if proto.functions else proto


def read_model(proto: onnx.ModelProto, source: ModelSource) -> Model:
    opsets = read_opsets(proto.opset_import)
    if not opsets:
        raise InvalidArgumentError("the model is damaged: it imports no opset")
    _check_opset(proto, opsets.get("", LATEST_OPSET))
    try:
        graph = in_order(read_graph(proto.graph, opsets, _stored_weights(proto.graph, source)))
        declared = {info.name: read_argument(info) for info in proto.graph.input}
        outputs = tuple(map(read_argument, proto.graph.output))
    except Error:
        raise
    except (ValueError, TypeError) as error:
        raise InvalidArgumentError(f"the model is damaged: {error}") from None
    required = {name: declared.pop(name) for name in dict.fromkeys(graph.inputs)}
    return Model(graph, required, declared, outputs, read_metadata(proto))


def _check_opset(proto: onnx.ModelProto, opset: int) -> None:
    known = (_is_known_at(n.op_type, opset) for n in proto.graph.node if n.op_type != "Constant")
    if opset > LATEST_OPSET or (opset < FIRST_OPSET and not all(known)):
        raise UnsupportedError(
            f"opset {opset} is not supported; convert the model to one from {FIRST_OPSET} to "
            f"{LATEST_OPSET} with onnx.version_converter"
        )


def _is_known_at(name: str, opset: int) -> bool:
    """Whether an old meaning is implemented, or was still the operator's at the first opset."""
    if (operator := find_operator(name, opset)) and operator.until < FIRST_OPSET:
        return True
    return (
        onnx.defs.has(name, FIRST_OPSET)
        and onnx.defs.get_schema(name, FIRST_OPSET).since_version <= opset
    )


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            _refuse_other_formats(file.peek())
            size = os.fstat(file.fileno()).st_size
            # A pipe, or a descriptor's name for a deleted file, cannot be found again.
            if size > SKIPPED_BYTES and path.resolve().is_file():
                # Protobuf has the last word on what is damaged.
                with suppress(ValueError):
                    return skim(file, size, path.name)
                file.seek(0)
            return file.read()
    except OSError as error:
        raise InvalidArgumentError(f"cannot read the model: {error.strerror}") from None


def _refuse_other_formats(start: bytes) -> None:
    refuse_lfs_pointer(start, "this")
    if start[4:8] == b"ORTM":
        raise UnsupportedError(
            "this is an .ort file, in ONNX Runtime's own format; use the .onnx file behind it"
        )


def _parse(data: bytes) -> onnx.ModelProto:
    _refuse_other_formats(data)
    proto = onnx.ModelProto()
    try:
        proto.ParseFromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        if "MaxDepth" in str(error):
            raise UnsupportedError(TOO_DEEP) from None
        raise InvalidArgumentError("this is not an ONNX model, or it is damaged") from None
    return proto


def _stored_weights(graph: onnx.GraphProto, source: ModelSource) -> dict[str, Constant]:
    if not isinstance(source, str | os.PathLike):
        return {}
    external = ExternalData(Path(source))
    return {t.name: external.constant(t) for t in filter(_is_external, graph.initializer)}


def _is_external(tensor: onnx.TensorProto) -> bool:
    return bool(tensor.data_location == tensor.EXTERNAL)


def _attribute_tensors(owner: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.TensorProto]:
    for attribute in (attribute for node in owner.node for attribute in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        elif attribute.HasField("g"):
            yield from attribute.g.initializer
            yield from _attribute_tensors(attribute.g)


def _inlined(proto: onnx.ModelProto) -> onnx.ModelProto:
    # Not `onnx.inliner`, which drops the defaults of attributes and a function's own opsets.
    # Few models have functions, and this import takes a while.
    import onnx_ir
    from onnx_ir.passes.common import InlinePass

    def lacks_operator(function: onnx_ir.Function) -> bool:
        """Some exporters add a body for Microsoft's operators, for runtimes that lack them."""
        own = find_operator(function.name, domain=MICROSOFT)
        is_same = (
            own and function.domain == MICROSOFT and {*function.attributes} <= {*own.attributes}
        )
        return not is_same and not find_plugin(function.name, function.domain)

    try:
        inlined = InlinePass(lacks_operator)(onnx_ir.from_proto(proto))
        return onnx_ir.serde.serialize_model(inlined.model)
    except (onnx_ir.passes.InvariantError, ValueError, RuntimeError, KeyError) as error:
        reason = error.__cause__ or error
        raise InvalidArgumentError(f"the model's functions cannot be inlined: {reason}") from None
