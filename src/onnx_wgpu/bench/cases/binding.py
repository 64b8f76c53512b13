"""Matches a case's tensors and attributes to the inputs, outputs and attributes of an ONNX node."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from onnx_wgpu.bench import nodes
from onnx_wgpu.bench.cases import fills, limits, operators
from onnx_wgpu.bench.cases.case import Case, Operand, located
from onnx_wgpu.bench.cases.ids import with_ids_in_range
from onnx_wgpu.bench.cases.operators import Formal, Operator, Signature
from onnx_wgpu.bench.cases.schema import CaseSpec, Fill, TensorSpec, number, suggestion
from onnx_wgpu.bench.cases.types import element_type
from onnx_wgpu.core.dtypes import BOOL, FLOAT32, INT32, INT64, UINT8, UINT32, DType
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.operators.registry import HOW_TO_PLUG_IN, MICROSOFT, find_operator
from onnx_wgpu.operators.schema import TYPE_ATTRIBUTES, checked_attributes, type_string

_INPUT_POSITIONS = {"x": 0, "input": 0, "data": 0, "a": 0, "b": 1}
_OUTPUT_POSITIONS = {"y": 0, "output": 0, "out": 0}
_SYNONYMS = {"bias": ("c", "b"), "weight": ("w",), "weights": ("w",), "cond": ("condition",)}
#: Inputs that ONNX wants as a list even when a case gives one number.
_LISTS = {"k", "axes", "starts", "ends", "steps", "split", "shape", "repeats", "sizes"}

Fixtures = Mapping[str, list[Any]]


def bind(case: Case, spec: CaseSpec, fixtures: Fixtures) -> Case:
    """`case` with its node filled in."""
    signature = _signature(Operator(case.op, case.domain), spec.attrs)
    further = {_key(formal.name) for formal in signature.named_outputs[1:]}
    if len(further.intersection(map(_key, spec.outputs))) == max(len(spec.outputs) - 1, 1):
        signature = replace(signature, outputs=signature.named_outputs)
    as_values = {_key(name): value for name, value in {**spec.args, **spec.attrs}.items()}
    as_values |= _from_outputs(case.built_in_op, spec, {*as_values, *map(_key, spec.inputs)})
    supplied = [formal.name for formal in signature.inputs if _key(formal.name) in as_values]
    with located("inputs"):
        input_names = _assign(spec.inputs, signature.inputs, _INPUT_POSITIONS, supplied)
    with located("outputs"):
        output_names = _assign(spec.outputs, signature.outputs, _OUTPUT_POSITIONS, ())

    inputs = [_operand(spec, "inputs", name, fixtures) for name in input_names]
    outputs = [_operand(spec, "outputs", name, fixtures) for name in output_names]
    for position, formal in enumerate(signature.inputs):
        if operand := inputs[position]:
            inputs[position] = replace(operand, dtype=_index_type(operand.dtype, formal))
        elif formal.name in supplied:
            peers = zip((*inputs, *outputs), (*signature.inputs, *signature.outputs), strict=False)
            alike = [o.dtype for o, f in peers if o and f.type_name == formal.type_name]
            with located(f"attrs.{formal.name}"):
                inputs[position] = _from_value(formal, as_values[_key(formal.name)], alike)
        elif formal.required:
            raise InvalidArgumentError(f"inputs: {case.op} needs {formal.name!r}")
    while inputs and inputs[-1] is None:
        inputs.pop()
    while outputs[-1] is None and not signature.outputs[len(outputs) - 1].required:
        outputs.pop()

    case = replace(case, opset=signature.opset, inputs=tuple(inputs), outputs=tuple(outputs))
    case = replace(case, gives_sequence=signature.outputs[0].is_sequence)
    case = replace(case, attrs=_attributes(case, spec, signature))
    return with_ids_in_range(case) if case.built_in_op else case


def _key(name: str) -> str:
    """Without case, underscores, or the last letter of `zeroPointsT`."""
    return (name if name.isupper() else name.removesuffix("T")).lower().replace("_", "")


def _from_outputs(op: str, spec: CaseSpec, given: set[str]) -> dict[str, list[int]]:
    """The sizes that a case leaves to be read from its declared outputs."""
    shapes = [output.shape for output in spec.outputs.values()]
    if len(spec.inputs) != 1:
        return {}
    try:
        if op == "Resize" and given.isdisjoint({"scales", "sizes"}):
            return {"sizes": [shapes[0][a] for a in spec.attrs.get("axes", range(len(shapes[0])))]}
        is_split = op == "Split" or (op == "SplitToSequence" and spec.attrs.get("keepdims", 1))
        if is_split and given.isdisjoint({"split", "numoutputs"}):
            in_order = _variadic_order(list(spec.outputs))
            return {"split": [spec.outputs[n].shape[spec.attrs.get("axis", 0)] for n in in_order]}
    except (IndexError, TypeError):
        raise InvalidArgumentError("attrs: the outputs have no such axis") from None
    return {}


def _variadic_order(names: list[str]) -> list[str]:
    is_numbered = all(re.fullmatch(r"[a-z]|\D*\d{1,9}", name) for name in names)
    return sorted(names, key=lambda name: (len(name), name)) if is_numbered else names


def _signature(operator: Operator, attrs: Collection[str]) -> Signature:
    """The newest version that has all these attributes, as attributes or as inputs."""
    versions = operators.signatures(operator)
    if not versions:
        hint = f". If it is yours, {HOW_TO_PLUG_IN}" * (operator.domain != MICROSOFT)
        raise UnsupportedError(f"{operator.domain}.{operator.name} is not supported{hint}")
    if versions[0].has_subgraphs:
        raise UnsupportedError(f"this is not ONNX's {operator.name}: a case has no subgraphs")
    if any(formal.is_sequence for formal in versions[0].inputs):
        raise UnsupportedError(f"{operator.name} takes a sequence, which a case cannot give")
    names = [[*v.attributes, *(formal.name for formal in v.inputs)] for v in versions]
    for version, known in zip(versions, names, strict=True):
        if set(map(_key, attrs)) <= set(map(_key, known)):
            return version
    stray = next(name for name in attrs if _key(name) not in map(_key, names[0]))
    raise InvalidArgumentError(
        f"attrs.{stray}: {operator.name} has no such attribute{suggestion(stray, names[0])}"
    )


def _assign(
    names: Collection[str],
    formals: Sequence[Formal],
    positions: Mapping[str, int],
    supplied: Collection[str],
) -> list[str | None]:
    """The case's name for each formal, with a variadic formal's members at the end."""
    slots: list[str | None] = [None] * len(formals)
    fixed = {_key(f.name): i for i, f in enumerate(formals) if not f.variadic}
    rest = list(names)
    by_name = {key: [position] for key, position in fixed.items()}
    by_synonym = {key: [fixed[s] for s in words if s in fixed] for key, words in _SYNONYMS.items()}
    by_alias = {key: [position] for key, position in positions.items() if position < len(fixed)}
    for candidates in (by_name, by_synonym, by_alias):
        for name in list(rest):
            if free := [i for i in candidates.get(_key(name), ()) if not slots[i]]:
                slots[free[0]] = name
                rest.remove(name)
    unbound = [i for i in fixed.values() if not slots[i] and formals[i].name not in supplied]
    if formals and formals[-1].variadic:
        return [*slots[:-1], *_variadic_order(rest)] if rest else slots
    unbound = [i for i in unbound if formals[i].required] or unbound
    if len(rest) == len(unbound) == 1:
        slots[unbound[0]] = rest.pop()
    if rest:
        known = ", ".join(formal.name for formal in formals) or "none"
        raise InvalidArgumentError(f"cannot tell which {rest[0]!r} is; ONNX's names are {known}")
    return slots


def _operand(spec: CaseSpec, side: str, name: str | None, fixtures: Fixtures) -> Operand | None:
    if name is None:
        return None
    tensor: TensorSpec = getattr(spec, side)[name]
    with located(f"{side}.{name}.dtype"):
        dtype = element_type(tensor.dtype)
    nominal = dtype.nbytes(int(np.prod([max(1, size) for size in tensor.shape], dtype=object)))
    if nominal > limits.TENSOR_BYTES:
        raise InvalidArgumentError(
            f"{side}.{name}.shape: larger than the limit of {limits.TENSOR_BYTES >> 30} GiB"
        )
    fill = tensor.data
    with located(f"{side}.{name}.data"):
        if fill.ref is not None:
            key = fill.ref.removeprefix("#/fixtureArrays/")
            if key not in fixtures:
                raise InvalidArgumentError(f"no fixture array {key!r}{suggestion(key, fixtures)}")
            fill = fill.model_copy(update={"values": fixtures[key]})
        fills.check(fill, dtype, tensor.count)

    def nearest(key: str) -> Any:
        return getattr(spec if getattr(tensor, key) is None else tensor, key)

    return Operand(
        name,
        dtype,
        tuple(tensor.shape),
        fill,
        dtype.nbytes(tensor.count),
        atol=nearest("tolerance"),
        rtol=nearest("rel_tolerance"),
        allow_nan=nearest("allow_nan") is not False,
    )


def _index_type(declared: DType, formal: Formal) -> DType:
    """Case files declare int64 indices as 32-bit, because WGSL has nothing wider."""
    if declared in (UINT32, INT32) and type_string(declared) not in formal.types:
        for dtype in (INT32, INT64):
            if type_string(dtype) in formal.types:
                return dtype
    return declared


def _from_value(formal: Formal, value: Any, alike: Sequence[DType]) -> Operand:
    """An input that came as an attribute or argument."""
    listed = isinstance(value, list)
    try:
        values = [number(item) for item in (value if listed else [value])]
    except ValueError as error:
        raise InvalidArgumentError(str(error)) from None
    whole = all(isinstance(item, int) for item in values)
    natural = (INT64, INT32, BOOL, FLOAT32) if whole else (FLOAT32, INT64)
    dtype = next(iter([*alike, *(t for t in natural if type_string(t) in formal.types)]), FLOAT32)
    fill = Fill.model_validate({"kind": "values", "values": values})
    fills.check(fill, dtype, len(values))
    shape = (len(values),) if listed or _key(formal.name) in _LISTS else ()
    return Operand(formal.name, dtype, shape, fill, nbytes=0)


def _attributes(case: Case, spec: CaseSpec, signature: Signature) -> dict[str, Any]:
    names = {_key(name): name for name in signature.attributes}
    attrs = {names[_key(k)]: v for k, v in spec.attrs.items() if _key(k) in names and v is not None}
    result = next(operand.dtype for operand in case.outputs if operand)
    # What the declared outputs already say.
    if case.built_in_op in ("Cast", "BitCast"):
        attrs.setdefault("to", result.onnx)
    if case.built_in_op == "QuantizeLinear" and len(case.inputs) < 3 and result is not UINT8:
        attrs.setdefault("output_dtype", result.onnx)
    if "num_outputs" in signature.attributes and len(case.inputs) < 2:
        attrs.setdefault("num_outputs", len(case.outputs))
    for name, required in signature.attributes.items():
        if required and name not in attrs:
            raise InvalidArgumentError(f"attrs: {case.op} needs {name!r}")
    for name, value in attrs.items():
        with located(f"attrs.{name}"):
            try:
                attrs[name] = _attribute(case, name, value, result)
            except (InvalidArgumentError, UnsupportedError):
                raise
            except (ValueError, TypeError, KeyError, OverflowError):
                raise InvalidArgumentError(f"{str(value)[:40]!r} is not a value for it") from None
    return attrs


def _attribute(case: Case, name: str, value: Any, result: DType) -> Any:
    if case.plugin and not case.plugin.replaces:
        return checked_attributes(case.plugin.operator.attribute_kinds, {name: value})[name]
    if name in TYPE_ATTRIBUTES and isinstance(value, str):
        return element_type(value).onnx
    kinds = onnx.AttributeProto
    if (function := find_operator(case.op, domain=case.domain)) and not function.schema:
        kind: int = getattr(kinds, function.attribute_kinds[name])
    else:
        schema: Any = onnx.defs.get_schema(case.op, nodes.usable_opset(case.opset))
        kind = int(schema.attributes[name].type)
    items = value if isinstance(value, list) else [value]
    if kind in (kinds.INT, kinds.INTS):
        numbers = fills.exact_array([number(item) for item in items], INT64)
        return numbers.item() if kind == kinds.INT else numbers.tolist()
    if kind in (kinds.FLOAT, kinds.FLOATS):
        numbers = np.array([number(item) for item in items], np.float64)
        return numbers.item() if kind == kinds.FLOAT else numbers.tolist()
    if kind in (kinds.STRING, kinds.STRINGS):
        texts = [value] if kind == kinds.STRING else items
        if not all(isinstance(text, str) for text in texts):
            raise TypeError
        return value if kind == kinds.STRING else texts
    if kind != kinds.TENSOR:
        raise UnsupportedError("a case file cannot hold this kind of attribute")
    if not isinstance(value, dict):
        return fills.exact_array([number(item) for item in items], result)
    holder = CaseSpec.model_validate({"name": case.name, "outputs": {name: value}})
    operand = _operand(holder, "outputs", name, {})
    return operand and case.values(operand)
