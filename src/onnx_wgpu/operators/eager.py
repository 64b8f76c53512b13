"""The wrapper that makes an operator function a member of `ow.ops`."""

import functools
import inspect
import reprlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np

from onnx_wgpu.compiler.program import Function
from onnx_wgpu.compiler.value import Value, constant
from onnx_wgpu.core.dtypes import FLOAT32, INT64, Array, DType, as_dtype
from onnx_wgpu.core.errors import Error, InvalidArgumentError
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.core.symbolic import Real, Size, Symbolic, any_symbolic, formula, pinned, unguarded
from onnx_wgpu.core.symbolic.guards import origin
from onnx_wgpu.operators.registry import Operator
from onnx_wgpu.operators.schema import INDEX_TYPES, formal_at, formals
from onnx_wgpu.runtime.device import default_device
from onnx_wgpu.runtime.runner import Runner
from onnx_wgpu.runtime.tensor import HOST_COPY_ELEMENTS, Tensor, asarray, host_array
from onnx_wgpu.runtime.tracing import TracedTensor, as_traced, is_tracing, value_of

_NUMBERS = (int, float, bool)
_TRACED_NUMBERS = (*_NUMBERS, Size, Real)
_PLAIN = (int, float, str, type, np.ndarray, np.generic)
_TENSOR = object()
#: On narrow or unsigned integers, such as an image's, these soon leave the range of the type.
_WRAPPING = ("Add", "Sub", "Mul", "MatMul", "Gemm", "Einsum")


def public_function(operator: Operator) -> Callable[..., Any]:
    returns_one = operator.function.__annotations__.get("return") in (Value, "Value")
    attribute_names = frozenset(operator.attributes)

    @functools.cache
    def index_positions() -> frozenset[int]:
        known = formals(operator.schema) if operator.schema else ()
        return frozenset(i for i, formal in enumerate(known) if formal.allowed == INDEX_TYPES)

    @functools.wraps(operator.function)
    def call(*args: Any, **attributes: Any) -> Tensor | tuple[Tensor, ...]:
        _refuse_positional_attributes(operator, args, attributes)
        inputs = list(args)
        for name in attributes.keys() - attribute_names:
            _move_to_inputs(operator, name, attributes, inputs)
        attributes = {name: _settled(value) for name, value in attributes.items()}
        results = (inline if is_tracing() else run)(inputs, attributes)
        if returns_one or (len(results) == 1 and "outputs" in attribute_names):
            return results[0]
        return tuple(results)

    def inline(inputs: list[Any], attributes: dict[str, Any]) -> list[Tensor]:
        for position, given in enumerate(inputs):
            if not _is_literal(given, _TRACED_NUMBERS):
                inputs[position] = value_of(_as_tensor(operator, position, inputs, as_traced))
        values = [_as_value(operator, i, inputs) for i in range(len(inputs))]
        attributes = {name: _plain(value, pinned) for name, value in attributes.items()}
        label = f"{origin.get()}, {operator.name}" if origin.get() else ""
        return list(map(TracedTensor, operator.apply(values, attributes, label)))

    def run(inputs: list[Any], attributes: dict[str, Any]) -> list[Tensor]:
        device = next((x.device for x in inputs if type(x) is Tensor), None) or default_device()

        # Python numbers and short lists of them are constants of the trace, or if they are sizes or
        # indices, its symbols. The rest is data.
        tensors: list[Tensor] = []
        numbers: list[int] = []
        signature: list[Hashable] = [operator.name, _frozen(attributes)]
        for position, given in enumerate(inputs):
            if type(given) is not Tensor and not _is_literal(given):
                given = inputs[position] = _as_tensor(
                    operator, position, inputs, functools.partial(asarray, device=device)
                )
            elif position in index_positions() and (sizes := _as_sizes(given)) is not None:
                numbers.append(len(tensors))
                given = inputs[position] = Tensor(sizes.shape, INT64, device, None, host=sizes)
            if type(given) is Tensor:
                tensors.append(given)
            signature.append(Tensor if type(given) is Tensor else repr(given))

        runner = device.programs.get(key := tuple(signature))
        if runner is None:
            runner = Runner(
                _traced(operator, inputs, attributes), device, is_exact=True, keys=device.keys
            )
            device.programs.put(key, runner)
        return runner(tensors, numbers)

    call.__module__ = "onnx_wgpu.ops"
    call.__annotations__ = _public_annotations(operator)
    call.__signature__ = _public_signature(operator, call.__annotations__)  # type: ignore[attr-defined]
    return call


def _public_annotations(operator: Operator) -> dict[str, Any]:
    """What `help` shows: users pass arrays and get Tensors, and never meet a Value."""
    own = operator.function.__annotations__
    public = {Value: _Shown("TensorLike"), Value | None: _Shown("TensorLike | None")}
    shown = {name: public.get(hint, hint) for name, hint in own.items()}
    several = "Tensor | " * ("outputs" in operator.attributes) + "tuple[Tensor, ...]"
    return shown | {"return": _Shown("Tensor" if own["return"] is Value else several)}


def _public_signature(operator: Operator, annotations: Mapping[str, Any]) -> inspect.Signature:
    parameters = [p.replace(annotation=annotations[p.name]) for p in operator.parameters.values()]
    return inspect.Signature(parameters, return_annotation=annotations["return"])


class _Shown(str):
    """An annotation that prints without quotes."""

    __repr__ = str.__str__


def _refuse_positional_attributes(
    operator: Operator, args: Sequence[Any], attributes: Mapping[str, Any]
) -> None:
    if operator.is_variadic:
        missing = [name for name in operator.required_attributes if name not in attributes]
        if not missing or all(hasattr(x, "shape") for x in args):
            return
    elif len(args) <= len(operator.inputs) or not operator.attributes:
        return
    else:
        missing = [name for name in operator.attributes if name not in attributes]
    inputs = [*operator.inputs, *["*inputs"] * operator.is_variadic]
    spelled = ", ".join([*inputs, *(f"{name}=..." for name in missing)])
    raise InvalidArgumentError(
        f"{operator.name}: attributes go by name, and not by position: "
        f"{operator.function.__name__}({spelled})"
    )


def _traced(operator: Operator, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Function:
    """It is kept, so it holds no tensor, and nothing that the caller may change."""
    literals = [_TENSOR if type(given) is Tensor else copy(given) for given in inputs]
    attributes = {name: copy(value) for name, value in attributes.items()}

    def function(*values: Value) -> list[Value]:
        remaining = iter(values)
        given = [next(remaining) if literal is _TENSOR else literal for literal in literals]
        return operator.apply(
            [_as_value(operator, i, given) for i in range(len(given))], attributes
        )

    return function


def _settled(attribute: Any) -> Any:
    """In a form whose contents a key can hold. An iterator prints its address, and another
    library's tensor only its first digits."""
    if isinstance(attribute, _PLAIN) or type(attribute) in (list, tuple):
        return attribute
    if hasattr(attribute, "__array__"):
        return host_array(attribute)[0]
    return tuple(attribute) if isinstance(attribute, Iterable) else attribute


def _as_sizes(given: Any) -> Array | None:
    kinds = set(map(type, given)) if type(given) in (list, tuple) else {type(given)}
    if kinds != {int}:
        return None
    try:
        return np.array(given, np.int64)
    except OverflowError:
        return None  # The trace says what is wrong.


def _move_to_inputs(
    operator: Operator, name: str, attributes: dict[str, Any], inputs: list[Any]
) -> None:
    position = operator.input_position(name.rstrip("_"))
    if position is not None:
        inputs += [None] * (position + 1 - len(inputs))
        if inputs[position] is not None:
            raise InvalidArgumentError(f"{operator.name}: {name!r} is given twice")
        inputs[position] = attributes.pop(name)


def _is_literal(given: Any, numbers: tuple[type, ...] = _NUMBERS) -> bool:
    if type(given) in (list, tuple):
        return len(given) <= HOST_COPY_ELEMENTS and all(type(x) in numbers for x in given)
    return given is None or type(given) in numbers


def _as_tensor(
    operator: Operator, position: int, inputs: Sequence[Any], convert: Callable[[Any], Tensor]
) -> Tensor:
    given = inputs[position]
    try:
        if type(given) in (list, tuple):
            # NumPy would stack them into one input, and the result would be silently wrong.
            if operator.is_variadic and any(getattr(item, "shape", ()) for item in given):
                raise InvalidArgumentError("pass the tensors one by one, as in f(*tensors)")
            given = _typed(operator, position, inputs)[0]
        elif isinstance(given, np.generic):
            wanted = _tensor_type(_peers(operator, position, inputs))
            if wanted and wanted.numpy != given.dtype:
                given = _exactly(operator, given.item(), wanted)[0]
        return convert(given)
    except Error as error:
        raise type(error)(f"{operator.name}, input {position}: {error}") from None


def _typed(operator: Operator, position: int, inputs: Sequence[Any]) -> tuple[Array, DType]:
    given = _plain(inputs[position], pinned)
    return _exactly(operator, given, _literal_type(operator, position, inputs))


def _plain(given: Any, change: Callable[[Any], Any]) -> Any:
    """A literal with its symbolic numbers changed. Anything else stays as it is."""
    if type(given) in (list, tuple) and _is_literal(given, _TRACED_NUMBERS):
        return type(given)(map(change, given))
    return change(given) if isinstance(given, Symbolic) else given


def _formulas(operator: Operator, position: int, inputs: Sequence[Any]) -> Value | None:
    """A literal with symbolic numbers in it, if its type can hold them without pinning them."""
    array = np.array(inputs[position], object)
    if not any_symbolic(array.flat):
        return None
    dtype = _literal_type(operator, position, inputs) or _natural_type(inputs[position])
    if dtype is FLOAT32:
        array = np.array([formula("float32", n) for n in array.flat], object).reshape(array.shape)
    elif not dtype.is_integer or not all(
        isinstance(n, int | Size) and dtype.limits[0] <= n <= dtype.limits[1] for n in array.flat
    ):
        return None
    return Value(array.shape, dtype, Constant(array, dtype))


def _exactly(operator: Operator, given: Any, dtype: DType | None) -> tuple[Array, DType]:
    """A Python number or list as an array. An integer type must hold it exactly."""
    array, dtype = host_array(given, dtype)
    if dtype.is_float:
        return array, dtype
    if not np.array_equal(array, given):
        raise InvalidArgumentError(f"{reprlib.repr(given)} is not a value of type {dtype}")
    wraps = operator.name in _WRAPPING and (dtype.bits < 32 or dtype.limits[0] == 0)
    if (wraps or operator.name == "Div") and array.size and np.asarray(given).dtype.kind == "f":
        raise InvalidArgumentError(
            f"{reprlib.repr(given)} is a float, but the result would be {dtype}, "
            f"{'which wraps around' if wraps else 'without its fraction'}; "
            "cast the tensor to float32, or give an integer"
        )
    return array, dtype


def _as_value(operator: Operator, position: int, inputs: Sequence[Any]) -> Value | None:
    given = inputs[position]
    if given is None or isinstance(given, Value):
        return given
    try:
        return _formulas(operator, position, inputs) or constant(
            *_typed(operator, position, inputs)
        )
    except Error as error:
        raise type(error)(f"{operator.name}, input {position}: {error}") from None


def _literal_type(operator: Operator, position: int, inputs: Sequence[Any]) -> DType | None:
    """Python numbers take the type of a tensor that must match them, or one that is allowed."""
    formal = formal_at(operator.schema, position)
    if formal is None:
        return None
    peers = _peers(operator, position, inputs)
    scalars = (as_dtype(given.dtype) for given in peers if isinstance(given, np.generic))
    if known := _tensor_type(peers) or next(scalars, None):
        return known
    natural = [_natural_type(given) for given in peers or [inputs[position]]]
    own = next((dtype for dtype in natural if dtype.is_float), natural[0])
    if own in formal.allowed or not formal.allowed:
        return own
    return formal.allowed[0]


def _natural_type(given: Any) -> DType:
    """It depends on the kinds of symbolic numbers, and not on their values."""
    return host_array(_plain(given, unguarded))[1]


def _peers(operator: Operator, position: int, inputs: Sequence[Any]) -> list[Any]:
    """The inputs that must have the type of this one, which is among them."""
    formal = formal_at(operator.schema, position)
    return [
        given
        for other, given in enumerate(inputs)
        if formal
        and formal.variable
        and given is not None
        and (theirs := formal_at(operator.schema, other))
        and theirs.variable == formal.variable
    ]


def _tensor_type(peers: Sequence[Any]) -> DType | None:
    for given in peers:
        if isinstance(given, Tensor):
            return given.element_type
        if isinstance(given, Value):
            return given.dtype
        if isinstance(given, np.ndarray):
            return as_dtype(given.dtype)
    return None


def _frozen(value: Any) -> Hashable:
    """A cache key that tells apart all values that an operator might."""
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    if isinstance(value, Mapping):
        return tuple([(name, _frozen(item)) for name, item in value.items()])
    return repr(value)
