"""Checks inputs and attributes against ONNX's own schemas, so that no operator has to."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx.defs import OpSchema

from onnx_wgpu.compiler.sequences import is_tensor
from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.dtypes import ALL, FLOAT64, INT32, INT64, UINT32, DType, as_dtype
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError

#: Integer attributes that name an element type, for which a NumPy dtype will do as well.
TYPE_ATTRIBUTES = {
    "dtype",
    "output_datatype",
    "output_dtype",
    "precision",
    "softmax_precision",
    "stash_type",
    "to",
}
MAX_OUTPUTS = 1 << 16
INDEX_TYPES = (INT64, INT32, UINT32)


class Formal(NamedTuple):
    """An input of a schema. Inputs with the same type variable have the same type."""

    name: str
    variable: str | None
    allowed: tuple[DType, ...]
    takes_sequences: bool


@cache
def find(name: str, opset: int, domain: str = "") -> OpSchema | None:
    try:
        return onnx.defs.get_schema(name, opset, domain)
    except onnx.defs.SchemaError:
        return None


@cache
def formals(schema: OpSchema) -> tuple[Formal, ...]:
    result = []
    for formal in schema.inputs:
        allowed = [dtype for dtype in ALL if type_string(dtype) in formal.types]
        is_index = INT64 in allowed and set(allowed) <= {INT32, INT64}
        if is_index:
            # Narrower indices, such as `index_dtype=` gives, are welcome.
            allowed = list(INDEX_TYPES)
        variable = formal.type_str if formal.is_homogeneous and not is_index else None
        takes_sequences = any(not kind.startswith("tensor") for kind in formal.types)
        result.append(Formal(formal.name, variable, tuple(allowed), takes_sequences))
    return tuple(result)


def formal_at(schema: OpSchema | None, position: int) -> Formal | None:
    known = formals(schema) if schema else ()
    if schema and position >= len(known) and position < schema.max_input:
        return known[-1]
    return known[position] if position < len(known) else None


def type_string(dtype: DType) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(dtype.onnx).lower()})"


def check_types(schema: OpSchema | None, inputs: Sequence[Value | None]) -> None:
    bound: dict[str, tuple[str, DType]] = {}
    for position, value in enumerate(inputs):
        formal = formal_at(schema, position)
        if value and not is_tensor(value) and not (formal and formal.takes_sequences):
            raise InvalidArgumentError(f"input {position} must be a tensor, not {value}")
        if value is None or formal is None or formal.takes_sequences:
            continue
        if value.dtype not in formal.allowed:
            names = ", ".join(dtype.name for dtype in formal.allowed)
            raise InvalidArgumentError(f"{formal.name} is {value.dtype}, not one of: {names}")
        if formal.variable:
            other, dtype = bound.setdefault(formal.variable, (formal.name, value.dtype))
            if dtype is not value.dtype:
                raise InvalidArgumentError(
                    f"{other} is {dtype} and {formal.name} is {value.dtype}; cast one to the other"
                )


def require_floats(*inputs: Value | None, or_float64: bool = False) -> None:
    """For an operator with no schema here: those that are given must share one float type."""
    dtypes = dict.fromkeys(value.dtype for value in inputs if value)
    if len(dtypes) > 1 or not all(dtype.is_float and dtype.bits >= 16 for dtype in dtypes):
        raise InvalidArgumentError(f"needs one float type, not {' and '.join(map(str, dtypes))}")
    refuse(float64=FLOAT64 in dtypes and not or_float64)


def refuse(**features: object) -> None:
    """Names the first of these that a node uses."""
    for name, given in features.items():
        if given:
            raise UnsupportedError(f"{name} is not supported")


def attribute_kinds(schema: OpSchema | None, annotations: Mapping[str, object]) -> dict[str, str]:
    """The kind of each attribute: the schema's, or else that of its annotation."""
    kinds = {name: _ANNOTATED[hint] for name, hint in annotations.items() if hint in _ANNOTATED}
    declared: Mapping[str, Any] = schema.attributes if schema else {}
    return kinds | {name: attribute.type.name for name, attribute in declared.items()}


def checked_attributes(kinds: Mapping[str, str], attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes as plain Python values. A None stands for the default, and is left out."""
    checked = {}
    for name, value in attributes.items():
        if value is None:
            continue
        kind = kinds.get(name)
        if name in TYPE_ATTRIBUTES and kind != "STRING" and not isinstance(value, int | np.integer):
            value = as_dtype(value).onnx
        if kind in _READERS:
            wanted, read = _READERS[kind]
            try:
                value = read(value)
            except (TypeError, OverflowError):
                raise InvalidArgumentError(f"{name} must be {wanted}, not {value!r}") from None
        if name in ("outputs", "num_outputs") and not 0 < value <= MAX_OUTPUTS:
            raise InvalidArgumentError(f"{name} must be from 1 to {MAX_OUTPUTS}, not {value}")
        checked[name] = value
    return checked


def _integer(value: Any) -> int:
    return operator.index(bool(value) if isinstance(value, np.bool_) else value)


def _real(value: object) -> float:
    if not isinstance(value, Real):
        raise TypeError
    return float(value)


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


_READERS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "INT": ("an integer", _integer),
    "FLOAT": ("a number", _real),
    "STRING": ("a string", _text),
    "INTS": ("a list of integers", lambda values: tuple(map(_integer, values))),
    "FLOATS": ("a list of numbers", lambda values: tuple(map(_real, values))),
    "STRINGS": ("a list of strings", lambda values: tuple(map(_text, values))),
}
_SCALARS = (int, "INT"), (bool, "INT"), (float, "FLOAT"), (str, "STRING")
_ANNOTATED: dict[object, str] = {
    hint: kind
    for own, kind in (
        *_SCALARS,
        *((Sequence[one], f"{kind}S") for one, kind in _SCALARS),  # type: ignore[valid-type]
    )
    for hint in (own, own | None)
}
