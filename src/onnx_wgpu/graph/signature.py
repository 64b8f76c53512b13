"""What a model declares about its inputs and outputs, and the checking of feeds against it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx

from onnx_wgpu.core.dtypes import DType, as_dtype
from onnx_wgpu.core.errors import Error, InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.operators.schema import type_string
from onnx_wgpu.runtime.device import Device
from onnx_wgpu.runtime.tensor import Tensor, asarray, from_host, host_array

_NAMES_LISTED = 12


@dataclass(frozen=True)
class NodeArg:
    """An input or output, as ONNX Runtime describes it. A size is a number, a name or None."""

    name: str
    type: str
    shape: list[int | str | None]
    #: None if the model does not say. For a sequence or an optional, these are its tensors'.
    element_type: DType | None = field(default=None, repr=False)
    rank: int | None = field(default=None, repr=False)

    @property
    def is_tensor(self) -> bool:
        return self.type.startswith("tensor")

    @property
    def is_optional(self) -> bool:
        return self.type.startswith("optional")

    def accept_any(self, feed: Any, device: Device) -> Tensor | list[Tensor] | None:
        """A sequence is a list, and an empty optional is None."""
        if feed is None and self.is_optional:
            return None
        if "seq(" not in self.type:
            return self.accept(feed, device)
        if not isinstance(feed, list | tuple):
            raise InvalidArgumentError(f"input {self.name!r} is a sequence; feed a list of arrays")
        return [self.accept(item, device) for item in feed]

    def accept(self, feed: Any, device: Device) -> Tensor:
        """The feed as a Tensor on the device. Python lists and numbers take the declared type."""
        try:
            if isinstance(feed, Tensor):
                self._check(feed.shape, feed.element_type)
                return asarray(feed, device=device)
            array, dtype = host_array(feed)
            wanted = self.element_type
            is_python = type(feed) in (int, float, bool, list, tuple)
            if wanted and is_python and (wanted.is_float or not dtype.is_float or array.size == 0):
                array, dtype = host_array(feed, wanted)
            self._check(array.shape, dtype)
            return from_host(array, dtype, device)
        except Error as error:
            raise type(error)(f"input {self.name!r}: {error}") from None

    def _check(self, shape: Shape, dtype: DType) -> None:
        if self.element_type not in (None, dtype):
            raise InvalidArgumentError(f"expected {self.element_type}, got {dtype}; cast the feed")
        # ONNX Runtime takes any shape for a scalar, and programs feed `[16000]`.
        if self.rank and (
            len(shape) != self.rank
            or any(type(a) is int and a != b for a, b in zip(self.shape, shape, strict=True))
        ):
            raise InvalidArgumentError(f"expected the shape {self.shape}, got {list(shape)}")


@dataclass(frozen=True)
class ModelMetadata:
    """What a model says of itself, under ONNX Runtime's names."""

    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


def read_metadata(proto: onnx.ModelProto) -> ModelMetadata:
    return ModelMetadata(
        proto.producer_name,
        proto.graph.name,
        proto.domain,
        proto.doc_string,
        proto.graph.doc_string,
        proto.model_version,
        {entry.key: entry.value for entry in proto.metadata_props},
    )


def read_argument(info: onnx.ValueInfoProto) -> NodeArg:
    own, spelling = info.type, "{}"
    for kind, word in (("optional_type", "optional"), ("sequence_type", "seq")):
        if own.HasField(kind):
            own, spelling = getattr(own, kind).elem_type, spelling.format(word + "({})")
    if (other := own.WhichOneof("value")) not in (None, "tensor_type"):
        raise UnsupportedError(
            f"{info.name!r} holds a {other.removesuffix('_type').replace('_', ' ')}; only tensors, "
            "their sequences and optionals are supported"
        )
    tensor = own.tensor_type
    try:
        dtype = as_dtype(tensor.elem_type) if tensor.elem_type else None
    except Error as error:
        raise type(error)(f"{info.name!r}: {error}") from None
    shape: list[int | str | None] = [
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else None
        for size in tensor.shape.dim
    ]
    shape = [size.dim_param or known for size, known in zip(tensor.shape.dim, shape, strict=True)]
    rank = len(shape) if tensor.HasField("shape") else None
    kind = spelling.format(type_string(dtype) if dtype else "tensor")
    return NodeArg(info.name, kind, shape, dtype, rank)


def check_names(kind: str, given: Sequence[object], known: Sequence[str]) -> None:
    names = set(known)
    if unknown := [name for name in given if not isinstance(name, str) or name not in names]:
        raise InvalidArgumentError(
            f"the model has no {kind} {listed(unknown)}; it has {listed(known) or 'none'}"
        )


def listed(names: Sequence[object]) -> str:
    rest = len(names) - _NAMES_LISTED
    return ", ".join(map(repr, names[:_NAMES_LISTED])) + (f" and {rest} more" if rest > 0 else "")
